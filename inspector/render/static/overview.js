// A watch's overview: its findings, its graphs by pool, and its timeline. `choose` is called with the index of the
// graph to open, or the two to compare, and optionally a node to select.

function createOverview(root, choose) {
  const unfolded = new Set();
  const opened = new Map();
  const table = element("table");
  let [data, chosen] = [null, []];

  function pick(index, isSecond, node) {
    chosen = isSecond && chosen.length && chosen[0] !== index ? [chosen[0], index] : [index];
    paintTable();
    choose(chosen, node);
  }

  // A driver dump has no capture site or replays, so those columns are dropped.
  const known = (cells) => cells.filter((_, column) => !data.is_of_dumps || ![1, 3].includes(column));
  // Hues run from green to violet, since red and amber mean faults.
  const colour = (index) => `hsl(${140 + ((75 + 99 * data.graphs[index].family) % 160)} 50% 46%)`;

  function row(index, summary, onclick) {
    const graph = { ...data.graphs[index], ...summary };
    const swatch = element("span", { className: "cgi-swatch" });
    swatch.style.background = colour(index);
    const compare = !summary && chosen.length && chosen[0] !== index && button("Compare", `With ${data.graphs[chosen[0]].name}`, () => pick(index, true));
    const cells = [
      [swatch, button(graph.name, summary ? "Show each of them" : "Open this graph", onclick, "cgi-link")],
      [graph.site], [graph.nodes], [graph.replays],
      [element("span", { className: `cgi-verdict cgi-${graph.tone}` }, graph.verdict)], [graph.status, compare],
    ];
    return element("tr", { className: !summary && chosen.includes(index) ? "cgi-chosen" : "" }, known(cells).map((cell) => element("td", {}, cell)));
  }

  function familyRows({ members, summary }) {
    const memberRows = () => members.map((index) => row(index, null, () => pick(index)));
    if (members.length === 1) return memberRows();
    const isOpen = unfolded.has(members[0]) || members.some((index) => chosen.includes(index));
    const toggle = () => (unfolded.delete(members[0]) || unfolded.add(members[0]), paintTable());
    return [row(members[0], { ...summary, name: `${isOpen ? "▾" : "▸"} ${summary.name}` }, toggle), ...(isOpen ? memberRows() : [])];
  }

  function paintTable() {
    const heading = ["Graph", "Captured at", "Nodes", "Replays", "Findings", ""].map((text) => element("th", {}, text));
    const pools = data.pools.flatMap(({ name, families }) => [
      name && element("tr", { className: "cgi-pool" }, element("td", { colSpan: 6 }, name)),
      ...families.flatMap(familyRows),
    ]);
    table.replaceChildren(element("tr", {}, known(heading)), ...pools.filter(Boolean));
  }

  function paint(next) {
    data = next;
    chosen = data.chosen ?? chosen;
    paintTable();
    const note = (words) => element("p", { className: "cgi-note" }, withCode(words));
    const state = data.state && element("span", { className: `cgi-badge cgi-check cgi-${data.state === "stopped" ? "plain" : "info"}` }, data.state);
    const findings = data.findings.map((finding) => findingCard(finding, finding.graph === null ? null : () => pick(finding.graph, false, finding.node)));
    const parts = [
      element("div", { className: "cgi-title" }, element("h2", { title: data.title }, data.title), notChecked(data.caveats), state),
      data.state === "stopped" && note("This watch has stopped, and sees no later capture or replay."),
      data.ranks.map((world) => createRanks(world, (indices) => indices.forEach((index, at) => pick(index, at > 0)))),
      data.timeline.marks.length > 0 && (!data.ranks.length || data.timeline.faults.length > 0) && [createTimeline(data.timeline, pick, colour), note(`In order${data.is_of_processes ? ", one process after another" : ""}, not to scale: ○ capture, ■ replay, × destroyed`)],
      element("div", { className: "cgi-faults" }, findings, data.more_findings > 0 && note(`${data.more_findings} more findings are not listed.`)),
      data.usage.map((usage) => createUsage(usage, pick, colour, opened)),
      data.graphs.length ? table : note(data.state === "watching" ? "No graph has been captured yet." : "No graph was captured."),
      data.notes.map(note),
      data.problem && note(data.problem),
    ];
    root.replaceChildren(...parts.flat().filter(Boolean));
  }

  root.classList.add("cgi-overview");
  return { paint, mark: (indices) => ((chosen = indices), paintTable()) };
}
