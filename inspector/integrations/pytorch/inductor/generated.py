"""Parse the Python file that Inductor generates, for the user's line of each launch and for the partitions.

The file is all that a hit in the compile cache brings back, so a cold and a warm cache give the same answers.
"""

import ast
import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ....model.compiled import Piece, Reason, ReasonKind
from ....model.location import Location
from .sources import locate_frame, only_line_with, place_in

# Patterns in the printed FX graph.
_ORIGIN = re.compile(r"File: (?P<file>.+):(?P<line>\d+) in (?P<function>\S+), code: (?P<text>.*)")
_NODE = re.compile(r'\s+(\w+)(?:: "(.*?)")? = ([\w.]+)\((.*)')
# Patterns in the generated file, above a kernel's definition and above a launch.
_KERNEL = re.compile(r"# Graph fragment:\n((?:#.*\n)+)(\w+) = async_compile")
_FRAGMENT_NODE = re.compile(r"%(\w+) : .*call_function")
_SOURCE_NODES = re.compile(r"# Topologically Sorted Source Nodes: \[(.*?)\], Original ATen: \[(.*?)\]")
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class _FxNode(NamedTuple):
    name: str
    is_on_cpu: bool
    operator: str
    operands: set[str]
    place: Location | None


class GeneratedCode:
    """The generated file of a CompiledFxGraph, which is not kept. `own_file` has the user's compiled function."""

    def __init__(self, graph: Any, own_file: str | None, defined_at: Location | None = None) -> None:
        self._defined_at = defined_at
        self._source, self._printed = graph.source_code, graph.inductor_post_grad_graph_str
        self._stacks, self._own_file = dict(graph.cache_linemap or ()), own_file
        self._is_split = graph.partition_maps is not None
        self._uses_cpu = "cpu" in graph.device_types

    @functools.cached_property
    def _nodes(self) -> dict[str, _FxNode]:
        nodes, place = {}, None
        for text in self._printed.splitlines():
            if text.lstrip().startswith("#"):
                origin = _ORIGIN.search(text)
                place = locate_frame(**origin.groupdict(), own_file=self._own_file) if origin else None
            elif node := _NODE.match(text):
                name, kind, operator, rest = node.groups("")
                operands = set(re.findall(r"\w+", rest.partition(";")[0]))
                nodes[name] = _FxNode(name, kind.endswith("cpu"), operator, operands, place)
        return nodes

    @functools.cached_property
    def _functions(self) -> dict[str, list[ast.Call]]:
        """Return the calls in each generated function, such as `call` and the partitions, in line order."""
        definitions = (node for node in ast.walk(ast.parse(self._source)) if isinstance(node, ast.FunctionDef))
        return {
            function.name: sorted(
                (node for node in ast.walk(function) if isinstance(node, ast.Call)), key=lambda node: node.lineno
            )
            for function in definitions
        }

    @functools.cached_property
    def _launches(self) -> dict[int, ast.Call]:
        return {call.lineno: call for calls in self._functions.values() for call in calls if _is_launch(call)}

    @functools.cached_property
    def _transfers(self) -> dict[ast.Call, _FxNode]:
        """Match copies between devices to FX nodes. The scheduler reorders them, but their buffers keep FX order."""

        def buffer_order(call: ast.Call) -> tuple[int, str]:
            callee = ast.unparse(call.func)
            return len(callee), callee

        calls = sorted(filter(_is_transfer, self._launches.values()), key=buffer_order)
        nodes = [node for node in self._nodes.values() if ".device_put." in node.operator]
        # The cache may serve another program's lines, so a lone copy goes by the function's own line for it.
        for is_on_cpu, method in ((True, ".cpu("), (False, ".cuda(")):
            alike = [at for at, node in enumerate(nodes) if node.is_on_cpu == is_on_cpu]
            if len(alike) == 1 and (place := only_line_with(method, self._defined_at)):
                nodes[alike[0]] = nodes[alike[0]]._replace(place=place)
        return dict(zip(calls, nodes, strict=True)) if len(calls) == len(nodes) else {}

    @functools.cached_property
    def _kernels(self) -> dict[str, list[str]]:
        return {name: _FRAGMENT_NODE.findall(fragment) for fragment, name in _KERNEL.findall(self._source)}

    @functools.cached_property
    def _lines(self) -> list[str]:
        return self._source.split("\n")

    def place_of(self, line: int) -> Location | None:
        """Return the user's line for the launch on a generated line. A fused kernel gets its last operator's."""
        if (call := self._launches.get(line)) is None:
            return None
        if place := next((node.place for node in reversed(self._nodes_of(call)) if node.place), None):
            return place
        # An entry is for the code above its line.
        following = min((number for number in self._stacks if number > line), default=None)
        return place_in(self._stacks[following], self._own_file) if following and call in self._outside else None

    def _nodes_of(self, call: ast.Call) -> list[_FxNode]:
        """Return the FX nodes behind a call, or nothing if they are uncertain."""
        callee = ast.unparse(call.func)
        if call in self._transfers:
            return [self._transfers[call]]
        if (names := self._kernels.get(callee.removesuffix(".run"))) is not None:
            # One kernel serves all the layers that are alike, and is described only for the first.
            fused = [self._nodes[name] for name in names if name in self._nodes]
            return fused if self._comment_above(call.lineno) == self._comment_of(callee) else self._like(fused, call)
        word = callee.removesuffix(".default").rpartition(".")[2]
        alike = [node for node in self._nodes.values() if word in node.operator.split(".")]
        return alike if len({node.place for node in alike}) == 1 else self._using_inputs_of(call, alike)

    def _like(self, fused: list[_FxNode], call: ast.Call) -> list[_FxNode]:
        alike = [node for node in self._nodes.values() if fused and node.operator == fused[-1].operator]
        if len({node.place for node in alike}) == 1:
            return alike
        return self._using_inputs_of(call, [node for node in self._nodes.values() if node.place])

    def _using_inputs_of(self, call: ast.Call, nodes: list[_FxNode]) -> list[_FxNode]:
        """Pick the nodes that use the call's inputs, which keep their names. A weight is mostly used on one line."""
        inputs = {node.id for node in ast.walk(call) if isinstance(node, ast.Name)} - self._nodes.keys()
        views = {node.name for node in self._nodes.values() if node.operands & inputs and ".permute." in node.operator}
        users = [node for node in nodes if node.operands & (inputs | views)]
        for candidates in ([node for node in users if node.operands & views], users):
            if len({node.place for node in candidates}) == 1:
                return candidates
        return []

    def _comment_above(self, line: int) -> str | None:
        comments = (_SOURCE_NODES.search(text) for text in reversed(self._lines[max(line - 4, 0) : line]))
        return next((comment[0] for comment in comments if comment), None)

    def _comment_of(self, callee: str) -> str | None:
        definition = self._source.find(f"\n{callee.removesuffix('.run')} = async_compile")
        found = _SOURCE_NODES.match(self._source, self._source.rfind("# Topologically", 0, definition))
        return found[0] if found else None

    @property
    def launches(self) -> int:
        return sum(not _is_on_cpu(call) for call in self._launches.values())

    @property
    def _outside(self) -> list[ast.Call]:
        return self._functions.get("call", [])

    def pieces(self, otherwise: Reason) -> tuple[Piece, ...]:
        """Return the partitions and the stretches between them, or nothing if all runs in graphs.

        `otherwise` is the reason for a stretch that nothing else explains.
        """
        if not self._is_split:
            return ()
        found: list[Piece] = []
        stretch: list[ast.Call] = []
        for call in (*self._outside, None):
            number = _partition_of(call) if call else None
            if call and number is None:
                if _is_launch(call):
                    stretch.append(call)
                continue
            if stretch:
                # Keep one reason of each kind, preferring one that has a line.
                ranked = sorted(self._reasons(stretch), key=lambda reason: reason.place is None)
                reasons = tuple({(reason.kind, reason.subject): reason for reason in reversed(ranked)}.values()) or (
                    otherwise,
                )
                found.append(Piece(sum(not _is_on_cpu(call) and not _is_transfer(call) for call in stretch), reasons))
            if number is not None:
                found.append(Piece(sum(map(_is_launch, self._functions.get(f"partition_{number}", ())))))
            stretch = []
        return tuple(found) if any(piece.reasons for piece in found) else ()

    def _reasons(self, stretch: list[ast.Call]) -> Iterator[Reason]:
        on_cpu = [call for call in stretch if _is_on_cpu(call) or any(n.is_on_cpu for n in self._nodes_of(call))]
        first = next((self._transfers[call] for call in stretch if call in self._transfers), None)
        moved, moved_at = (_what_is_moved(first), first.place) if first else ("", None)
        for call in stretch:
            callee, place = ast.unparse(call.func), self.place_of(call.lineno)
            if _is_transfer(call):
                # The copies around work on the CPU are no reason of their own.
                if all(map(_is_transfer, on_cpu)):
                    yield Reason(ReasonKind.DEVICE_COPY, moved, moved_at or place)
            elif call in on_cpu:
                yield Reason(ReasonKind.CPU_WORK, moved, place or moved_at)
            elif callee.endswith(".item"):
                yield Reason(ReasonKind.VALUE_DEPENDENT, "`item`", place)
            elif callee == "aten.index_put_":
                yield Reason(ReasonKind.BOOLEAN_INDEX, place=place)
            elif callee.startswith(("torch.ops.", "aten.")) and (reason := _of_operator(callee, place)):
                yield reason


