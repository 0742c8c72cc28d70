// A job's ranks as lanes of their latest launches, aligned at the first mismatch. Ranks that agree share a lane.

// `open` is called with the index of a graph, or of the two to compare.
function createRanks({ title, parts, pair, lanes, more_lanes }, open) {
  function chip({ how, label, about, graph, times }) {
    const words = `${how === "capture" ? "○ " : ""}${label}${times > 1 ? ` ×${times.toLocaleString("en")}` : ""}`;
    const className = `cgi-chip cgi-chip-${how}`;
    return graph === null ? element("span", { className, title: about }, words) : button(words, about, () => open([graph]), className);
  }

  const classes = ["cgi-agreed", "cgi-parting", "cgi-later"].slice(0, parts ? 3 : 1);
  const headings = parts ? ["Before", "Where they part", "After"] : ["Latest launches with collectives"];
  const row = ({ name, columns }) =>
    element("tr", {}, element("th", {}, name), classes.map((className, at) => element("td", { className }, columns[at].map(chip))));
  const heading = element("tr", {}, element("th", {}, title), headings.map((words, at) => element("th", { className: classes[at] }, words)));
  const table = element("table", { className: parts ? "cgi-parted" : "" }, heading, lanes.map(row));
  return element(
    "div",
    { className: "cgi-ranks" },
    element("div", {}, table),
    more_lanes > 0 && element("p", { className: "cgi-note" }, `${more_lanes.toLocaleString("en")} more lanes are not shown.`),
    pair && button("Diff the two graphs", "What differs between the graphs at which the ranks part", () => open(pair), "cgi-pair"),
  );
}
