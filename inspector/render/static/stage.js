// The picture: panning, zooming and clicking.

const MIN_ZOOM = 0.02;
const MAX_ZOOM = 4;
const READABLE_ZOOM = 0.62;
const SMALLEST_LEGIBLE_ZOOM = 0.55;
const DRAG_PIXELS = 4;

class Stage {
  constructor(onPick) {
    this.sheet = element("div", { className: "cgi-sheet" });
    this.root = element("div", { className: "cgi-stage", tabIndex: 0 }, this.sheet);
    this.root.dataset.lmSuppressShortcuts = "true";
    Object.assign(this, { x: 0, y: 0, zoom: 1, width: 1, height: 1, placed: false });
    this.root.onpointerdown = (event) => this.press(event, onPick);
    this.root.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    this.root.onpointerleave = this.root.onkeyup = () => (this.stepper = null);
    this.watcher = new ResizeObserver(() => (this.placed && this.across === this.root.clientWidth) || this.home());
    this.watcher.observe(this.root);
  }

  find(id) {
    return id ? this.sheet.querySelector(`[data-id="${CSS.escape(id)}"]`) : null;
  }

  // Replaces the picture, keeping the anchor at the same place on screen.
  show(svg, anchorId) {
    // A stepper that was just clicked stays under the pointer, for the next click.
    const stepper = () => this.stepper && this.sheet.querySelector(this.stepper)?.getBoundingClientRect();
    const [before, clicked] = [this.find(anchorId)?.getBoundingClientRect(), stepper()];
    this.sheet.innerHTML = svg;
    const picture = this.sheet.firstElementChild;
    this.width = picture?.width.baseVal.value ?? 1;
    this.height = picture?.height.baseVal.value ?? 1;
    const moved = stepper();
    if (clicked && moved) return this.move(this.x + clicked.left - moved.left, this.y + clicked.top - moved.top, this.zoom);
    const after = this.find(anchorId)?.getBoundingClientRect();
    if (!before || !after || this.height * this.zoom < this.root.clientHeight) return this.home();
    const shift = (after.left + after.right - before.left - before.right) / 2;
    this.move(this.x - shift, this.y + before.top - after.top, this.zoom);
  }

  move(x, y, zoom) {
    // Some of the picture always stays in sight.
    const keep = 60;
    this.zoom = zoom;
    this.x = Math.min(Math.max(x, keep - this.width * zoom), this.root.clientWidth - keep);
    this.y = Math.min(Math.max(y, keep - this.height * zoom), this.root.clientHeight - keep);
    this.sheet.style.transform = `translate(${this.x}px, ${this.y}px) scale(${zoom})`;
  }

  fit(smallest = MIN_ZOOM) {
    const { clientWidth: across, clientHeight: down } = this.root;
    Object.assign(this, { across, placed: across > 0 && this.sheet.firstElementChild !== null });
    const narrowest = Math.min(smallest, Math.max(across / this.width, SMALLEST_LEGIBLE_ZOOM));
    const whole = Math.min(across / this.width, down / this.height, 1.1);
    // If the picture cannot be seen whole, show it at a readable size instead.
    const zoom = whole >= narrowest ? whole : Math.max(narrowest, Math.min(across / this.width, 1));
    this.move((across - this.width * zoom) / 2, Math.max((down - this.height * zoom) / 2, 0), zoom);
  }

  home() {
    this.fit(READABLE_ZOOM);
  }

  zoomBy(factor, x = this.root.clientWidth / 2, y = this.root.clientHeight / 2) {
    const zoom = Math.min(Math.max(this.zoom * factor, MIN_ZOOM), MAX_ZOOM);
    this.move(x - ((x - this.x) * zoom) / this.zoom, y - ((y - this.y) * zoom) / this.zoom, zoom);
  }

  bringIntoView(id) {
    const box = this.find(id)?.getBoundingClientRect();
    const view = this.root.getBoundingClientRect();
    if (!box || this.stepper) return;
    // For an item that is larger than the stage, showing its top is enough.
    const showsAcross = box.width > view.width ? box.right > view.left && box.left < view.right : box.left >= view.left && box.right <= view.right;
    if (showsAcross && box.top >= view.top && Math.min(box.bottom, box.top + 80) <= view.bottom) return;
    const x = this.x + (view.left + view.right - box.left - box.right) / 2;
    this.move(x, this.y + view.top + view.height / 3 - box.top, this.zoom);
  }

  wheel(event) {
    const view = this.root.getBoundingClientRect();
    if (event.ctrlKey || event.metaKey) {
      this.zoomBy(Math.exp(-Math.max(-50, Math.min(50, event.deltaY)) / 200), event.clientX - view.left, event.clientY - view.top);
    } else if (this.root.matches(":focus-within")) {
      this.move(this.x - event.deltaX, this.y - event.deltaY, this.zoom);
    } else {
      // Until the picture is clicked, the wheel belongs to the notebook.
      return;
    }
    event.preventDefault();
  }

  press(down, onPick) {
    if (down.button !== 0) return;
    // Find the target now, because after pointer capture the events no longer name the node.
    const target = down.target.closest("[data-id], [data-close], [data-select], [data-step]");
    const start = { x: this.x, y: this.y };
    let dragged = false;
    this.root.setPointerCapture(down.pointerId);
    this.root.onpointermove = (event) => {
      const [dx, dy] = [event.clientX - down.clientX, event.clientY - down.clientY];
      dragged ||= Math.hypot(dx, dy) > DRAG_PIXELS;
      if (dragged) this.move(start.x + dx, start.y + dy, this.zoom);
    };
    this.root.onpointerup = this.root.onpointercancel = (event) => {
      this.root.onpointermove = this.root.onpointerup = this.root.onpointercancel = null;
      this.root.focus({ preventScroll: true });
      this.stepper = target?.dataset.step && `[data-step="${target.dataset.step}"]`;
      if (!dragged && event.type === "pointerup") onPick(target);
    };
  }
}

// Applies the debugger's marks: what has run, and each box's heat, with a time or distance in place of its note.
function applyMarks(stage, marks = {}) {
  for (const box of stage.sheet.querySelectorAll(".node")) {
    const { classes = [], heat = 0, note: text } = marks[box.dataset.id] ?? {};
    ["done", "next", "critical", "timed", "equal", "apart"].forEach((name) => box.classList.toggle(name, classes.includes(name)));
    box.style.setProperty("--cgi-heat", heat);
    const note = box.querySelector(".note");
    if (note && (text || note.dataset.own)) {
      note.dataset.own ??= note.textContent;
      note.textContent = text ?? note.dataset.own;
    }
  }
}
