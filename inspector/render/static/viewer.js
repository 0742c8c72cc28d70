// The picture, search, side panel and findings. It paints the state that it is given and reports clicks as requests,
// so the same code serves the notebook (widget.js) and the exported page (offline.js).

const [SHORTEST_BODY, TALLEST_BODY, USUAL_WIDTH] = [400, 700, 760];
// The notebook and the panel's buttons take this much of the window's height.
const AROUND_BODY = 270;
const TYPING_PAUSE_MS = 150;

function pickRequest(target) {
  if (target?.dataset.step) return { do: "step", id: target.dataset.step, by: Number(target.dataset.by) };
  if (target?.dataset.select) return { do: "select", id: target.dataset.select };
  if (target?.dataset.close) return { do: "close", id: target.dataset.close };
  return { do: target?.classList.contains("fold") ? "open" : "select", id: target?.dataset.id ?? "" };
}

function searchBox(send) {
  const input = element("input", { type: "search", placeholder: "relu, layer 17, line 3, #12", ariaLabel: "Search" });
  let timer;
  input.dataset.lmSuppressShortcuts = "true";
  input.onkeydown = (event) => {
    event.stopPropagation();
    if (event.key !== "Enter") return;
    clearTimeout(timer);
    send({ do: "search", text: input.value, by: event.shiftKey ? -1 : 1 }, "details");
  };
  input.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => send({ do: "find", text: input.value }, input.value.trim() ? "results" : "details"), TYPING_PAUSE_MS);
  };
  return input;
}

