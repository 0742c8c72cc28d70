// The panes beside the picture: details, values, tables and findings.

// These rows double as the legend for the marks on the picture.
const FLOW_CLASSES = { "inputs from": "cgi-producer", "outputs to": "cgi-consumer" };

function rowList(rows) {
  return element("dl", {}, rows.flatMap(([key, value]) => [element("dt", { className: FLOW_CLASSES[key] ?? "" }, key), element("dd", {}, value)]));
}

function repetitionBox({ shown }, numbers, show) {
  const [min, max] = [Math.min, Math.max].map((pick) => numbers.reduce((a, b) => pick(a, b)));
  const value = shown === null ? "" : numbers[shown];
  const input = element("input", { type: "number", min, max, value, placeholder: "all", ariaLabel: "Repetition" });
  input.dataset.lmSuppressShortcuts = "true";
  input.onkeydown = (event) => event.stopPropagation();
  input.onchange = () => {
    const index = numbers.indexOf(input.valueAsNumber);
    if (input.reportValidity() && index >= 0) show(index)();
  };
  return element("span", { className: "cgi-step" }, input, ` of ${min}–${max}`);
}

function foldControls(id, { fold, numbers, can_close }, send) {
  const show = (shown) => () => send({ do: "open", id, shown });
  if (!fold.open) return [button("Open", "Open this fold", show(undefined))];
  const step = (by) => () => send({ do: "step", id, by });
  const stepper = () => [
    button("◀", "Previous repetition", step(-1)),
    repetitionBox(fold, numbers, show),
    button("▶", "Next repetition", step(1)),
  ];
  return [
    ...(fold.times ? stepper() : []),
    fold.can_show_all && fold.shown !== null && button("Show all", "Show every repetition", show(-1)),
    can_close && button("Fold", "Close this fold", () => send({ do: "close", id })),
  ];
}

function histogram(counts) {
  const tallest = Math.max(...counts);
  const bar = (count) => element("span", { style: `height: ${count ? 6 + (94 * count) / tallest : 0}%` });
  return element("div", { className: "cgi-histogram" }, counts.map(bar));
}

// A cell is a level from 0 to 100, or "nan" or "inf".
function heatMap({ cells, caption }) {
  const [width, height] = [cells[0].length, cells.length];
  const size = Math.min(Math.floor(288 / width), Math.floor(120 / height), 16);
  const canvas = element("canvas", { className: "cgi-heat-map", width, height, style: `width: ${width * size}px; height: ${height * size}px` });
  const context = canvas.getContext("2d");
  cells.forEach((row, y) =>
    row.forEach((cell, x) => {
      context.fillStyle = { nan: "#e0403f", inf: "#d98a00" }[cell] ?? `hsl(215 70% ${92 - 0.65 * cell}%)`;
      context.fillRect(x, y, 1, 1);
    }),
  );
  return [canvas, element("div", { className: "cgi-advice" }, caption)];
}

function valuesPane(values, send) {
  const ask = (dtype) => send({ do: "press", label: "Show values", fields: { dtype } });
  const types = ["", "float32", "float16", "bfloat16", "float64", "int32", "int64", "uint8"];
  const options = types.map((value) => element("option", { value, selected: value === values.dtype }, value || "choose a dtype"));
  const picker = element("select", { ariaLabel: "dtype", onchange: () => ask(picker.value) }, options);
  const cards = values.buffers.map((buffer) =>
    element(
      "div",
      { className: `cgi-values${buffer.nan || buffer.inf ? " cgi-error" : ""}` },
      element("b", {}, buffer.name),
      ` ${buffer.layout}`,
      buffer.is_output && element("span", { className: "cgi-badge cgi-info" }, "output"),
      buffer.problem && element("div", {}, buffer.problem),
      buffer.first && element("div", {}, `${buffer.min ? `min ${buffer.min} · max ${buffer.max} · mean ${buffer.mean} · ` : ""}${buffer.nan} NaN · ${buffer.inf} Inf`),
      buffer.first && element("div", { className: "cgi-advice" }, buffer.first.join("  ")),
      buffer.histogram?.length > 0 && histogram(buffer.histogram),
      buffer.slice && heatMap(buffer.slice),
    ),
  );
  const rest = values.total - cards.length;
  return element("div", {}, cards.length ? cards : "This node uses no known buffer.", rest > 0 && element("p", { className: "cgi-help" }, `${rest} more buffers are not shown.`), values.buffers.some((buffer) => buffer.untyped) && picker);
}

