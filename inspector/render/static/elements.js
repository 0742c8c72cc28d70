// Makes an element. Strings become text nodes, so users' text is never parsed as HTML.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat(2).filter(Boolean));
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...children.flat().filter(Boolean));
  return made;
}

function button(label, title, onclick, className = "") {
  return element("button", { type: "button", title, onclick, className }, label);
}

function withCode(sentence) {
  return sentence.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));
}

// Wraps `paint` to wait for the pointer's release, since a button that is replaced while pressed gets no click.
function whenReleased(root, paint) {
  let [isPressed, isDue] = [false, false];
  const wrapped = () => ((isDue = isPressed) ? undefined : paint());
  root.addEventListener("pointerdown", () => {
    isPressed = true;
    const released = new AbortController();
    const release = () => ((isPressed = false), released.abort(), setTimeout(() => isDue && wrapped()));
    ["pointerup", "pointercancel"].forEach((name) => addEventListener(name, release, { capture: true, signal: released.signal }));
    root.addEventListener("pointerleave", release, { signal: released.signal });
  });
  return wrapped;
}
