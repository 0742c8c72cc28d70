// Stands in for VS Code's notebook: it runs cells in a kernel, and gives their widgets to VS Code's own widget manager.
// It takes a kernel connection from the JupyterLab page that it is loaded into, and then hides that page and
// removes its styles.
async ({ canLoadAnywidget }) => {
  const kernel = await jupyterapp.serviceManager.kernels.startNew({ name: "python3" });
  document.querySelectorAll("style, link").forEach((each) => each.remove());
  [...document.body.children].forEach((each) => (each.hidden = true));
  delete document.body.dataset.jpThemeLight;
  document.body.className = "vscode-dark";
  document.body.style.cssText = "--vscode-editor-background: #1f1f1f; --vscode-editor-foreground: #ccc; background: #1f1f1f; color: #ccc";

  (0, eval)(await (await fetch("/host/require.js")).text());
  (await import("/host/ipywidgets.js")).activate();
  vscIPyWidgets8.load();
  const loader = {
    widgetsRegisteredInRequireJs: new Set(),
    errorHandler() {},
    successHandler() {},
    async loadWidgetScript(name) {
      if (!canLoadAnywidget) throw new Error("The CDN is refused");
      requirejs.config({ paths: { [name]: `/host/${name}` } });
    },
  };
  const manager = new vscIPyWidgets.WidgetManager(kernel, document.body, loader, () => {});

  // Colab passes on only what the kernel sends while it handles a request.
  const handling = new Set();
  const seen = { strays: [], largest: 0 };
  const displays = new Map();
  kernel.anyMessage.connect((_, { msg: { header, parent_header: parent, content, buffers = [] }, direction }) => {
    if (direction !== "recv") return;
    seen.largest = Math.max(seen.largest, JSON.stringify(content).length + buffers.reduce((sum, each) => sum + each.byteLength, 0));
    if (header.msg_type === "status") handling[content.execution_state === "busy" ? "add" : "delete"](parent.msg_id);
    else if (/^comm_(msg|open|close)|display_data/.test(header.msg_type) && !handling.has(parent.msg_id)) seen.strays.push(JSON.stringify(content).slice(0, 200));
    if (header.msg_type === "update_display_data") showHtml(displays.get(content.transient.display_id), content.data);
  });

  function showHtml(output, data) {
    output?.replaceChildren(document.createRange().createContextualFragment(data["text/html"] ?? ""));
  }

  async function showWidget(output, id) {
    const view = await manager.create_view(await manager.get_model(id));
    await manager.display_view(undefined, view, { node: output });
  }

  async function run(code) {
    const cell = document.body.appendChild(Object.assign(document.createElement("div"), { className: "cell" }));
    const future = kernel.requestExecute({ code });
    future.onIOPub = ({ header, content }) => {
      if (header.msg_type === "stream") cell.append(content.text);
      if (header.msg_type !== "display_data") return;
      const [output, widget] = [cell.appendChild(document.createElement("div")), content.data["application/vnd.jupyter.widget-view+json"]];
      displays.set(content.transient?.display_id, output);
      if (widget) showWidget(output, widget.model_id).catch((error) => (output.textContent = error));
      else showHtml(output, content.data);
    };
    const { status, evalue } = (await future.done).content;
    if (status !== "ok") throw new Error(evalue);
  }

  window.host = { run, seen, stop: () => kernel.shutdown() };
}
