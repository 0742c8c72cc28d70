"""Write one page that works offline. The page has no Graphviz, so each fold's contents are drawn in advance."""

import base64
import gzip
import html
import json
import string
from collections import deque
from collections.abc import Callable
from importlib import resources
from typing import Any

from ..analysis.dataflow import Dataflow
from ..analysis.fold import Fold, Item
from ..analysis.fold_tree import FoldTree
from ..analysis.view import ALL, View
from ..model import wording
from ..model.findings import Report
from ..model.snapshot import Snapshot
from . import details, labels, search, svg, tables, text

Progress = Callable[[int, int], None]
_VIEWER_SCRIPTS = (
    "elements.js",
    "findings.js",
    "stage.js",
    "plot.js",
    "probes.js",
    "editing.js",
    "panes.js",
    "viewer.js",
)
OVERVIEW_SCRIPTS = ("timeline.js", "ranks.js", "usage.js", "overview.js")
OVERVIEW_STYLES = ("overview.css", "ranks.css", "usage.css")
# A page that was not asked for should take at most a second or two, which allows this many nodes.
QUICK_NODES = 3000
_MOST_OUTPUT_BYTES = 4_000_000


def static_file(name: str) -> str:
    return resources.files(__package__).joinpath("static", name).read_text(encoding="utf-8")


def viewer_script(backend: str) -> str:
    """Join the viewer's files and `backend`, which answers its requests, into one module with no build step."""
    return "\n".join([*map(static_file, _VIEWER_SCRIPTS), backend])


def offline_script(*last: str) -> str:
    return viewer_script("\n".join(map(static_file, ("closing.js", "address.js", "offline.js", *last))))


def to_html(snapshot: Snapshot, progress: Progress | None = None) -> str:
    """Return the offline page. `progress` is called with the number of nodes drawn and the total."""
    data = page_data(snapshot, progress)
    notes = "".join(
        f'<p class="cgi-note">{html.escape(wording.printable(note))}</p>' for note in text.leading_notes(snapshot)
    )
    return string.Template(static_file("page.html")).substitute(
        title=html.escape(wording.printable(labels.summary(snapshot))),
        notes=notes,
        style=svg.style() + static_file("viewer.css"),
        first_picture=data["pages"][data["root"]]["svg"],
        data=packed(data),
        script=offline_script("page.js"),
    )


def quick_page(snapshot: Snapshot) -> str:
    """Return the offline page, or an empty string for a large graph."""
    return to_html(snapshot) if len(snapshot.nodes) <= QUICK_NODES else ""


def framed(page: str) -> str:
    """Wrap a page in an iframe for a notebook. Return "" if it is empty or too large for one message."""
    attributes = 'sandbox="allow-scripts" title="Offline page" width="100%" height="640" frameborder="0"'
    frame = f'<iframe {attributes} srcdoc="{html.escape(page)}"></iframe>'
    return frame if page and len(frame.encode()) < _MOST_OUTPUT_BYTES else ""


def packed(data: object) -> str:
    return base64.b64encode(gzip.compress(json.dumps(data, separators=(",", ":")).encode(), 6, mtime=0)).decode()


def page_data(snapshot: Snapshot, progress: Progress | None) -> dict[str, Any]:
    """Return all that static/offline.js needs to show one graph."""
    tree, report, flow = FoldTree(snapshot), snapshot.validate(), Dataflow(snapshot)
    pages, folds, page_of = _pages(tree, report, progress)
    # Long symbols recur in thousands of nodes, so each distinct string is stored once.
    strings: dict[str, int] = {}

    def interned(texts: Any) -> list[int]:
        return [strings.setdefault(string, len(strings)) for string in texts]

    nodes = []
    for number, (node, terms) in enumerate(zip(snapshot.nodes, search.search_terms(tree), strict=True)):
        about = details.node_details(snapshot, number, flow, tree.inferred_phases)
        rows, more = (interned(cell for row in about[part] for cell in row) for part in ("rows", "more"))
        heading = interned((about["title"], about["kind"], terms.symbol))
        words = map(interned, (terms.names, terms.guesses, search.result_row(snapshot, number, terms)))
        place = [page_of[number], node["line"], node.get("number", number)]
        nodes.append([*place, heading, *words, rows, more, flow.producers[number], flow.consumers[number]])
    side, lights = tables.for_browser(tables.side_tables(snapshot) | tables.debugging_tables(snapshot))
    return {
        "name": snapshot.name,
        "root": labels.item_id(tree.root),
        "pages": pages,
        "folds": folds,
        "nodes": nodes,
        "strings": list(strings),
        "lights": lights,
        "most_results": search.MOST_RESULTS,
        "findings": {**tables.findings_table(snapshot, report), "opens": bool(report.faults)},
        "caveats": text.caveats(snapshot, report),
        "tables": side,
    }


def _pages(
    tree: FoldTree, report: Report, progress: Progress | None
) -> tuple[dict[str, Any], dict[str, Any], dict[int, str]]:
    """Draw every picture. Return the pictures, each fold's details, and the picture that each node is in."""
    snapshot = tree.snapshot
    pages: dict[str, Any] = {}
    folds: dict[str, Any] = {}
    page_of: dict[int, str] = {}
    pending: deque[tuple[Item, str, dict[str, Any]]] = deque([(tree.root, snapshot.name, {})])
    while pending:
        top, title, links = pending.popleft()
        page, picture = labels.item_id(top), View(tree, top).picture()
        pages[page] = {
            "title": title,
            "first": top.first if isinstance(top, Fold) else top,
            "svg": svg.draw(snapshot, picture, report),
            **links,
        }
        for item, _ in (*picture.boxes, *picture.frames):
            if not isinstance(item, Fold):
                page_of |= dict.fromkeys([item, *(mark.node for mark in picture.marks.get(item, ()))], page)
                continue
            name, about, shown = labels.item_id(item), details.fold_details(snapshot, item), picture.shown.get(item)
            folds[name] = {**about, "first": item.first}
            about = folds[name]
            if shown is None:
                pending.append((item, about["title"], {"parent": page}))
            elif shown != ALL:
                others = [(index, block) for index, block in enumerate(item.items) if index != shown]
                about["repetitions"] = [
                    page if index == shown else labels.item_id(block) for index, block in enumerate(item.items)
                ]
                for index, repetition in others:
                    title = labels.fold_title(snapshot, item, index)
                    pending.append((repetition, title, {"parent": page, "repeat": name}))
        if progress:
            progress(len(page_of), len(snapshot.nodes))
    return pages, folds, page_of
