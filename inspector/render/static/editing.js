// The controls in Details that probe, edit and switch off the selection, and the list of edits.

function textBox(value, ariaLabel) {
  const input = element("input", { type: "text", value, ariaLabel, className: "cgi-text-box", spellcheck: false });
  input.dataset.lmSuppressShortcuts = "true";
  input.onkeydown = (event) => event.stopPropagation();
  return input;
}

// `drafts` keeps typed text across repaints.
function argumentBox({ name, type, value, is_edited }, selected, press, drafts) {
  const key = `${selected} ${name} ${value}`;
  const input = textBox(drafts[key] ?? value, name);
  input.oninput = () => (drafts[key] = input.value);
  const send = () => (delete drafts[key], press("Edit", { argument: name, text: input.value }));
  const about = type.endsWith("?") ? "Nothing tells its type. This is the likeliest reading of its bytes." : "";
  return element(
    "form",
    { className: `cgi-controls cgi-argument${is_edited ? " cgi-edited" : ""}`, onsubmit: (event) => (event.preventDefault(), send()) },
    element("b", {}, name),
    element("span", { className: "cgi-kind", title: about }, type),
    input,
    button("Set", "Change it in the executable, with no capture", send),
  );
}

function selectionControls({ probes = [], arguments: editable = [], switches = [], switched, note }, selected, send, drafts) {
  const press = (label, fields) => send({ do: "press", label, fields });
  const probe = ({ where, name, is_probed }) =>
    button(`${is_probed ? "Unprobe" : "Probe"} ${name}`, "Keep its value and statistics in each replay", () => press(is_probed ? "Remove probe" : "Probe", { where }));
  const switcher = (label) => button(label, "In the executable, with no capture", () => press(label, { where: switched }));
  return [
    element("div", { className: "cgi-controls cgi-selection" }, switches.map(switcher), probes.map(probe)),
    ...editable.map((argument) => argumentBox(argument, selected, press, drafts)),
    note && element("div", { className: "cgi-advice cgi-selection" }, withCode(note)),
  ];
}

function editsPane({ edits }) {
  return [element("ol", { className: "cgi-edits" }, edits.map((edit) => element("li", {}, withCode(edit))))];
}
