// The Probes tab: each probe's range over the replays, with its NaNs and Infs. In a live panel it also has controls.

const [PLOT_WIDTH, PLOT_HEIGHT] = [300, 44];

const shortNumber = (value) => String(Number(value.toPrecision(4))).replace(/^(-?\d)(\d{6,})$/, () => value.toExponential(2));

function probePlot({ first, width, last, points }) {
  const finite = points.flatMap(([low, high]) => (low === null ? [] : [low, high]));
  const [bottom, top] = [Math.min(...finite), Math.max(...finite)];
  // The values are halved so that the width of their range cannot overflow.
  const y = (value) => (top === bottom ? PLOT_HEIGHT / 2 : 1 + ((PLOT_HEIGHT - 4) * (top / 2 - value / 2)) / (top / 2 - bottom / 2));
  const mostFaults = Math.max(...points.map(([, , nans, infs]) => nans + infs));
  const step = PLOT_WIDTH / Math.max(points.length, 8);
  const columns = points.map(([low, high, nans, infs], at) => {
    const bar = (name, from, height) => shape("rect", { class: name, x: at * step, width: step, y: from, height });
    const faultHeight = PLOT_HEIGHT * (0.25 + (0.75 * (nans + infs)) / mostFaults);
    const [start, end] = [first + at * width, Math.min(first + (at + 1) * width - 1, last)];
    const about = `replay ${start}${end > start ? `–${end}` : ""}: ${low === null ? "" : `${low} to ${high}, `}${nans ?? 0} NaN, ${infs ?? 0} Inf`;
    const faults = nans + infs > 0 && bar(nans ? "nan" : "inf", PLOT_HEIGHT - faultHeight, faultHeight);
    return shape("g", {}, shape("title", {}, about), bar("hover", 0, PLOT_HEIGHT), low !== null && bar("range", y(high), y(low) - y(high) + 2), faults);
  });
  const most = (column, noun) => (Math.max(...points.map((point) => point[column])) || "") && `up to ${Math.max(...points.map((point) => point[column])).toLocaleString("en")} ${noun}`;
  const words = [`replays ${first.toLocaleString("en")}–${last.toLocaleString("en")}`, finite.length && `${shortNumber(bottom)} to ${shortNumber(top)}`, most(2, "NaN"), most(3, "Inf")];
  return [
    shape("svg", { class: "cgi-probe-plot", viewBox: `0 0 ${PLOT_WIDTH} ${PLOT_HEIGHT}`, preserveAspectRatio: "none" }, columns),
    element("div", { className: "cgi-advice" }, words.filter(Boolean).join(" · ")),
  ];
}

function probeControls({ where, stop, limit, latest }, press) {
  const choices = { "": "never", nan: "at a NaN or Inf", limit: "when |value| exceeds", ...(stop === "function" && { function: "by your function" }) };
  const options = Object.entries(choices).map(([value, text]) => element("option", { value, selected: value === stop, disabled: value === "function" }, text));
  const choice = element("select", { ariaLabel: "Stop" }, options);
  const number = textBox(String(limit ?? 1000), "Limit");
  const send = () => press("Stop when", { where, stop: choice.value, limit: number.value });
  choice.onchange = send;
  const onsubmit = (event) => (event.preventDefault(), send());
  return [
    latest.map((line) => element("div", {}, line)),
    element("form", { className: "cgi-controls", onsubmit }, "Stop", choice, stop === "limit" && [number, button("Set", "Use this limit", send)], button("Remove", "Remove this probe", () => press("Remove probe", { where }))),
  ];
}

function probesPane({ plots, total }, controls = {}, send) {
  const press = (label, fields) => send({ do: "press", label, fields });
  const cards = plots.map((plot) =>
    element(
      "div",
      { className: `cgi-values cgi-probe${plot.points.some(([, , nans]) => nans) ? " cgi-error" : ""}` },
      plot.node === null ? element("b", {}, plot.name) : button(plot.name, "Show it in the graph", () => send({ do: "select", id: `n${plot.node}` }), "cgi-probe-name"),
      plot.points.length ? probePlot(plot) : element("div", { className: "cgi-advice" }, "No replay yet."),
      controls[plot.name] && probeControls(controls[plot.name], press),
    ),
  );
  return [...cards, total > plots.length && element("p", { className: "cgi-help" }, `${total - plots.length} more probes are not shown. Those with a NaN come first.`)];
}
