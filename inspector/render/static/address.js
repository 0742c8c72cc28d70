// The exported page keeps its place after the # of its address, so that Back and bookmarks work.

function readAddress(key) {
  return new URLSearchParams(location.hash.slice(1)).get(key) ?? "";
}

function writeAddress(values, isNewPlace) {
  const kept = new URLSearchParams(location.hash.slice(1));
  Object.entries(values).forEach(([key, value]) => (value ? kept.set(key, value) : kept.delete(key)));
  if (String(kept) !== location.hash.slice(1)) history[isNewPlace ? "pushState" : "replaceState"](null, "", `#${kept}`);
}
