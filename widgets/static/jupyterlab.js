// Helpers that work only in JupyterLab. A panel is still correct without them, since its results name their code.

// Reads the cell's editor. The text is null if the editor is out of reach, or has drawn only part of a long cell.
function editorAbove(el) {
  const editor = el.closest(".jp-Cell")?.querySelector(".jp-InputArea .cm-content");
  const isWhole = editor && !editor.querySelector(".cm-gap, .cm-foldPlaceholder, .cm-widgetBuffer");
  const text = isWhole ? [...editor.querySelectorAll(".cm-line")].map((line) => line.textContent).join("\n") : null;
  return { text, edited: Boolean(el.closest(".jp-Cell.jp-mod-dirty")) };
}

// Polls for a kernel that is shut down or replaced, since the widget manager reports only restarts.
function watchKernel(model, onGone) {
  const manager = model.widget_manager;
  const id = manager?.kernel?.id;
  const timer = id && setInterval(() => (manager.kernel?.id !== id || manager.kernel.status === "dead") && onGone(), 400);
  return () => clearInterval(timer);
}
