// Closes frames in a picture that is already laid out, since the exported page has no Graphviz.
// A frame becomes one box, and what is below it moves up unless something stands beside it.

const CLOSED_HEIGHT = 24;
const ROUNDING = 0.3;
const POINT = /(-?[\d.]+),(-?[\d.]+)/g;

function areaOf(group) {
  const [x, y, width, height] = ["x", "y", "width", "height"].map((name) => Number(group.querySelector("rect:last-of-type").getAttribute(name)));
  return { x, y, width, height, right: x + width, bottom: y + height };
}

function withFramesClosed(svg, ids) {
  if (!ids.length) return svg;
  const picture = element("div", { innerHTML: svg }).firstElementChild;
  ids.forEach((id) => picture.querySelectorAll(`.cluster[data-id="${CSS.escape(id)}"]`).forEach((frame) => closeFrame(picture, frame)));
  return picture.outerHTML;
}

function closeFrame(picture, frame) {
  const area = areaOf(frame);
  const holds = (x, y) => x >= area.x - ROUNDING && x <= area.right + ROUNDING && y >= area.y - ROUNDING && y <= area.bottom + ROUNDING;
  const isInside = ({ x, y, right, bottom }) => holds(x, y) && holds(right - 1, bottom - 1);
  const title = picture.querySelector(`[data-close="${frame.dataset.id}"] text`).textContent.replace("▾", "▸").replace(/ · showing .*/, "");
  const groups = () => [...picture.querySelectorAll(".node, .mark, .cluster, .heading, .stepper, .broken")];
  const inside = groups().filter((group) => isInside(areaOf(group)));
  const severity = ["error", "warning"].find((name) => inside.some((group) => group.classList.contains(name))) ?? "";
  inside.forEach((group) => group.remove());

  // A tall picture is split into columns, and only the frame's own column moves.
  const gutters = picture.dataset.gutters.split(" ").filter(Boolean).map(Number);
  const [left, right] = [Math.max(...gutters.filter((x) => x < area.x)) + 1, Math.min(...gutters.filter((x) => x > area.right)) + 1];
  const inColumn = (x) => x > left && x <= right;
  const isBeside = ({ x, y, bottom }) => inColumn(x) && y < area.bottom && bottom > area.y;
  const gain = [...picture.querySelectorAll(".node")].some((node) => isBeside(areaOf(node))) ? 0 : area.height - CLOSED_HEIGHT;
  const moved = (x, y) => (inColumn(x) && y > area.y ? Math.max(y - gain, area.y) : y);

  for (const group of groups()) {
    const { x, y, bottom, right: end } = areaOf(group);
    const [top, isWhole] = [moved(x, y), inColumn(end)];
    if (group.matches(".cluster") && isWhole) [...group.children].forEach((rect) => rect.setAttribute("height", moved(x, bottom) - top));
    for (const part of group.querySelectorAll("[y]")) part.setAttribute("y", Number(part.getAttribute("y")) + top - y);
  }
  for (const edge of picture.querySelectorAll(".edge")) {
    const [path, head] = edge.children;
    const points = [...path.getAttribute("d").matchAll(POINT)].map(([, x, y]) => [Number(x), Number(y)]);
    const [[tipX, tipY], startsInside] = [points.at(-1), holds(...points[0])];
    const endsInside = holds(tipX, tipY);
    if (startsInside && endsInside) edge.remove();
    const place = (x, y) => (holds(x, y) ? (endsInside ? area.y : area.bottom - gain) : moved(x, y));
    path.setAttribute("d", path.getAttribute("d").replace(POINT, (_, x, y) => `${x},${place(Number(x), Number(y))}`));
    head.setAttribute("points", head.getAttribute("points").replace(POINT, (_, x, y) => `${x},${Number(y) + place(tipX, tipY) - tipY}`));
  }

  const shape = `x="${area.x}" y="${area.y}" width="${area.width}" height="${area.height - gain}" rx="5"`;
  const parts = `<rect class="backing" ${shape}/><rect class="face" ${shape}/><text x="${area.x + 8}" y="${area.y + 16}" style="font-size: 11px"/>`;
  picture.insertAdjacentHTML("beforeend", `<g class="node fold named ${severity}" data-id="${frame.dataset.id}">${parts}</g>`);
  picture.lastElementChild.lastElementChild.textContent = title;
  if (!Number.isFinite(left) && !Number.isFinite(right)) {
    picture.viewBox.baseVal.height -= gain;
    picture.setAttribute("height", Math.round(picture.viewBox.baseVal.height));
  }
}