def _what_is_moved(transfer: _FxNode) -> str:
    """Describe a copy by the name on the user's line, if that line has only one such call."""
    methods = "cpu|to" if transfer.is_on_cpu else "cuda|to"
    text = transfer.place.quoted.text if transfer.place else ""
    names = set(re.findall(rf"(?<![\w.)\]])([A-Za-z_][\w.]*)\.(?:{methods})\(", text))
    return f"`{names.pop()}` is copied to the {'CPU' if transfer.is_on_cpu else 'GPU'}" if len(names) == 1 else ""


def _of_operator(callee: str, place: Location | None) -> Reason | None:
    path = callee.removeprefix("torch.ops.").split(".")
    tags = set(getattr(functools.reduce(lambda at, name: getattr(at, name, None), path, torch.ops), "tags", ()))
    name = f"`{path[1].lstrip('_')}`" if path[0] == "aten" else f"`{path[0]}::{path[1]}`"
    if tags & _READS_VALUES:
        return Reason(ReasonKind.VALUE_DEPENDENT, name, place)
    if torch.Tag.cudagraph_unsafe in tags and path[0] != "aten":
        return Reason(ReasonKind.CHOSEN, f"the tag `cudagraph_unsafe` of {name}", place, is_harmless=True)
    return Reason(ReasonKind.UNCAPTURABLE, name, place)


def _partition_of(call: ast.Call) -> int | None:
    found = re.fullmatch(r"self\.partitions\[(\d+)\]", ast.unparse(call.func))
    return int(found[1]) if found else None


def _is_launch(call: ast.Call) -> bool:
    callee = ast.unparse(call.func)
    is_library = callee.startswith(("extern_kernels.", "torch.ops.", "aten.")) and ".inductor." not in callee
    return is_library or callee.endswith((".run", ".item")) or _is_on_cpu(call) or _is_transfer(call)


def _is_on_cpu(call: ast.Call) -> bool:
    return isinstance(call.func, ast.Name) and call.func.id.startswith("cpp_")


def _is_transfer(call: ast.Call) -> bool:
    """Tell whether a call copies between devices. Within a device, Inductor copies with its own kernel."""
    return isinstance(call.func, ast.Attribute) and call.func.attr == "copy_"
