// The Memory tab's plot: the bytes that are alive at each node.

// A pool far above the peak would flatten the plot.
const MOST_HEADROOM = 4;

function memoryPlot({ bars, nodes, peak, pool }, selected, choose) {
  const [, peakBytes, , peakText] = bars.find(([node]) => node === peak);
  const showsPool = pool && pool[0] < MOST_HEADROOM * peakBytes;
  const height = (bytes) => `${(100 * bytes) / Math.max(peakBytes, showsPool ? pool[0] : 0)}%`;
  const at = selected.startsWith("n") ? Math.ceil(((Number(selected.slice(1)) + 1) * bars.length) / nodes) - 1 : -1;
  const columns = bars.map(([node, bytes, phase, text], index) =>
    element(
      "div",
      { className: `${index === at ? "cgi-chosen" : ""} ${node === peak ? "cgi-peak" : ""}`, title: `node ${node}: ${text}`, onclick: () => choose(node) },
      element("span", { className: phase ?? "", style: `height: ${height(bytes)}` }),
    ),
  );
  const phases = [...new Set(bars.map(([, , phase]) => phase).filter(Boolean))];
  const key = [element("span", { className: "peak" }, `peak ${peakText}`), ...phases.map((phase) => element("span", { className: phase }, phase))];
  const poolLine = showsPool && element("p", { style: `bottom: ${height(pool[0])}` }, `pool ${pool[1]}`);
  return [element("div", { className: "cgi-plot" }, columns, poolLine), element("div", { className: "cgi-key" }, key)];
}
