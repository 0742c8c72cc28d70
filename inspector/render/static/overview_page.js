// Starts the exported page of a watch. Two graphs are compared side by side, unless the page has their diff.
const { overview, pages } = await unpack(document.getElementById("data").textContent);
const [top, below] = [element("div"), element("div", { className: "cgi-opened" })];
document.getElementById("viewer").replaceChildren(top, below);
document.body.classList.add("cgi-watch-page");
let [viewers, shown] = [[], ""];

function openGraphs() {
  if (shown === readAddress("graphs")) return;
  shown = readAddress("graphs");
  const chosen = (shown.match(/\d+/g) ?? []).map(Number).filter((index) => overview.graphs[index]);
  viewers.forEach((viewer) => viewer.destroy());
  below.replaceChildren();
  list.mark(chosen);
  viewers = (pages[chosen.join(" ")] ? [chosen.join(" ")] : chosen).flatMap((index) => {
    const root = element("div", {}, "This page has pictures of only some graphs. Save the watch as .json to open the others.");
    const title = element("h2", {}, pages[index]?.name ?? overview.graphs[index].name);
    below.append(element("section", {}, pages[index] ? titleLine(title, pages[index]) : title, root));
    return pages[index] ? [showOffline(root, { ...pages[index], findings: { ...pages[index].findings, opens: false } }, `${String(index).replace(" ", "-")}.`)] : [];
  });
}

const list = createOverview(top, (chosen, node) => {
  writeAddress({ graphs: chosen.join(" ") }, true);
  openGraphs();
  if (Number.isInteger(node)) viewers[0]?.select(node);
  below.scrollIntoView({ block: "nearest" });
});
list.paint(overview);
addEventListener("popstate", openGraphs);
openGraphs();
