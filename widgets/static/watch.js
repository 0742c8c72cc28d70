// Connects overview.js, which is placed before this file with connection.js, to the notebook.
export default {
  render({ model, el }) {
    // The kernel answers a choice with a panel below this one, which may be off screen.
    const opening = new ResizeObserver(() => el.nextElementSibling?.scrollIntoView({ block: "nearest" }));
    const overview = createOverview(el.appendChild(element("div")), (chosen, node) => {
      model.send({ chosen, node });
      opening.observe(el.parentElement);
      setTimeout(() => opening.disconnect(), 3000);
    });
    const paint = () => overview.paint(model.get("data"));
    model.on("change:data", paint);
    paint();
    return connect(model, el);
  },
};
