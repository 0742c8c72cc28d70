// What only JupyterLab tells. A panel is right without it: its results name the code that they are about.

// The text is null where the editor is out of reach, or has drawn only a part of a long cell.
function editorAbove(el) {
  const editor = el.closest(".jp-Cell")?.querySelector(".jp-InputArea .cm-content");
  const isWhole = editor && !editor.querySelector(".cm-gap, .cm-foldPlaceholder, .cm-widgetBuffer");
  const text = isWhole ? [...editor.querySelectorAll(".cm-line")].map((line) => line.textContent).join("\n") : null;
  return { text, edited: Boolean(el.closest(".jp-Cell.jp-mod-dirty")) };
}

// The widget manager tells of a kernel that restarts, but not of one that is shut down or replaced.
function watchKernel(model, onGone) {
  const manager = model.widget_manager;
  const id = manager?.kernel?.id;
  const timer = id && setInterval(() => (manager.kernel?.id !== id || manager.kernel.status === "dead") && onGone(), 400);
  return () => clearInterval(timer);
}
