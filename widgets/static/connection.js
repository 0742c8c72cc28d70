// Tells the reader when clicks cannot be answered: the kernel is busy, or gone. Returns a function that undoes it.
// The kernel answers a ping only when it is free to act on the click that follows.

const PATIENCE_MS = 400;

function connect(model, el) {
  const panel = () => el.closest(".cgi-panel");
  const clicked = new Set();
  let timer;

  function onClick(event) {
    const pressed = event.target.closest?.(".jupyter-button:not(.cgi-stop)");
    if (!pressed || pressed.closest(".cgi-panel") !== panel()) return;
    if (clicked.has(pressed) || panel().classList.contains("cgi-waiting")) return event.stopPropagation();
    clicked.add(pressed);
    timer ??= setTimeout(() => panel()?.classList.add("cgi-waiting"), PATIENCE_MS);
    model.send({ do: "ping", edited: Boolean(el.closest(".jp-Cell.jp-mod-dirty")) });
  }

  function onMessage({ pong }) {
    if (!pong) return;
    timer = clearTimeout(timer);
    clicked.clear();
    panel()?.classList.remove("cgi-waiting");
  }

  const still = `.cgi-still-${model.get("token")}`;
  const hider = element("style", {}, `${still}, .jp-OutputArea-child:has(${still}) { display: none !important; }`);
  el.append(hider);
  document.addEventListener("click", onClick, true);
  model.on("msg:custom", onMessage);
  return () => {
    hider.remove();
    document.removeEventListener("click", onClick, true);
    model.off("msg:custom", onMessage);
  };
}
