// A watch: its findings, its graphs by pool, and a strip of its captures and replays.
// `choose` gets the indices of the one graph to open, or of the two to compare.

function createOverview(root, choose) {
  const unfolded = new Set();
  let [data, chosen] = [null, []];

  function pick(index, isSecond) {
    chosen = isSecond && chosen.length && chosen[0] !== index ? [chosen[0], index] : [index];
    paint(data);
    choose(chosen);
  }

  // A dump has no place, pool or replays.
  const known = (cells) => cells.filter((_, column) => !data.is_of_dumps || ![1, 3, 4].includes(column));
  const colour = (index) => `hsl(${(215 + 137.5 * data.graphs[index].family) % 360} 55% 52%)`;

  function row(index, summary, onclick) {
    const graph = { ...data.graphs[index], ...summary };
    const swatch = element("span", { className: "cgi-swatch" });
    swatch.style.background = colour(index);
    const compare = !summary && chosen.length && chosen[0] !== index && button("Compare", `With ${data.graphs[chosen[0]].name}`, () => pick(index, true));
    const cells = [
      [swatch, button(graph.name, summary ? "Show each of them" : "Open this graph", onclick, "cgi-link")],
      [graph.site], [graph.nodes], [graph.memory], [graph.replays],
      [element("span", { className: `cgi-verdict cgi-${graph.tone}` }, graph.verdict)], [graph.status, compare],
    ];
    return element("tr", { className: !summary && chosen.includes(index) ? "cgi-chosen" : "" }, known(cells).map((each) => element("td", {}, each)));
  }

  function familyRows({ members, summary }) {
    const each = () => members.map((index) => row(index, null, () => pick(index)));
    if (members.length === 1) return each();
    const isOpen = unfolded.has(members[0]) || members.some((index) => chosen.includes(index));
    const toggle = () => (unfolded.delete(members[0]) || unfolded.add(members[0]), paint(data));
    return [row(members[0], { ...summary, name: `${isOpen ? "▾" : "▸"} ${summary.name}` }, toggle), ...(isOpen ? each() : [])];
  }

  function mark([kind, index, count, title]) {
    const made = button(kind === "reset" ? "×" : count > 1 ? count.toLocaleString("en") : "", title, () => pick(index), `cgi-event cgi-${kind}`);
    made.style.setProperty("--cgi-tone", colour(index));
    made.ariaLabel = title;
    return made;
  }

  function paint(next) {
    data = next;
    const heading = ["Graph", "Captured at", "Nodes", "Pool memory", "Replays", "Findings", ""].map((text) => element("th", {}, text));
    const pools = data.pools.flatMap(({ name, families }) => [
      name && element("tr", { className: "cgi-pool" }, element("td", { colSpan: 7 }, name)),
      ...families.flatMap(familyRows),
    ]);
    const findings = data.findings.map(({ severity, rule, message, help }) =>
      element("div", { className: `cgi-fault cgi-${severity}` }, element("b", {}, `${rule} `), withCode(message), element("div", { className: "cgi-note" }, withCode(help))));
    const parts = data.graphs.length ? [
      element("table", {}, element("tr", {}, known(heading)), pools),
      !data.is_of_dumps && element("p", { className: "cgi-note" }, "In order: ○ capture, ■ replays, × destroyed"),
      element("div", { className: "cgi-strip" }, data.events.map(mark)),
    ] : [element("p", { className: "cgi-note" }, "No graph has been captured yet.")];
    root.replaceChildren(element("h2", {}, data.title), ...data.notes.map((note) => element("p", { className: "cgi-note" }, withCode(note))), ...findings, ...parts.filter(Boolean));
  }

  root.classList.add("cgi-overview");
  return { paint, mark: (indices) => ((chosen = indices), paint(data)) };
}
