// The exported page keeps its view state in the URL's fragment, so that Back and bookmarks work.

// In a notebook's iframe the page has no URL of its own, so the state is kept here.
const framed = location.protocol === "about:" ? { hash: "" } : null;

function readAddress(key) {
  return new URLSearchParams((framed ?? location).hash.slice(1)).get(key) ?? "";
}

function writeAddress(values, isNewPlace) {
  const kept = new URLSearchParams((framed ?? location).hash.slice(1));
  Object.entries(values).forEach(([key, value]) => (value ? kept.set(key, value) : kept.delete(key)));
  if (framed) framed.hash = `#${kept}`;
  else if (String(kept) !== location.hash.slice(1)) history[isNewPlace ? "pushState" : "replaceState"](null, "", `#${kept}`);
}
