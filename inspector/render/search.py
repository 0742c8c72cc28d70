"""Search a graph's nodes. static/offline.js searches the same terms in the same way."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

from ..analysis.fold_tree import FoldTree
from ..analysis.numbering import layers_by_repeats
from ..model import wording
from ..model.kernel_names import demangle
from ..model.snapshot import Snapshot
from . import labels

MOST_RESULTS = 100
# The patterns match a layer's index, as in `layers[3]` or in a ResNet's `layer3`.
_ANY_LAYER, _INDEX = re.compile(r"\[\d+\]\."), re.compile(r"(?:\[|\blayer_?)(\d+)\b")
_WORD = re.compile(r"\b(?:layers?|block|line|node)\s+\d+\b|\S+")
_PRODUCTS = ("matmul", "linear", "mm")
# Maps a kernel's name to the names that users know its work by.
_EVERYDAY_NAMES = {
    "clamp": ("relu",),
    "threshold": ("relu",),
    "gemm": _PRODUCTS,
    "gemv": _PRODUCTS,
    "gather": ("embedding",),
    "attention": ("sdpa",),
    "conv": ("conv2d", "convolution"),
    "layer_norm": ("layernorm",),
    "batch_norm_transform_input": ("batchnorm",),
    "silu": ("swish",),
}


class Terms(NamedTuple):
    """The words that find one node. `guesses` must be typed whole, and `symbol` is tried only as a last resort."""

    names: list[str]
    guesses: list[str]
    symbol: str
    # The list of results shows the node's phase and layer from here.
    place: list[str]


def for_all_layers(name: str) -> str:
    return _ANY_LAYER.sub("[*].", name)


def search_terms(tree: FoldTree) -> list[Terms]:
    """Return the search terms of every node, in order."""
    snapshot = tree.snapshot
    terms = [_terms_of(snapshot, number) for number in snapshot.graph]
    for node_terms, phase in zip(terms, tree.inferred_phases, strict=False):
        node_terms.guesses.append(phase)
        node_terms.place.insert(0, phase)
    of_diff = {number: (node["layer"], True) for number, node in enumerate(snapshot.nodes) if "layer" in node}
    for number, (index, is_guess) in (of_diff if snapshot.is_diff else layers_by_repeats(tree)).items():
        if (layer := f"layer {index}") not in terms[number].names:
            (terms[number].guesses if is_guess else terms[number].names).append(layer)
            terms[number].place.append(layer)
    return terms


def _terms_of(snapshot: Snapshot, number: int) -> Terms:
    node = snapshot.nodes[number]
    buffers = [snapshot.buffers[use.buffer] for use in node["uses"]]
    names = [node["name"], node["kind"], *map(node.get, ("library", "operator", "module", "phase", "dump_id"))]
    names += [*(node.get("labels") or ()), *(n for b in buffers if b.is_named for n in (b.name, *b.aliases))]
    # An optimiser's node has no module. It belongs to a layer if it uses only that layer's weights.
    weights = (
        snapshot.buffers[use.buffer].name
        for use in node["uses"]
        if use.certain and snapshot.buffers[use.buffer].is_named
    )
    owners = [node["module"]] if "module" in node else [weight for weight in weights if _ANY_LAYER.search(weight)]
    layers = {index for owner in owners for index in _INDEX.findall(owner)[:1]}
    layer = [f"layer {layers.pop()}"] if len(layers) == 1 else []
    names += layer
    given = [str(name).lower() for name in names if name]
    kernel = node["name"].partition(" (")[0]
    # If the traced operator has the kernel's name, the kernel needs no guessed names.
    guesses = () if node.get("operator") == f"aten.{kernel}" else _EVERYDAY_NAMES.get(kernel, ())
    place = list(filter(None, [node.get("phase"), *([node["module"]] if "module" in node else layer)]))
    return Terms(
        list(dict.fromkeys([*given, *map(for_all_layers, given)])), list(guesses), _symbol(node["symbol"] or ""), place
    )


@functools.lru_cache(maxsize=4096)
def _symbol(symbol: str) -> str:
    """Return the symbol and its demangled form without spaces, on which demanglers and profilers differ."""
    return "\n".join(dict.fromkeys((symbol, demangle(symbol)))).lower().replace(" ", "")


def find(snapshot: Snapshot, terms: list[Terms], text: str) -> tuple[list[int], bool]:
    """Return the matching nodes, and whether a guess found any. If the phrase finds none, every word must match."""
    text = text.strip().lower().replace("optimiser", "optimizer")
    found, guessed = _find_phrase(snapshot, terms, text) if text else (set(), set())
    if not found and len(words := _WORD.findall(text)) > 1:
        results = [_find_phrase(snapshot, terms, word) for word in words]
        found = set.intersection(*(matches for matches, _ in results))
        guessed = set().union(*(guesses for _, guesses in results))
    return sorted(found), bool(found & guessed)


def _find_phrase(snapshot: Snapshot, terms: list[Terms], text: str) -> tuple[set[int], set[int]]:
    """Return all nodes that match the phrase, and those among them that only a guess found."""

    def where(test: Callable[[Terms], object]) -> set[int]:
        return {number for number, node_terms in enumerate(terms) if test(node_terms)}

    if line := re.fullmatch(r"line\s*(\d{1,9})", text):
        return {number for number, node in enumerate(snapshot.nodes) if node["line"] == int(line[1])}, set()
    if node := re.fullmatch(r"(?:node\s*|#)?(\d{1,9})", text):
        return {at for at, candidate in enumerate(snapshot.nodes) if candidate.get("number", at) == int(node[1])}, set()
    if layer := re.fullmatch(r"(?:layers?|block)\s*(\d+)", text):
        # A ResNet has a module called `layer1`.
        module = re.compile(rf"\b{text}\b")
        if " " not in text and (named := where(lambda node_terms: any(map(module.search, node_terms.names)))):
            return named, set()
        text = f"layer {layer[1]}"
    # torch prints `layers.17.mlp`.
    text = re.sub(r"\.(\d+)(?=\.|$)", r"[\1]", text)
    # `x` should find the variable, not every softmax.
    found, guessed = (
        where(lambda node_terms: text in node_terms.names),
        where(lambda node_terms: text in node_terms.guesses),
    )
    if not (found or layer):
        found = where(lambda node_terms: any(text in name for name in node_terms.names))
    if not (found or guessed or layer):
        found = where(lambda node_terms: text.replace(" ", "") in node_terms.symbol)
    return found | guessed, guessed - found


def result_row(snapshot: Snapshot, number: int, terms: Terms) -> list[str]:
    """Return the cells of a node's row in the list of results."""
    node = snapshot.nodes[number]
    note = "" if "module" in node else wording.clipped(labels.node_note(snapshot, node), 80)
    return [labels.node_number(snapshot, number), node["name"], " · ".join(filter(None, [*terms.place, note]))]