// Returns `paint(state)`, and `destroy()` for when the element goes away.
function createViewer(root, answer) {
  // `tab` names the tab that should show the answer.
  const send = (request, tab) => {
    memory.tab = tab ?? memory.tab;
    if (request.do === "reset") search.value = "";
    answer(request);
    paintSide();
  };
  const pick = (request) => send(request, "details");
  const stage = new Stage((target) => send(pickRequest(target), target ? "details" : undefined));
  const [search, trail] = [searchBox(send), element("span", { className: "cgi-trail" })];
  const matches = button("", "List them", () => ((memory.tab = "results"), paintSide()), "cgi-matches");
  const [notice, tabs, pane] = ["notice", "tabs", "pane"].map((name) => element("div", { className: `cgi-${name}` }));
  const tools = element(
    "span",
    { className: "cgi-controls" },
    button("Fold all", "Close every fold", () => send({ do: "fold-all" }), "cgi-fold-all"),
    button("Reset", "Back to the first picture", () => send({ do: "reset" })),
    button("−", "Zoom out (-)", () => stage.zoomBy(0.8)),
    button("+", "Zoom in (+)", () => stage.zoomBy(1.25)),
    button("Fit", "Fit the picture (f)", () => stage.fit()),
  );
  const body = element(
    "div",
    { className: "cgi-body" },
    element("div", { className: "cgi-main" }, element("div", { className: "cgi-toolbar" }, search, matches, trail, tools), stage.root, notice),
    element("div", { className: "cgi-side" }, tabs, pane),
  );
  root.classList.add("cgi-viewer");
  root.replaceChildren(body);

  const keys = {
    n: () => pick({ do: "next", by: 1 }),
    p: () => pick({ do: "next", by: -1 }),
    f: () => stage.fit(),
    "+": () => stage.zoomBy(1.25),
    "-": () => stage.zoomBy(0.8),
    "/": () => search.focus(),
    Escape: () => send({ do: "select", id: "" }),
  };
  Object.assign(keys, { ArrowDown: keys.n, ArrowUp: keys.p, "=": keys["+"] });
  stage.root.onkeydown = (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    event.stopPropagation();
    keys[event.key]();
  };

  const memory = { tab: "details", moreIsOpen: false, height: SHORTEST_BODY, tabs: {}, shown: "" };
  let state = {};
  // A pick in a table or a plot keeps that tab open.
  const sendFromTab = (request) => {
    memory.picked = true;
    send(request);
  };

  function paneParts(name) {
    const { spotlight, tables, findings } = state;
    const [table, kept] = [tables[name], (memory.tabs[name] ??= {})];
    const stepThrough = (id) => (by) => sendFromTab({ do: "light", id, by });
    if (name === "findings") return findingsPane(findings, sendFromTab);
    if (name === "results") return spotlight.matches ? nodesPane(spotlight.results, "result", spotlight.selected, sendFromTab, stepThrough(spotlight.query)) : [];
    if (!table) return detailsPane(state, send, memory);
    if (table.plots) return probesPane(table, state.probing?.controls, sendFromTab);
    if (table.edits) return editsPane(table);
    if (table.listed) return nodesPane(table, "change", spotlight.selected, sendFromTab, stepThrough(table.id));
    return table.parts ? partsPane(table, spotlight, sendFromTab, kept, paintSide) : tablePane(table, spotlight.query, sendFromTab, kept, paintSide);
  }

  const paintSide = whenReleased(pane.parentElement, paintTabs);

  function paintTabs() {
    // A diff has changes where a graph has findings.
    const names = [...new Set([state.tables.changes ? "changes" : "findings", "details", ...Object.keys(state.tables)])];
    if (![...names, "results"].includes(memory.tab)) memory.tab = "details";
    const choose = (name) => () => ((memory.tab = name), paintSide());
    const { total, tone } = state.findings;
    const count = (name) => name === "findings" && total > 0 && element("span", { className: `cgi-count cgi-${tone === "good" ? "info" : tone}` }, String(total));
    const tab = (name) => button([name[0].toUpperCase() + name.slice(1), count(name)], "", choose(name), name === memory.tab ? "cgi-chosen" : "");
    tabs.replaceChildren(...names.map(tab));
    pane.replaceChildren(...paneParts(memory.tab).filter(Boolean));
    if (memory.tab !== memory.shown) pane.scrollTop = 0;
    memory.shown = memory.tab;
    const row = pane.querySelector(".cgi-nodes .cgi-chosen")?.getBoundingClientRect();
    const view = pane.getBoundingClientRect();
    if (row && (row.top < view.top + 40 || row.bottom > view.bottom)) pane.scrollTop += row.top - view.top - view.height / 2;
  }

  // Returns the tab to show after an update from the kernel.
  function tabFor(previous, hasMoved) {
    const { spotlight, tables, findings, values } = state;
    if (root.classList.contains("cgi-no-graph")) return "findings";
    if (tables.changes && !previous.tables?.changes) return "changes";
    if (findings.opens && findings.opens !== previous.findings?.opens) return "findings";
    if (tables.probes && state.probing?.opens !== memory.probesOpened) {
      memory.probesOpened = state.probing.opens;
      return "probes";
    }
    if (tables.time && !previous.tables?.time) return "time";
    if (values?.id && values !== previous.values) return "details";
    const isListed = memory.tab === "findings" ? findings.rows?.some(({ node }) => `n${node}` === spotlight.selected) : ["changes", "results", "probes"].includes(memory.tab);
    return hasMoved && spotlight.selected && !memory.picked && !isListed ? "details" : memory.tab;
  }

  function paint(next) {
    const previous = state;
    state = next;
    const { selected, lit = [], producers = [], consumers = [] } = state.spotlight;
    const moved = selected !== previous.spotlight?.selected;
    if (state.svg !== previous.svg) {
      // The panel grows with the picture and never shrinks again, so nothing jumps away from under the pointer.
      const [, across = 1, down = 0] = /width="(\d+)" height="(\d+)"/.exec(state.svg) ?? [];
      const height = down * Math.min((stage.root.clientWidth || USUAL_WIDTH) / across, 1) + 70;
      memory.height = Math.max(Math.min(height, TALLEST_BODY, innerHeight - AROUND_BODY), memory.height);
      body.style.setProperty("--cgi-height", `${memory.height}px`);
      // On the exported page a fold opens as another picture, so there is no anchor to keep in place.
      stage.show(state.svg, state.page === previous.page ? selected : "");
    }
    for (const [name, ids] of Object.entries({ selected: [selected], lit, producer: producers, consumer: consumers })) {
      stage.sheet.querySelectorAll(`.${name}`).forEach((item) => item.classList.remove(name));
      ids.forEach((id) => stage.find(id)?.classList.add(name));
    }
    stage.sheet.classList.toggle("cgi-dimmed", lit.length > 0);
    applyMarks(stage, state.spotlight.marks);
    if (moved || state.svg !== previous.svg) stage.bringIntoView(selected);
    root.classList.toggle("cgi-no-graph", Boolean(state.svg) && !stage.sheet.querySelector(".node, .broken"));
    memory.tab = tabFor(previous, moved);
    if (moved) memory.picked = false;
    matches.textContent = state.spotlight.matches ?? "";
    trail.replaceChildren(...(state.trail ?? []).map(({ id, title }) => button(title, "Go back here", () => send({ do: "page", id }))));
    notice.className = `cgi-notice${state.problem ? " cgi-error" : state.busy ? " cgi-busy" : ""}`;
    notice.replaceChildren(state.problem || state.busy || "", state.busy ? button("Cancel", "", () => send({ do: "cancel" })) : "");
    paintSide();
    if (state.svg && !state.busy) root.dataset.painted = Number(root.dataset.painted ?? 0) + 1;
  }

  return { paint, destroy: () => stage.watcher.disconnect() };
}
