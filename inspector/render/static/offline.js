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
    this.nodes = data.nodes.map(([page, line, [title, kind, symbol], names, rows, more]) => ({
      page, line, rows, more, title: text(title), kind: text(kind), symbol: text(symbol), names: names.map(text),
    }));
    this.reset();
  }

  reset() {
    Object.assign(this, { page: this.data.root, selected: "", query: null, matches: [] });
  }

  handle(request) {
    const { id, by = 1 } = request;
    const actions = {
      select: () => this.select(id),
      open: () => this.open(id, request.shown),
      close: () => this.close(id),
      page: () => Object.assign(this, { page: id, selected: "" }),
      reset: () => this.reset(),
      light: () => this.search(id, by),
      search: () => this.search(`?${request.text}`, by),
      next: () => this.nodes.length && this.select(`n${((this.node() ?? -Math.max(by, 0)) + by + this.nodes.length) % this.nodes.length}`),
    };
    actions[request.do]?.();
  }

  node() {
    return this.selected.startsWith("n") ? Number(this.selected.slice(1)) : undefined;
  }

  select(id) {
    this.selected = id;
    if (this.node() !== undefined) this.page = this.nodes[this.node()].page;
  }

  open(id, shown) {
    this.page = shown === undefined ? id : this.data.folds[id].repetitions[shown];
    this.selected = id;
  }

  close(id) {
    if (id === this.page) this.page = this.data.pages[id].parent;
    this.selected = id;
  }

  search(query, by) {
    const position = query === this.query ? this.matches.indexOf(this.node()) : -1;
    this.matches = this.data.lights[query] ?? this.find(query.slice(1).trim().toLowerCase());
    this.query = query;
    const count = this.matches.length;
    if (count) this.select(`n${this.matches[position < 0 ? 0 : (position + by + count) % count]}`);
  }

  find(text) {
    const [line, number] = [/^line\s*(\d+)$/, /^(?:node\s*|#)?(\d+)$/].map((pattern) => pattern.exec(text)?.[1]);
    const tests = [(node) => node.names.includes(text), (node) => node.names.some((name) => name.includes(text)), (node) => node.symbol.includes(text)];
    const chosen = line ? [(node) => node.line === Number(line)] : number ? [(_, index) => index === Number(number)] : tests;
    const results = text ? chosen.map((test) => this.nodes.flatMap((node, index) => (test(node, index) ? [index] : []))) : [];
    return results.find((found) => found.length) ?? [];
  }

  // The pages from the first picture down to this one.
  path(page) {
    return page ? [...this.path(this.data.pages[page].parent), page] : [];
  }

  details() {
    const pairs = (cells) => cells.flatMap((cell, index) => (index % 2 ? [] : [[cell, cells[index + 1]].map((each) => this.data.strings[each])]));
    const node = this.nodes[this.node()];
    if (node) return { ...node, rows: pairs(node.rows), more: pairs(node.more) };
    const id = this.selected || this.data.pages[this.page].repeat;
    const fold = this.data.folds[id];
    if (!fold) return null;
    const shown = fold.repetitions?.indexOf(this.page) ?? -1;
    const open = shown >= 0 || id === this.page || !this.data.pages[id];
    return { ...fold, fold: { open, shown, times: shown < 0 ? 0 : fold.repetitions.length, fixed: id !== this.page } };
  }

  state() {
    const { pages, tables, findings } = this.data;
    const position = this.matches.indexOf(this.node());
    // A match on a deeper page lights the fold that leads there.
    const lit = new Set(this.matches.flatMap((number) => (this.nodes[number].page === this.page ? [`n${number}`] : this.path(this.nodes[number].page))));
    const count = this.matches.length.toLocaleString("en");
    const matches = [null, "?"].includes(this.query) ? "" : position < 0 ? `${count} found` : `${position + 1} of ${count}`;
    const selected = this.selected || (pages[this.page].repeat ?? "");
    const trail = this.page === this.data.root ? [] : this.path(this.page).map((id) => ({ id, title: pages[id].title }));
    const spotlight = { selected, details: this.details(), lit: [...lit], query: this.query, matches };
    return { svg: pages[this.page].svg, spotlight, tables, findings, trail };
  }
}

function showOffline(root, data) {
  const explorer = new OfflineExplorer(data);
  const viewer = createViewer(root, (request) => {
    explorer.handle(request);
    viewer.paint(explorer.state());
  });
  viewer.paint(explorer.state());
  return viewer;
}