function detailsPane({ spotlight: { selected, details, offers }, values, node_controls = [] }, send, memory) {
  if (!details) {
    const help = [
      ["click", "a node for details, ▸ to open a fold, ▾ to close it"],
      ["drag", "to pan, or scroll once you have clicked"],
      ["ctrl+scroll", "to zoom"],
      ["n  p", "next and previous node"],
      ["f", "fit"],
      ["/", "search"],
    ];
    return [element("div", { className: "cgi-help" }, rowList(help))];
  }
  const more = element("details", { className: "cgi-more", open: memory.moreIsOpen }, element("summary", {}, "Arguments, addresses, symbol"), rowList(details.more));
  const hasValues = values?.id === selected;
  more.ontoggle = () => (memory.moreIsOpen = more.open);
  return [
    element("div", { className: "cgi-kind" }, details.kind),
    element("div", { className: "cgi-name" }, details.title),
    element("div", { className: "cgi-controls" }, details.fold ? foldControls(selected, details, send) : node_controls),
    ...(offers?.switches ? selectionControls(offers, selected, send, (memory.drafts ??= {})) : []),
    hasValues && valuesPane(values, send),
    rowList(details.rows),
    details.more.length > 0 && more,
  ];
}

// Lets a long name wrap at its dots.
function breakable(name) {
  return name.split(/(?=\.)/).flatMap((part) => [element("wbr"), part]);
}

function tablePane(table, query, send, order, repaint) {
  if (!table?.rows.length) return [element("div", { className: "cgi-help" }, "None are known for this graph.")];
  const rows = [...table.rows];
  if (order.column !== undefined) {
    const key = (row) => row.cells[order.column];
    rows.sort((a, b) => order.sign * (key(a) < key(b) ? -1 : key(a) > key(b) ? 1 : 0));
  }
  const sortBy = (column) => () => {
    const first = typeof rows[0].cells[column] === "number" ? -1 : 1;
    Object.assign(order, { sign: order.column === column ? -order.sign : first, column });
    repaint();
  };
  const arrow = (column) => (order.column === column ? (order.sign > 0 ? " ↑" : " ↓") : "");
  const head = table.columns.map((name, column) => element("th", { className: typeof rows[0].cells[column], onclick: sortBy(column) }, name + arrow(column)));
  const body = rows.map((row) =>
    element(
      "tr",
      { className: row.id === query ? "cgi-chosen" : "", onclick: () => send({ do: "light", id: row.id }) },
      row.cells.map((cell, column) => element("td", { className: typeof cell }, row.shown[column] ?? breakable(cell.toLocaleString("en")))),
    ),
  );
  const rest = table.total - rows.length;
  return [
    element("table", {}, element("tr", {}, head), body),
    rest > 0 && element("div", { className: "cgi-help" }, `${rest.toLocaleString("en")} more; search finds them.`),
  ];
}

// Makes a tab that shows one of several tables, and optionally a plot. `kept` holds its state across repaints.
function partsPane({ about, plot, parts }, { query, selected }, send, kept, repaint) {
  if (!(kept.part in parts)) kept.part = Object.keys(parts)[0];
  const choice = (name) => button(name, `Add up by ${name}`, () => ((kept.part = name), repaint()), name === kept.part ? "cgi-chosen" : "");
  return [
    ...(plot?.bars.length ? memoryPlot(plot, selected, (node) => send({ do: "select", id: `n${node}` })) : []),
    about && element("p", { className: "cgi-help" }, about),
    kept.part && element("div", { className: "cgi-controls cgi-parts" }, "By", Object.keys(parts).map(choice)),
    ...(kept.part ? tablePane(parts[kept.part], query, send, kept, repaint) : []),
  ];
}

function findingsPane({ rows = [], total = 0, verdict = "" }, send) {
  const cards = rows.map((finding) => findingCard(finding, finding.node === null ? null : () => send({ do: "select", id: `n${finding.node}` }), (subject) => send({ do: "press", label: "Fix", fields: { subject } })));
  const note = rows.length ? total > rows.length && `${total - rows.length} more findings are not listed.` : `Nothing to list (${verdict}).`;
  return [...cards, note && element("div", { className: "cgi-help" }, note)];
}

// Lists search results or a diff's changes, one node to a row. `step` moves to the next or previous one.
function nodesPane({ listed, total, is_guessed }, noun, selected, send, step) {
  const row = ([node, ...cells]) =>
    element("tr", { className: `n${node}` === selected ? "cgi-chosen" : "", onclick: () => send({ do: "select", id: `n${node}` }) }, cells.map((cell) => element("td", {}, breakable(cell.replaceAll("`", "")))));
  const count = element("span", { className: "cgi-help" }, `${total.toLocaleString("en")} ${noun}${total === 1 ? "" : "s"}`);
  return [
    element("div", { className: "cgi-controls cgi-stepping" }, total > 0 && [button("Previous", `Previous ${noun}`, () => step(-1)), button("Next", `Next ${noun}`, () => step(1))], count),
    is_guessed && element("p", { className: "cgi-help" }, "Inferred from the kernels' names and order, since the graph does not say."),
    element("table", { className: "cgi-nodes" }, listed.map(row)),
    total > listed.length && element("p", { className: "cgi-help" }, `Only the first ${listed.length} are listed. Next goes on to the rest.`),
  ];
}
