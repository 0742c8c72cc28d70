// Strings become text nodes, so users' text stays text.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat(2).filter(Boolean));
  return made;
}

function button(label, title, onclick, className = "") {
  return element("button", { type: "button", title, onclick, className }, label);
}

function withCode(sentence) {
  return sentence.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));
}
