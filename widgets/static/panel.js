// A graph's panel: its heading, buttons and last result, around the viewer.

function headingLine({ name, device, is_emulated, about, badge, caveats }) {
  const where = is_emulated ? element("span", { className: "cgi-badge cgi-emulated" }, device) : device;
  const words = [element("b", {}, name), where, ...about].filter(Boolean).flatMap((word, at) => [at > 0 && " · ", word]);
  const check = badge && element("span", { className: `cgi-badge cgi-check cgi-${badge.tone}` }, withCode(badge.verdict));
  return [element("span", { className: "cgi-about" }, words), notChecked(caveats), check].filter(Boolean);
}

// Returns `paint(parts, click)` and `destroy()`.
function createPanel(root, connection) {
  const values = {};
  const press = (row, fields) => connection.press(row, { fields: { ...values, ...fields }, ...editorAbove(root) });
  const draw = (row) => control(row, values, press);
  const names = ["title", "bar", "message", "offers", "notes", "picture", "program"];
  const [title, buttons, message, offers, notes, picture, program] = names.map((name) => element("div", { className: `cgi-${name}` }));
  const results = element("div", { className: "cgi-results" }, message, offers);
  const viewer = createViewer(picture, (request) => (request.do === "press" ? press(request, request.fields) : connection.send(request)));
  root.replaceChildren(title, buttons, results, notes, picture, program);

  // An element is rebuilt only if its data has changed, so that open menus and the focus stay.
  const painted = new Map();
  function fill(place, data, children) {
    const key = JSON.stringify(data);
    if (painted.get(place) !== key) place.replaceChildren(...children().filter(Boolean));
    painted.set(place, key);
  }

  let beside = [];
  const paintOffers = whenReleased(offers, () => fill(offers, beside, () => beside.map(draw)));

  function paint(parts, click) {
    const { heading, controls, notice } = parts;
    const isSlow = click?.isSlow && click.stage === "running";
    const { sentence, tone } = isSlow && parts.result.tone !== "busy" ? { sentence: `${click.label}…`, tone: "busy" } : parts.result;
    const at = (test) => controls.filter(({ place }) => test(place));
    const above = at((place) => !["result", "node"].includes(place));
    beside = at((place) => place === "result");
    root.className = heading.has_bar ? "cgi-graph" : "cgi-graph cgi-compact";
    fill(title, heading, () => headingLine(heading));
    fill(buttons, above.map(({ label }) => label), () => bar(above, draw));
    buttons.querySelectorAll(".cgi-button").forEach((shown) => (shown.disabled = above.find(({ label }) => label === shown.textContent).is_disabled));
    paintOffers();
    fill(message, [sentence, tone], () => [sentence && element("div", { className: `cgi-said cgi-${tone}`, role: "status", tabIndex: 0 }, element("span", {}, withCode(sentence)))]);
    fill(notes, heading.notes, () => heading.notes.map((note) => element("p", { className: "cgi-note" }, withCode(note))));
    fill(program, parts.result.program, () => [parts.result.program && element("pre", {}, parts.result.program)]);
    viewer.paint({ ...parts, ...notice, node_controls: at((place) => place === "node").map(draw) });
  }

  return { paint, destroy: viewer.destroy };
}
