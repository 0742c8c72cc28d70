// The picture, search, side panel and findings. It paints the state that it is given and reports clicks as requests,
// so the same code serves the notebook (widget.js) and the exported page (offline.js).

const [SHORTEST_BODY, TALLEST_BODY, USUAL_WIDTH] = [420, 700, 760];

function pickRequest(target) {
  if (target?.dataset.open) return { do: "open", id: target.dataset.open, shown: Number(target.dataset.shown) };
  if (target?.dataset.close) return { do: "close", id: target.dataset.close };
  return { do: target?.classList.contains("fold") ? "open" : "select", id: target?.dataset.id ?? "" };
}

function searchBox(send) {
  const input = element("input", { type: "search", placeholder: "kernel, variable, line 3, #12", ariaLabel: "Search" });
  input.dataset.lmSuppressShortcuts = "true";
  input.onkeydown = (event) => {
    event.stopPropagation();
    if (event.key === "Enter") send({ do: "search", text: input.value, by: event.shiftKey ? -1 : 1 });
  };
  input.oninput = () => input.value || send({ do: "search", text: "" });
  return input;
}

// Returns `paint(state)`, and `destroy()` for when the element goes away.
function createViewer(root, answer) {
  const send = (request, staysOnTab = false) => {
    memory.staysOnTab = staysOnTab;
    answer(request);
  };
  const stage = new Stage((target) => send(pickRequest(target)));
  const [search, matches, trail] = [searchBox(send), element("span", { className: "cgi-matches" }), element("span", { className: "cgi-trail" })];
  const [notice, tabs, pane, findings] = ["notice", "tabs", "pane", "findings"].map((name) => element("div", { className: `cgi-${name}` }));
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
  root.replaceChildren(findings, body);

  const keys = {
    n: () => send({ do: "next", by: 1 }),
    p: () => send({ do: "next", by: -1 }),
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

  const memory = { tab: "details", moreIsOpen: false, height: SHORTEST_BODY, tabs: {}, staysOnTab: false };
  let state = {};
  // Picking in a table or a plot keeps it in sight; picking anywhere else shows the details.
  const sendFromTab = (request) => send(request, true);

  function paintSide() {
    if (!(memory.tab in state.tables)) memory.tab = "details";
    const choose = (name) => () => ((memory.tab = name), paintSide());
    const tab = (name) => button(name[0].toUpperCase() + name.slice(1), "", choose(name), name === memory.tab ? "cgi-chosen" : "");
    tabs.replaceChildren(...["details", ...Object.keys(state.tables)].map(tab));
    const [table, kept] = [state.tables[memory.tab], (memory.tabs[memory.tab] ??= {})];
    const parts = !table
      ? detailsPane(state, send, memory)
      : table.parts
        ? partsPane(table, state.spotlight, sendFromTab, kept, paintSide)
        : tablePane(table, state.spotlight.query, sendFromTab, kept, paintSide);
    pane.replaceChildren(...parts.filter(Boolean));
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
      memory.height = Math.min(Math.max(height, memory.height), TALLEST_BODY);
      body.style.setProperty("--cgi-height", `${memory.height}px`);
      // On the exported page a fold opens as another picture, in which nothing has a place to keep.
      stage.show(state.svg, state.page === previous.page ? selected : "");
    }
    for (const [name, ids] of Object.entries({ selected: [selected], lit, producer: producers, consumer: consumers })) {
      stage.sheet.querySelectorAll(`.${name}`).forEach((each) => each.classList.remove(name));
      ids.forEach((id) => stage.find(id)?.classList.add(name));
    }
    stage.sheet.classList.toggle("cgi-dimmed", lit.length > 0);
    applyMarks(stage, state.spotlight.marks);
    if (moved || state.svg !== previous.svg) stage.bringIntoView(selected);
    if (moved && selected && !memory.staysOnTab) memory.tab = "details";
    if (state.tables.time && !previous.tables?.time) memory.tab = "time";
    matches.textContent = state.spotlight.matches ?? "";
    trail.replaceChildren(...(state.trail ?? []).map(({ id, title }) => button(title, "Go back here", () => send({ do: "page", id }))));
    notice.className = `cgi-notice${state.problem ? " cgi-error" : state.busy ? " cgi-busy" : ""}`;
    notice.replaceChildren(state.problem || state.busy || "", state.busy ? button("Cancel", "", () => send({ do: "cancel" })) : "");
    if (state.findings !== previous.findings) findings.replaceChildren(...findingList(state.findings, send));
    paintSide();
    root.classList.toggle("cgi-no-graph", Boolean(state.svg) && !stage.sheet.querySelector(".node, .broken"));
    if (state.svg && !state.busy) root.dataset.painted = Number(root.dataset.painted ?? 0) + 1;
  }

  return { paint, destroy: () => stage.watcher.disconnect() };
}
