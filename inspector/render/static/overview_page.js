// Starts the exported page of a watch. Two graphs are compared side by side.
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
  viewers = chosen.flatMap((index) => {
    const root = element("div", {}, "This page has pictures of only some graphs. Save the watch as .json to open the others.");
    below.append(element("section", {}, element("h2", {}, overview.graphs[index].name), root));
    return pages[index] ? [showOffline(root, pages[index], `${index}.`)] : [];
  });
}

const list = createOverview(top, (chosen) => {
  writeAddress({ graphs: chosen.join(" ") }, true);
  openGraphs();
});
list.paint(overview);
addEventListener("popstate", openGraphs);
openGraphs();
