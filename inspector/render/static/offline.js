// Answers the requests of viewer.js, which is placed before this file, from the data in an exported page.
// There is no Graphviz here, so a fold opens as a picture of its own, with a trail that leads back.

async function unpack(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

class OfflineExplorer {
  constructor(data) {
    this.data = data;
    const text = (index) => data.strings[index];
    this.nodes = data.nodes.map(([page, line, number, [title, kind, symbol], names, guesses, result, rows, more, producers, consumers]) => ({
      page, line, number, rows, more, producers, consumers,
      title: text(title), kind: text(kind), symbol: text(symbol), names: names.map(text), guesses: guesses.map(text), result: result.map(text),
    }));
    this.reset();
  }

  reset() {
    Object.assign(this, { page: this.data.root, closed: [], selected: "", last: undefined, query: null, matches: [], isGuessed: false, at: null });
  }

  // Returns the view state as text for the URL. The setter falls back to the first picture for an unknown page.
  get place() {
    return { page: this.page === this.data.root ? "" : this.page, closed: this.closed.join(" "), selected: this.selected };
  }

  set place({ page, closed, selected }) {
    const { pages, folds, root } = this.data;
    this.page = Object.hasOwn(pages, page) ? page : root;
    this.closed = closed.split(" ").filter((id) => Object.hasOwn(folds, id));
    this.selected = Object.hasOwn(folds, selected) || this.nodes[/^n(\d+)$/.exec(selected)?.[1]] ? selected : "";
  }

  goTo(page) {
    if (page !== this.page) Object.assign(this, { page, closed: [] });
  }

  picture() {
    return withFramesClosed(this.data.pages[this.page].svg, this.closed);
  }

  handle(request) {
    const { id, by = 1 } = request;
    const actions = {
      select: () => this.select(id),
      open: () => this.open(id, request.shown),
      step: () => this.step(id, by),
      close: () => this.close(id),
      page: () => Object.assign(this, { page: id, closed: [], selected: "" }),
      reset: () => this.reset(),
      light: () => this.search(id, by),
      search: () => this.search(`?${request.text}`, by),
      find: () => this.find(`?${request.text}`),
      next: () => this.nodes.length && this.select(`n${(this.current(by) + by + this.nodes.length) % this.nodes.length}`),
    };
    actions[request.do]?.();
    this.last = this.node() ?? (this.selected || request.do === "page" ? undefined : this.last);
  }

  // Returns the node that `n` and `p` continue from: the last selected one, or the start of the fold or picture.
  current(by) {
    const fold = this.data.folds[this.selected];
    const start = fold && !fold.repetitions?.includes(this.page) ? fold : this.data.pages[this.page];
    return this.node() ?? this.last ?? start.first - Math.max(by, 0);
  }

  node() {
    return this.selected.startsWith("n") ? Number(this.selected.slice(1)) : undefined;
  }

  select(id) {
    this.selected = id;
    if (this.node() === undefined) return;
    this.goTo(this.nodes[this.node()].page);
    if (!this.picture().includes(`data-id="${id}"`)) this.closed = [];
  }

  open(id, shown) {
    if (this.closed.includes(id)) this.closed = this.closed.filter((other) => other !== id);
    else this.goTo(shown === undefined ? id : this.data.folds[id].repetitions[shown]);
    this.selected = id;
  }

  step(id, by) {
    const { repetitions } = this.data.folds[id];
    this.open(id, (repetitions.indexOf(this.page) + by + repetitions.length) % repetitions.length);
  }

  close(id) {
    // Only a repeat's first picture leads to its other repetitions, so go back to that.
    if (this.data.pages[this.page].repeat === id) this.goTo(this.data.pages[this.page].parent);
    if (id === this.page) this.goTo(this.data.pages[id].parent);
    else this.closed.push(id);
    this.selected = id;
  }

  search(query, by) {
    const goesOn = query === "changes" || (query === this.query && this.at !== null);
    this.find(query);
    const [count, position] = [this.matches.length, goesOn ? this.matches.indexOf(this.node()) : -1];
    if (!count) return;
    this.at = ((position < 0 ? (this.at ?? -Math.max(by, 0)) : position) + by + count) % count;
    this.select(`n${this.matches[this.at]}`);
  }

  find(query) {
    if (query === this.query) return;
    const [matches, isGuessed] = query.startsWith("?") ? this.typed(query.slice(1)) : [this.data.lights[query] ?? [], false];
    Object.assign(this, { query, matches, isGuessed, at: null });
  }

  // Mirrors `find` in render/search.py.
  typed(words) {
    const text = words.trim().toLowerCase().replace("optimiser", "optimizer");
    let [found, guessed] = text ? this.phrase(text) : [[], []];
    const terms = text.match(/\b(?:layers?|block|line|node)\s+\d+\b|\S+/g) ?? [];
    if (!found.length && terms.length > 1) {
      const results = terms.map((word) => this.phrase(word));
      const sets = results.map(([nodes]) => new Set(nodes));
      [found, guessed] = [results[0][0].filter((node) => sets.every((set) => set.has(node))), results.flatMap(([, nodes]) => nodes)];
    }
    const doubtful = new Set(guessed);
    return [found.sort((a, b) => a - b), found.some((node) => doubtful.has(node))];
  }

  // Mirrors `_find_phrase` in render/search.py.
  phrase(text) {
    const where = (test) => this.nodes.flatMap((node, index) => (test(node) ? [index] : []));
    const [line, number, layer] = [/^line\s*(\d+)$/, /^(?:node\s*|#)?(\d+)$/, /^(?:layers?|block)\s*(\d+)$/].map((pattern) => pattern.exec(text)?.[1]);
    if (line || number) return [where((node) => (line ? node.line : node.number) === Number(line ?? number)), []];
    if (layer) {
      const module = new RegExp(`\\b${text}\\b`);
      const named = text.includes(" ") ? [] : where((node) => node.names.some((name) => module.test(name)));
      if (named.length) return [named, []];
      text = `layer ${layer}`;
    }
    text = text.replace(/\.(\d+)(?=\.|$)/g, "[$1]");
    let found = where((node) => node.names.includes(text));
    if (!found.length && !layer) found = where((node) => node.names.some((name) => name.includes(text)));
    const known = new Set(found);
    const guessed = where((node) => node.guesses.includes(text)).filter((node) => !known.has(node));
    if (!found.length && !guessed.length && !layer) found = where((node) => node.symbol.includes(text.replaceAll(" ", "")));
    return [[...found, ...guessed], guessed];
  }

  // Returns the pages from the first picture down to `page`.
  path(page) {
    return page ? [...this.path(this.data.pages[page].parent), page] : [];
  }

  details() {
    const pairs = (cells) => cells.flatMap((cell, index) => (index % 2 ? [] : [[cell, cells[index + 1]].map((id) => this.data.strings[id])]));
    const node = this.nodes[this.node()];
    if (node) return { ...node, rows: pairs(node.rows), more: pairs(node.more) };
    const id = this.selected || this.data.pages[this.page].repeat;
    const fold = this.data.folds[id];
    if (!fold) return null;
    const shown = fold.repetitions?.indexOf(this.page) ?? -1;
    const open = !this.closed.includes(id) && (shown >= 0 || id === this.page || !this.data.pages[id]);
    return { ...fold, fold: { open, shown, times: shown < 0 ? 0 : fold.repetitions.length } };
  }

  state() {
    const { pages, tables, findings } = this.data;
    const position = this.matches.indexOf(this.node());
    // A node on a deeper page is shown by the fold that leads there, and one of another repetition by its frame.
    const leadingTo = (page) => (pages[page].parent === this.page ? [pages[page].repeat ?? page] : []);
    const boxes = (numbers = []) => [...new Set(numbers.flatMap((n) => (this.nodes[n].page === this.page ? [`n${n}`] : this.path(this.nodes[n].page).flatMap(leadingTo))))];
    const { producers, consumers } = this.nodes[this.node()] ?? {};
    const count = this.matches.length.toLocaleString("en");
    const matches = [null, "?"].includes(this.query) ? "" : position < 0 ? `${count} found` : `${position + 1} of ${count}`;
    const selected = this.selected || (pages[this.page].repeat ?? "");
    const trail = this.page === this.data.root ? [] : this.path(this.page).map((id) => ({ id, title: pages[id].title }));
    const spotlight = { selected, details: this.details(), lit: boxes(this.matches), producers: boxes(producers), consumers: boxes(consumers), query: this.query, matches };
    const listed = this.matches.slice(0, this.data.most_results).map((n) => [n, ...this.nodes[n].result]);
    spotlight.results = { listed, total: this.matches.length, is_guessed: this.isGuessed };
    return { svg: this.picture(), page: this.page, spotlight, tables, findings, trail };
  }
}

// Shows an exported graph in `root`. `prefix` keeps this viewer's URL keys apart from another viewer's.
function showOffline(root, data, prefix = "") {
  const explorer = new OfflineExplorer(data);
  const send = (request) => {
    const before = explorer.place;
    explorer.handle(request);
    const now = explorer.place;
    const named = Object.entries(now).map(([key, value]) => [prefix + key, value]);
    writeAddress(Object.fromEntries(named), now.page !== before.page || now.closed !== before.closed);
    viewer.paint(explorer.state());
  };
  const viewer = createViewer(root, send);
  const follow = () => {
    explorer.place = Object.fromEntries(Object.keys(explorer.place).map((key) => [key, readAddress(prefix + key)]));
    viewer.paint(explorer.state());
  };
  addEventListener("popstate", follow);
  follow();
  return { select: (node) => send({ do: "select", id: `n${node}` }), destroy: () => (removeEventListener("popstate", follow), viewer.destroy()) };
}
