// Tells the reader when clicks cannot be answered: the kernel is busy, or gone. Returns a function that undoes it.
// The kernel answers a ping only when it is free to act on the click that follows.

const PATIENCE_MS = 400;

// Null where the editor is out of reach, or has drawn only a part of a long cell.
function cellText(el) {
  const editor = el.closest(".jp-Cell")?.querySelector(".jp-InputArea .cm-content");
  if (!editor || editor.querySelector(".cm-gap, .cm-foldPlaceholder, .cm-widgetBuffer")) return null;
  return [...editor.querySelectorAll(".cm-line")].map((line) => line.textContent).join("\n");
}

// Jupyter marks the widgets of a kernel that restarts, but not of one that is shut down or replaced.
function watchKernel(model, onGone) {
  const manager = model.widget_manager;
  const id = manager?.kernel?.id;
  const timer = id && setInterval(() => (manager.kernel?.id !== id || manager.kernel.status === "dead") && onGone(), PATIENCE_MS);
  return () => clearInterval(timer);
}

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
    model.send({ do: "ping", text: cellText(el), edited: Boolean(el.closest(".jp-Cell.jp-mod-dirty")) });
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
  el.dataset.cgiView = model.get("token");
  const leaveKernel = watchKernel(model, () => panel()?.classList.add("jupyter-widgets-disconnected"));
  document.addEventListener("click", onClick, true);
  model.on("msg:custom", onMessage);
  return () => {
    hider.remove();
    leaveKernel();
    // A cell that is moved gets a new view at once. With none left, nobody could press Stop.
    const view = `[data-cgi-view="${el.dataset.cgiView}"]`;
    delete el.dataset.cgiView;
    setTimeout(() => document.querySelector(view) || model.send({ do: "hidden" }), PATIENCE_MS);
    document.removeEventListener("click", onClick, true);
    model.off("msg:custom", onMessage);
  };
}
