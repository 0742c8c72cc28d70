// A finding's card, and the "not checked" list. A graph's viewer and a watch's overview share them.

// Makes a finding's card. `onChoice` is left out for a finding with no node or graph to show.
function findingCard({ severity, rule, message, help, code, is_stale, fix }, onChoice, onFix) {
  const line = ([role, where, text]) => element("div", { className: "cgi-code" }, element("span", {}, `${role === "at" ? "" : `${role} at `}${where}`), text && element("samp", {}, text));
  const card = element(
    "div",
    { className: `cgi-finding cgi-${is_stale ? "stale" : severity}` },
    element("div", {}, element("span", { className: "cgi-rule" }, rule), element("span", { className: "cgi-kind" }, ` ${severity}${is_stale ? ", stale" : ""}`)),
    element("div", {}, withCode(message)),
    code.map(line),
    element("div", { className: "cgi-advice" }, withCode(help)),
    fix && onFix && button("Fix", "Edit the executable to match, with no capture", (event) => (event.stopPropagation(), onFix(fix))),
  );
  if (onChoice) {
    // Selecting the card's text does not count as a click.
    Object.assign(card, { tabIndex: 0, title: "Show it in the graph", onclick: () => (getSelection().isCollapsed || !card.contains(getSelection().anchorNode)) && onChoice() });
    card.onkeydown = (event) => event.key === "Enter" && event.target === card && onChoice();
  }
  return card;
}

function notChecked(caveats) {
  const summary = element("summary", { className: "cgi-badge cgi-plain" }, `not checked (${caveats.length})`);
  return caveats.length > 0 && element("details", { className: "cgi-caveats" }, summary, element("ul", {}, caveats.map((caveat) => element("li", {}, withCode(caveat)))));
}

// Makes the title line above an exported graph. A diff has no verdict.
function titleLine(title, { caveats, findings, tables }) {
  const badge = !tables.changes && element("span", { className: `cgi-badge cgi-${findings.tone}` }, findings.verdict);
  return element("div", { className: "cgi-title" }, title, notChecked(caveats), badge);
}
