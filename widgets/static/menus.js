// Opens and closes the panel's menus and its fold of caveats, with no word to the kernel. Returns what undoes that.

function watchMenus(el) {
  const panel = () => el.closest(".cgi-panel");
  const own = (selector) => [...(panel()?.querySelectorAll(selector) ?? [])];

  function onClick({ target }) {
    // The tick box leaves its menu open.
    const stays = target.closest?.(".cgi-items .widget-checkbox");
    for (const opener of own(".cgi-opener")) {
      const isOpen = opener.ariaExpanded === "true";
      opener.ariaExpanded = String(opener === target ? !isOpen : isOpen && Boolean(stays));
    }
    own(".cgi-caveats[open]").forEach((each) => (each.open = each.contains(target)));
  }

  const onKey = ({ key }) => key === "Escape" && onClick({ target: document });
  document.addEventListener("click", onClick, true);
  document.addEventListener("keydown", onKey, true);
  return () => {
    document.removeEventListener("click", onClick, true);
    document.removeEventListener("keydown", onKey, true);
  };
}
