"""The words that each node can be found by. static/offline.js searches the same terms in the same way."""

import functools
import re
from typing import NamedTuple

from ..analysis.fold import FoldTree, nodes_in
from ..analysis.numbering import is_stack, numbering_of
from ..model import wording
from ..model.kernel_names import demangle
from ..model.snapshot import Snapshot
from . import labels

MOST_RESULTS = 100
# As in `layers[3]`, or in a ResNet's `layer3`.
_ANY_LAYER, _INDEX = re.compile(r"\[\d+\]\."), re.compile(r"(?:\[|\blayer_?)(\d+)\b")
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


def for_all_layers(name: str) -> str:
    return _ANY_LAYER.sub("[*].", name)


def search_terms(tree: FoldTree) -> list[Terms]:
    """By node."""
    snapshot = tree.snapshot
    terms = [_terms_of(snapshot, number) for number in snapshot.graph]
    for each, phase in zip(terms, tree.inferred_phases, strict=False):
        each.guesses.append(phase)
    has_modules = any("module" in each for each in snapshot.nodes)
    repeats = [] if has_modules else [each for each in tree.folds if each.kind == "repeat"]
    stacks = [each for each in repeats if is_stack(each, len(terms) // 2)]
    for fold in stacks or [each for each in repeats if len(each.items) < each.size > len(terms) / 2]:
        name, numbers = numbering_of(snapshot, fold)
        for item, index in zip(fold.items, numbers, strict=True):
            for number in nodes_in(item):
                (terms[number].names if name else terms[number].guesses).append(f"layer {index}")
    return terms


def _terms_of(snapshot: Snapshot, number: int) -> Terms:
    node = snapshot.nodes[number]
    buffers = [snapshot.buffers[use.buffer] for use in node["uses"]]
    names = [node["name"], node["kind"], *map(node.get, ("library", "operator", "module", "phase", "dump_id"))]
    names += [*(node.get("labels") or ()), *(n for b in buffers if b.is_named for n in (b.name, *b.aliases))]
    # An optimiser's node is in no module, and is a layer's if it works on that layer's weights alone.
    weights = (snapshot.buffers[use.buffer].name for use in node["uses"] if use.certain)
    owners = [node["module"]] if "module" in node else [each for each in weights if _ANY_LAYER.search(each)]
    layers = {index for each in owners for index in _INDEX.findall(each)[:1]}
    names += [f"layer {index}" for index in layers if len(layers) == 1]
    given = [str(name).lower() for name in names if name]
    kernel = node["name"].partition(" (")[0]
    # Where the operator was seen, a clamp is known to be a clamp.
    guesses = () if node.get("operator") == f"aten.{kernel}" else _EVERYDAY_NAMES.get(kernel, ())
    return Terms(
        list(dict.fromkeys([*given, *map(for_all_layers, given)])), list(guesses), _symbol(node["symbol"] or "")
    )


@functools.lru_cache(maxsize=4096)
def _symbol(symbol: str) -> str:
    """Without spaces, on which demanglers and profilers differ."""
    return "\n".join(dict.fromkeys((symbol, demangle(symbol)))).lower().replace(" ", "")


def find(snapshot: Snapshot, terms: list[Terms], text: str) -> tuple[list[int], bool]:
    """The nodes, and whether a guess found any of them."""
    text = text.strip().lower().replace("optimiser", "optimizer")
    if line := re.fullmatch(r"line\s*(\d{1,9})", text):
        return [number for number, node in enumerate(snapshot.nodes) if node["line"] == int(line[1])], False
    if node := re.fullmatch(r"(?:node\s*|#)?(\d{1,9})", text):
        return [at for at, each in enumerate(snapshot.nodes) if each.get("number", at) == int(node[1])], False
    if not text:
        return [], False
    text = re.sub(r"^(?:layers?|block)\s*(\d+)$", r"layer \1", text)
    # torch prints `layers.17.mlp`.
    text = re.sub(r"\.(\d+)(?=\.|$)", r"[\1]", text)
    guessed = {number for number, each in enumerate(terms) if text in each.guesses}
    # `x` should find the variable, not every softmax.
    found = [number for number, each in enumerate(terms) if text in each.names]
    found = found or [number for number, each in enumerate(terms) if any(text in name for name in each.names)]
    if not (found or guessed):
        found = [number for number, each in enumerate(terms) if text.replace(" ", "") in each.symbol]
    return sorted(guessed.union(found)), bool(guessed.difference(found))


def result_row(snapshot: Snapshot, number: int) -> list[str]:
    """How the list of results names a node."""
    node = snapshot.nodes[number]
    note = node.get("module") or wording.clipped(labels.node_note(snapshot, node), 80)
    return [labels.node_number(snapshot, number), node["name"], note]
