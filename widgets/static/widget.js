// Connects viewer.js, which is placed before this file with connection.js and menus.js, to the Canvas widget.

const TRAITS = ["svg", "spotlight", "tables", "findings", "values", "is_live", "busy", "problem"];

function receive({ download: name, copy }, [data] = []) {
  // A browser may refuse, so the panel shows the text as well.
  if (copy) return void navigator.clipboard?.writeText(copy).catch(() => {});
  if (!name) return;
  const link = element("a", { download: name, href: URL.createObjectURL(new Blob([data])) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 10000);
}

export default {
  // Once for the model, however many views it has.
  initialize({ model }) {
    model.on("msg:custom", receive);
    return () => model.off("msg:custom", receive);
  },

  render({ model, el }) {
    const viewer = createViewer(el, (request) => model.send(request));
    let waiting = false;
    const paint = () => {
      waiting = false;
      viewer.paint(Object.fromEntries(TRAITS.map((name) => [name, model.get(name)])));
    };
    // Traits that change together are painted together.
    const schedule = () => {
      if (!waiting) queueMicrotask(paint);
      waiting = true;
    };
    TRAITS.forEach((name) => model.on(`change:${name}`, schedule));
    paint();
    const [disconnect, leaveMenus] = [connect(model, el), watchMenus(el)];
    return () => {
      TRAITS.forEach((name) => model.off(`change:${name}`, schedule));
      viewer.destroy();
      disconnect();
      leaveMenus();
    };
  },
};
