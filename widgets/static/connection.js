// The browser's side of widget.py: one for each model, however many views it has.
// It sends requests, polls while the kernel has work to do, and fetches what is too large for one message.

const PARTS = ["overview", "heading", "controls", "result", "svg", "spotlight", "tables", "findings", "values", "probing", "notice"];
const [FIRST_PAUSE_MS, LONGEST_PAUSE_MS, PATIENCE_MS] = [8, 250, 400];

class Connection {
  constructor(model) {
    Object.assign(this, { model, parts: {}, views: new Set(), unanswered: new Map(), turn: 0, isPolling: false, isGone: false });
    // `click` is the pending button press: its label, whether it is waiting or running, and whether it is slow.
    this.click = null;
    model.on("msg:custom", (message, buffers) => this.receive(message, buffers));
    // The widget manager sends this event when the kernel has restarted.
    model.on("comm_live_update", () => this.setGone(true));
    for (const name of PARTS) {
      model.on(`change:${name}`, () => this.read(name));
      this.read(name);
    }
  }

  setGone(isGone) {
    if (isGone !== this.isGone) this.repaint();
    this.isGone = isGone;
  }

  receive(message, buffers) {
    this.setGone(false);
    if (message.wake && !this.isPolling) this.send({ do: "poll" });
    this.unanswered.get(message.ticket)?.({ ...message, buffers });
    this.unanswered.delete(message.ticket);
  }

  ask(request) {
    const ticket = Math.random().toString(36).slice(2);
    return new Promise((resolve) => {
      this.unanswered.set(ticket, resolve);
      this.model.send({ ...request, ticket });
    });
  }

  // Sends a request and polls until the kernel is idle. A later request takes over the polling.
  async send(request) {
    const turn = ++this.turn;
    this.isPolling = true;
    for (let pause = FIRST_PAUSE_MS; turn === this.turn; pause = Math.min(1.3 * pause, LONGEST_PAUSE_MS)) {
      const { has_work, click, deliveries } = await this.ask(request);
      deliveries.forEach((delivery) => this.deliver(delivery));
      if (turn !== this.turn) return;
      if (this.click && this.click.stage !== click) this.setClick(click && Object.assign(this.click, { stage: click }));
      if (!has_work) return void (this.isPolling = false);
      await new Promise((resolve) => setTimeout(resolve, pause));
      request = { do: "poll" };
    }
  }

  press({ label, interrupts, queues }, more) {
    if (this.click && !interrupts && (!queues || this.click.isSlow)) return;
    if (!interrupts) {
      const click = (this.click = { label, stage: "waiting", isSlow: false });
      setTimeout(() => this.click === click && this.setClick(Object.assign(click, { isSlow: true })), PATIENCE_MS);
    }
    this.send({ do: "press", label, ...more });
  }

  setClick(click) {
    this.click = click || null;
    this.repaint();
  }

  // Fetches a large part in pieces. Returns null if the kernel has replaced it meanwhile.
  async fetch({ large, bytes }) {
    const pieces = [];
    for (let at = 0; at < bytes; at += pieces.at(-1).byteLength) {
      const [piece] = (await this.ask({ do: "piece", large, at })).buffers ?? [];
      if (!piece?.byteLength) return null;
      pieces.push(piece);
    }
    return new Blob(pieces);
  }

  async read(name) {
    let part = this.model.get(name);
    if (part?.large) {
      const whole = await (await this.fetch(part))?.text();
      if (!whole || this.model.get(name)?.large !== part.large) return;
      part = JSON.parse(whole);
    }
    this.parts = { ...this.parts, [name]: part };
    this.repaint();
  }

  async deliver({ name, ...large }) {
    const blob = await this.fetch(large);
    if (!blob) return;
    // A browser may refuse, so the panel shows the text as well.
    if (!name) return void navigator.clipboard?.writeText(await blob.text()).catch(() => {});
    const link = element("a", { download: name, href: URL.createObjectURL(blob) });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 10000);
  }

  // Parts that change together are painted together.
  repaint() {
    this.painting ??= Promise.resolve().then(() => {
      this.painting = null;
      this.views.forEach((paint) => paint());
    });
  }

  // Adds a view, and returns a function that removes it.
  attach(paint) {
    this.views.add(paint);
    paint();
    this.send({ do: "poll" });
    return () => {
      this.views.delete(paint);
      // A moved cell gets a new view at once, so wait before reporting the panel as hidden.
      setTimeout(() => this.views.size || this.isClosed || this.isGone || this.send({ do: "hidden" }), PATIENCE_MS);
    };
  }
}
