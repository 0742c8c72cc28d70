// The widget's entry point, which is placed after all the other scripts.

const PANEL_PARTS = PARTS.filter((name) => name !== "overview");

function createView(el, connection) {
  const [top, below] = [element("div"), element("div")];
  let overview, panel, shown, hasChosen;

  function choose(chosen, node) {
    hasChosen = true;
    connection.send({ do: "choose", chosen, node });
  }

  function paint() {
    const { parts, click } = connection;
    el.classList.toggle("cgi-gone", connection.isGone);
    el.classList.toggle("cgi-waiting", Boolean(click?.isSlow && click.stage === "waiting"));
    if (parts.overview && parts.overview !== shown) (overview ??= createOverview(top, choose)).paint((shown = parts.overview));
    // Each graph that a watch opens starts with a fresh panel.
    const isWhole = PANEL_PARTS.every((name) => (parts[name] ?? null) !== null);
    if (panel && (!isWhole || panel.token !== parts.heading.token)) {
      panel.destroy();
      below.replaceChildren();
      panel = null;
    }
    if (!isWhole) return;
    const isNew = !panel;
    panel ??= { ...createPanel(below.appendChild(element("div")), connection), token: parts.heading.token };
    panel.paint(parts, click);
    if (isNew && hasChosen) below.scrollIntoView({ block: "nearest" });
  }

  el.classList.add("cgi-panel");
  el.append(top, below);
  return { paint, destroy: () => panel?.destroy() };
}

export default () => {
  let connection;
  return {
    initialize({ model }) {
      connection = new Connection(model);
      return () => (connection.isClosed = true);
    },

    render({ model, el }) {
      const still = `.cgi-still-${model.get("token")}`;
      el.replaceChildren(element("style", {}, `${still}, .jp-OutputArea-child:has(${still}) { display: none !important; }`));
      const view = createView(el, connection);
      const leave = [connection.attach(view.paint), watchMenus(el), watchKernel(model, () => connection.setGone(true))];
      return () => {
        [...leave, view.destroy].forEach((cleanUp) => cleanUp());
        el.replaceChildren();
      };
    },
  };
};
