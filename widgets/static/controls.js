// The rows of buttons.py as buttons, fields and menus.

const NO_MENU = ["bar", "result", "node"];

// `values` keeps what was typed, by the fields' keys.
function field({ key, label, about, value }, values) {
  const type = { boolean: "checkbox", number: "number", string: "text" }[typeof value];
  const property = type === "checkbox" ? "checked" : "value";
  const input = element("input", { type, [property]: (values[key] ??= value) });
  input.dataset.lmSuppressShortcuts = "true";
  input.onkeydown = (event) => event.stopPropagation();
  input.oninput = () => (values[key] = type === "number" ? Number(input.value) : input[property]);
  return element("label", { className: "cgi-field", title: about }, type === "checkbox" ? [input, label] : [label, input]);
}

function control(row, values, press) {
  if (row.key) return field(row, values);
  if (!row.label) return element("p", { className: "cgi-note" }, row.about);
  const made = button(row.label, row.about, () => press(row), `cgi-button${row.look ? ` cgi-${row.look}` : ""}`);
  return Object.assign(made, { disabled: row.is_disabled });
}

function menu(title, items) {
  const list = element("div", { className: "cgi-items" }, items);
  const opener = button(title, "", () => setOpen(opener.ariaExpanded !== "true"), "cgi-opener");
  function setOpen(isOpen) {
    opener.ariaExpanded = String(isOpen);
    // Keep the menu inside the panel, however narrow that is.
    const [panel, own] = [opener.closest(".cgi-bar"), opener].map((item) => item?.getBoundingClientRect());
    if (isOpen) list.style.left = `${Math.max(panel.left - own.left, Math.min(0, panel.right - own.left - list.offsetWidth))}px`;
  }
  setOpen(false);
  list.onclick = ({ target }) => target.matches("button") && setOpen(false);
  return element("div", { className: `cgi-menu${title === "Export" ? " cgi-right" : ""}` }, opener, list);
}

function bar(rows, draw) {
  const at = (place) => rows.filter((row) => row.place === place).map(draw);
  const titles = [...new Set(rows.map((row) => row.place))].filter((place) => !NO_MENU.includes(place));
  return [element("div", { className: "cgi-leading" }, at("bar")), ...titles.map((title) => menu(title, at(title)))];
}

// Closes menus and the "not checked" list on a click elsewhere or Escape. Returns a function that stops this.
function watchMenus(root) {
  function closeAllBut(path) {
    root.querySelectorAll(".cgi-opener").forEach((opener) => path.includes(opener.parentElement) || (opener.ariaExpanded = "false"));
    root.querySelectorAll(".cgi-caveats[open]").forEach((list) => (list.open = path.includes(list)));
  }
  const watching = new AbortController();
  const options = { capture: true, signal: watching.signal };
  document.addEventListener("click", (event) => closeAllBut(event.composedPath()), options);
  document.addEventListener("keydown", ({ key }) => key === "Escape" && closeAllBut([]), options);
  return () => watching.abort();
}
