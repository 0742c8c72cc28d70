// A watch's timeline: a lane of events for each graph or family, and a line through each fault's three events.

const [LANE_HEIGHT, MARK_WIDTH, TIMELINE_END, FEW_MARKS, DRAWN_WIDTH] = [30, 14, 70, 20, 4000];
const SQUARE_MARKS = ["replay", "kernels", "copies", "waits"];
const FAULT_STEPS = ["write", "overwrite", "read"];

// `open` is called with a graph's index, and `colour` returns a graph's colour.
function createTimeline({ lanes, marks, faults, from_start: fromStart }, open, colour) {
  const gap = marks.length > FEW_MARKS ? 10 : 26;
  let end = gap;
  const places = marks.map(({ lane, count, words }) => {
    const label = words ?? (count > 1 ? `×${count.toLocaleString("en")}` : "");
    const width = label ? 8 + 6.5 * label.length : MARK_WIDTH;
    end += width + gap;
    return { label, width, x: end - gap - width / 2, y: (lane + 0.6) * LANE_HEIGHT };
  });

  function mark({ kind, graph, about }, index) {
    const { label, width, x, y } = places[index];
    const box = { x: x - width / 2, y: y - 7, width, height: 14, rx: SQUARE_MARKS.includes(kind) ? 3 : 7 };
    const words = { reset: "×", read: "!" }[kind] ?? label;
    const made = shape("g", { class: `cgi-event cgi-${kind}` }, shape("title", {}, about), shape("rect", box), shape("text", { x, y: y + 3.5 }, words));
    if (graph !== null) {
      made.style.color = kind === "read" ? "" : colour(graph);
      made.onclick = () => open(graph);
    }
    return made;
  }

  const labelled = new Set();
  function course({ about, marks: steps }) {
    const points = steps.map((index) => places[index]);
    const names = steps.map((index, at) => !labelled.has(index) && labelled.add(index) && shape("text", { x: points[at].x + (at ? 5 : -5), y: points[at].y - 10, "text-anchor": at ? "start" : "end" }, FAULT_STEPS[at]));
    return shape("g", { class: "cgi-course" }, shape("title", {}, about), shape("polyline", { points: points.map(({ x, y }) => `${x},${y}`).join(" ") }), ...names);
  }

  const rules = lanes.map((_, lane) => shape("line", { x1: 0, x2: "100%", y1: (lane + 0.6) * LANE_HEIGHT, y2: (lane + 0.6) * LANE_HEIGHT }));
  const sheet = shape("svg", { width: end + TIMELINE_END, height: lanes.length * LANE_HEIGHT }, ...rules, ...faults.map(course));
  const name = ({ name, graph, tone }) => {
    const words = `${tone === "plain" ? "" : "⚠ "}${name}`;
    return graph === null ? element("span", {}, words) : element("a", { title: name, className: `cgi-${tone}`, onclick: () => open(graph) }, words);
  };
  const track = element("div", { className: "cgi-track" }, sheet);
  // A server's start-up leaves thousands of marks, so each is drawn only when it comes near the view.
  const undrawn = new Set(marks.keys());
  function drawNearView() {
    const near = [...undrawn].filter((index) => Math.abs(places[index].x - track.scrollLeft) < DRAWN_WIDTH);
    sheet.append(...near.map((index) => (undrawn.delete(index), mark(marks[index], index))));
  }
  track.onscroll = drawNearView;
  drawNearView();
  // The timeline opens at the last fault, or else at the latest events.
  if (!fromStart) requestAnimationFrame(() => (track.scrollLeft = (faults.length ? places[faults.at(-1).marks[2]].x : end) + TIMELINE_END - track.clientWidth));
  return element("div", { className: "cgi-timeline" }, element("div", { className: "cgi-lanes" }, lanes.map(name)), track);
}
