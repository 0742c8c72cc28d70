// Where one process's launches and memory went: its steady step, its compiled functions, its graphs and its pools.

// `open` is called with a graph's index, and `colour` returns its colour. `opened` remembers the toggled sections.
function createUsage({ process, is_open: isOpen, step, outcomes, functions, tree, more_recordings: more, graphs, pools }, open, colour, opened) {
  const note = (words) => element("p", { className: "cgi-note" }, withCode(words));
  const link = ({ graph, name }) => button(name, "Open this graph", () => open(graph), "cgi-link");
  const row = (tag, cells) => element("tr", {}, cells.map((cell) => element(tag, {}, cell)));
  const table = (headings, rows) => element("div", { className: "cgi-rows" }, element("table", {}, row("th", headings), rows));

  function section(title, atFirst, ...parts) {
    const heading = process ? `${title} (${process})` : title;
    const made = element("details", { open: opened.get(heading) ?? (atFirst && isOpen) }, element("summary", {}, heading), ...parts);
    made.ontoggle = () => opened.set(heading, made.open);
    return made;
  }

  function functionRows({ name, site, counts, pieces, skips }) {
    const piece = ({ is_graph: isGraph, words }) => element("span", { className: isGraph ? "cgi-piece" : "cgi-piece cgi-eager" }, withCode(words));
    const details = [pieces.length > 0 && element("div", {}, pieces.flatMap((part, at) => [at > 0 && " → ", piece(part)])), skips.map(note)];
    const below = (pieces.length > 0 || skips.length > 0) && element("tr", { className: "cgi-why" }, element("td", { colSpan: 7 }, details));
    return [row("td", [element("code", {}, name), site, ...counts]), below];
  }

  function recording(entry) {
    const dot = element("span", { className: "cgi-dot" });
    dot.style.background = colour(entry.graph);
    const reason = entry.reason && element("span", { className: "cgi-reason" }, withCode(entry.reason));
    const made = element("li", { className: entry.is_branch ? "cgi-branch" : "cgi-chain" }, dot, link(entry), element("span", { className: "cgi-note" }, entry.about), reason);
    made.style.setProperty("--cgi-depth", entry.depth);
    return made;
  }

  function pool({ sentence, needed, growth }) {
    const part = ({ graph, share, words }) => {
      const made = element("span", { title: words, onclick: () => open(graph) }, words);
      Object.assign(made.style, { width: `${100 * share}%`, background: colour(graph) });
      return made;
    };
    const need = needed !== null && element("div", { className: "cgi-needed", title: "The most that is needed at once" });
    if (need) need.style.width = `${100 * needed}%`;
    return [note(sentence), element("div", { className: "cgi-growth" }, growth.map(part)), need];
  }

  return element(
    "div",
    { className: "cgi-usage" },
    functions.length > 0 && section("Compiled functions", true, table(["Function", "Line", "Calls", ...outcomes], functions.flatMap(functionRows))),
    tree.length > 0 && section("Tree of recordings", true, element("ul", { className: "cgi-tree" }, tree.map(recording)), more > 0 && note(`${more} later recordings are not shown.`)),
    step && section("A steady step", true, step.sentences.map(note), step.timeline.marks.length > 0 && createTimeline(step.timeline, open, colour)),
    graphs.length > 0 && section("Replays and copies, by graph", false, table(["Graph", "Replays", "Launches", "Copied in for each replay", "Padding"], graphs.map((graph) => row("td", [link(graph), ...graph.cells])))),
    pools.length > 0 && section("What the pools hold", false, pools.map(pool)),
  );
}
