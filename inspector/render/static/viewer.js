// The picture, search, side panel and findings. It paints the state that it is given and reports clicks as requests,
// so the same code serves the notebook (widget.js) and the exported page (offline.js).

const [SHORTEST_BODY, TALLEST_BODY] = [360, 560];

function pickRequest(target) {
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
function createViewer(root, send) {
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

  const memory = { tab: "details", moreIsOpen: false, height: SHORTEST_BODY, buffers: {}, kernels: {}, times: {}, lines: {} };
  let state = {};

  function paintSide() {
    if (!(memory.tab in state.tables)) memory.tab = "details";
    const choose = (name) => () => ((memory.tab = name), paintSide());
    const tab = (name) => button(name[0].toUpperCase() + name.slice(1), "", choose(name), name === memory.tab ? "cgi-chosen" : "");
    tabs.replaceChildren(...["details", ...Object.keys(state.tables)].map(tab));
    const parts =
      memory.tab === "details"
        ? detailsPane(state, send, memory)
        : tablePane(state.tables[memory.tab], state.spotlight.query, send, memory[memory.tab], paintSide);
    pane.replaceChildren(...parts.filter(Boolean));
  }

  function paint(next) {
    const previous = state;
    state = next;
    const { selected, lit = [], query } = state.spotlight;
    const moved = selected !== previous.spotlight?.selected;
    if (state.svg !== previous.svg) {
      // The panel grows with the picture and never shrinks again, so nothing jumps away from under the pointer.
      const height = Number(/height="(\d+)"/.exec(state.svg)?.[1] ?? 0) + 70;
      memory.height = Math.min(Math.max(height, memory.height), TALLEST_BODY);
      body.style.setProperty("--cgi-height", `${memory.height}px`);
      stage.show(state.svg, selected);
    }
    stage.sheet.querySelectorAll(".selected, .lit").forEach((each) => each.classList.remove("selected", "lit"));
    stage.sheet.classList.toggle("cgi-dimmed", lit.length > 0);
    lit.forEach((id) => stage.find(id)?.classList.add("lit"));
    stage.find(selected)?.classList.add("selected");
    applyMarks(stage, state.spotlight.marks);
    if (moved) stage.bringIntoView(selected);
    // Picking a row of a table keeps the table; picking anything else shows its details.
    if (moved && selected && !(state.tables[memory.tab]?.rows.some((row) => row.id === query) && lit.includes(selected))) memory.tab = "details";
    if (state.tables.times && !previous.tables?.times) memory.tab = "times";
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
