"""The words that each node can be found by. static/offline.js searches the same terms in the same way."""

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
# As in `layers[3]`, or in a ResNet's `layer3`.
_ANY_LAYER, _INDEX = re.compile(r"\[\d+\]\."), re.compile(r"(?:\[|\blayer_?)(\d+)\b")
_WORD = re.compile(r"\b(?:layers?|block|line|node)\s+\d+\b|\S+")
_PRODUCTS = ("matmul", "linear", "mm")
# What people call the work of a kernel whose own name is another.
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
    """`guesses` must be typed whole. The symbol is tried only if nothing else is found."""

    names: list[str]
    guesses: list[str]
    symbol: str
    # The phase and the layer, for the list of results.
    place: list[str]


def for_all_layers(name: str) -> str:
    return _ANY_LAYER.sub("[*].", name)


def search_terms(tree: FoldTree) -> list[Terms]:
    """By node."""
    snapshot = tree.snapshot
    terms = [_terms_of(snapshot, number) for number in snapshot.graph]
    for each, phase in zip(terms, tree.inferred_phases, strict=False):
        each.guesses.append(phase)
        each.place.insert(0, phase)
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
    # An optimiser's node is in no module, and is a layer's if it works on that layer's weights alone.
    weights = (
        snapshot.buffers[use.buffer].name
        for use in node["uses"]
        if use.certain and snapshot.buffers[use.buffer].is_named
    )
    owners = [node["module"]] if "module" in node else [each for each in weights if _ANY_LAYER.search(each)]
    layers = {index for each in owners for index in _INDEX.findall(each)[:1]}
    layer = [f"layer {layers.pop()}"] if len(layers) == 1 else []
    names += layer
    given = [str(name).lower() for name in names if name]
    kernel = node["name"].partition(" (")[0]
    # Where the operator was seen, a clamp is known to be a clamp.
    guesses = () if node.get("operator") == f"aten.{kernel}" else _EVERYDAY_NAMES.get(kernel, ())
    place = list(filter(None, [node.get("phase"), *([node["module"]] if "module" in node else layer)]))
    return Terms(
        list(dict.fromkeys([*given, *map(for_all_layers, given)])), list(guesses), _symbol(node["symbol"] or ""), place
    )


@functools.lru_cache(maxsize=4096)
def _symbol(symbol: str) -> str:
    """Without spaces, on which demanglers and profilers differ."""
    return "\n".join(dict.fromkeys((symbol, demangle(symbol)))).lower().replace(" ", "")


def find(snapshot: Snapshot, terms: list[Terms], text: str) -> tuple[list[int], bool]:
    """The nodes, and whether a guess found any of them. Words that find nothing as a phrase must each be found."""
    text = text.strip().lower().replace("optimiser", "optimizer")
    found, guessed = _find_phrase(snapshot, terms, text) if text else (set(), set())
    if not found and len(words := _WORD.findall(text)) > 1:
        results = [_find_phrase(snapshot, terms, word) for word in words]
        found, guessed = set.intersection(*(each for each, _ in results)), set().union(*(each for _, each in results))
    return sorted(found), bool(found & guessed)


def _find_phrase(snapshot: Snapshot, terms: list[Terms], text: str) -> tuple[set[int], set[int]]:
    """All the nodes, and those that only a guess found."""

    def where(test: Callable[[Terms], object]) -> set[int]:
        return {number for number, each in enumerate(terms) if test(each)}

    if line := re.fullmatch(r"line\s*(\d{1,9})", text):
        return {number for number, node in enumerate(snapshot.nodes) if node["line"] == int(line[1])}, set()
    if node := re.fullmatch(r"(?:node\s*|#)?(\d{1,9})", text):
        return {at for at, each in enumerate(snapshot.nodes) if each.get("number", at) == int(node[1])}, set()
    if layer := re.fullmatch(r"(?:layers?|block)\s*(\d+)", text):
        # A ResNet has a module called `layer1`.
        module = re.compile(rf"\b{text}\b")
        if " " not in text and (named := where(lambda each: any(map(module.search, each.names)))):
            return named, set()
        text = f"layer {layer[1]}"
    # torch prints `layers.17.mlp`.
    text = re.sub(r"\.(\d+)(?=\.|$)", r"[\1]", text)
    # `x` should find the variable, not every softmax.
    found, guessed = where(lambda each: text in each.names), where(lambda each: text in each.guesses)
    if not (found or layer):
        found = where(lambda each: any(text in name for name in each.names))
    if not (found or guessed or layer):
        found = where(lambda each: text.replace(" ", "") in each.symbol)
    return found | guessed, guessed - found


def result_row(snapshot: Snapshot, number: int, terms: Terms) -> list[str]:
    """How the list of results names a node."""
    node = snapshot.nodes[number]
    note = "" if "module" in node else wording.clipped(labels.node_note(snapshot, node), 80)
    return [labels.node_number(snapshot, number), node["name"], " · ".join(filter(None, [*terms.place, note]))]
