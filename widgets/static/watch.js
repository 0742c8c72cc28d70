// Connects overview.js, which is placed before this file with connection.js, to the notebook.
export default {
  render({ model, el }) {
    const overview = createOverview(el.appendChild(element("div")), (chosen, node) => model.send({ chosen, node }));
    const paint = () => overview.paint(model.get("data"));
    model.on("change:data", paint);
    paint();
    return connect(model, el);
  },
};
