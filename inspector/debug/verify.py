"""Run the cell eagerly and as a graph from the same state, and compare the named arrays after each run."""

from collections.abc import Callable
from dataclasses import dataclass, field

import networkx as nx

from ..capturing.operator_trace import OperatorTrace, TracedOperator
from ..capturing.program import Program
from ..errors import InspectorError, OptionError
from ..graphs.replay import Replay
from ..integrations.values import UNWRITTEN_BYTE
from ..model import wording
from ..model.buffers import INPUT
from ..model.findings import Finding
from ..model.mentions import variable_of
from ..variables.checkpoints.saved import Restoration
from ..variables.scan import scan_variables
from .all_ranks import has_collectives, reaches_other_processes
from .comparing import NOISE_MARGIN, Comparer, ComparerByMemory, Difference, Tolerances, Values
from .first_operator import compare_operators
from .saved_state import Checkpoint
from .target import DebugTarget, Sliced


@dataclass
class Verification:
    """The result of Verify.

    `differences` are between the graph and the cell, earliest first, and `unstable` ones are between two eager runs.
    `noise` has the largest difference of each array whose eager runs differ only by rounding, as with atomics.
    """

    replays: int
    compared: list[str] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    unstable: list[Difference] = field(default_factory=list)
    noise: dict[str, float] = field(default_factory=dict)
    finding: Finding | None = None
    # The first mismatched operator is given with its last node, and with the module that it is in.
    first_operator: tuple[str, int] | None = None
    first_module: str | None = None
    # If the first run differs, these give each output's distance from eager, as a share of its largest value.
    by_node: dict[int, float] = field(default_factory=dict)
    by_module: dict[str, float] = field(default_factory=dict)
    edits: list[str] = field(default_factory=list)
    # The flag is set if the eager code called the graph's operators with the same operands.
    has_same_operators: bool = False
    # `uncomputed` lists the kernels that the emulator cannot run, and `not_compared` the arrays left out.
    uncomputed: list[str] = field(default_factory=list)
    not_compared: list[str] = field(default_factory=list)
    restoration: Restoration = field(default_factory=Restoration)

    @property
    def not_restored(self) -> list[str]:
        return list(self.restoration.left)

    @property
    def ok(self) -> bool:
        return (
            bool(self.compared) and not self.differences and not (self.unstable or self.uncomputed or self.not_compared)
        )

    def __repr__(self) -> str:
        parts = []
        if self.differences:
            others = f" In all, {len(self.differences):,} arrays differ." if self.differences[1:] else ""
            cause = f" Likely cause, {self.finding.rule}: {self.finding.message}" if self.finding else ""
            cause += f" The graph has been edited: {'; '.join(self.edits)}." if self.edits else ""
            if self.first_operator:
                others += " The first operator that differs is `{}`, in node {}".format(*self.first_operator)
                others += f", in `{self.first_module}`." if self.first_module else "."
            parts.append(f"The graph's output differs from eager. {self.differences[0]}.{others}{cause}")
        if self.unstable:
            parts.append(f"The cell differs from itself between two eager runs: {self.unstable[0]}.")
        if self.ok:
            arrays, runs = wording.count(len(self.compared), "array"), wording.count(self.replays, "run")
            parts.append(f"The graph equals the cell on {arrays}, after each of {runs}.")
        if self.noise:
            name, gap = max(self.noise.items(), key=lambda item: item[1])
            parts.append(
                f"Two eager runs differ by rounding, as sums with atomics do (`{name}` by up to {gap:.2g}), so the "
                f"graph was allowed {NOISE_MARGIN} times as much."
            )
        if self.uncomputed:
            kernels = wording.listed([f"`{name}`" for name in self.uncomputed])
            arrays = wording.listed([f"`{name}`" for name in self.not_compared])
            left_out = f", and so gives no real value to {arrays}" if arrays else ""
            parts.append(f"The graph is not verified: the emulated device computes nothing for {kernels}{left_out}.")
        elif self.not_compared:
            arrays = wording.listed([f"`{name}`" for name in self.not_compared])
            parts.append(f"The graph is not verified: it is not known which of its results {arrays} stand for.")
        elif not self.compared:
            parts.append("Nothing was verified: the cell's variables lead to no array that it could write.")
        return " ".join([*parts, str(self.restoration), "Files written and text printed stay."])


def verify(
    target: DebugTarget, replays: int, tolerances: Tolerances, against: Callable[[], object] | None, is_brief: bool
) -> Sliced[Verification]:
    """Compare the graph with eager runs.

    With `is_brief`, as under a watch, the second eager run that rules out noise happens only after a mismatch.
    """
    program = target.program = Program.from_function(against) if against else target.program
    if program is None:
        advice = "" if is_brief else " Give verify(against=fn) the eager code. Step, First NaN and Profile need none."
        raise InspectorError(
            f"{'' if is_brief else 'There is no cell to compare this graph with: '}{target.why_no_program}.{advice}"
        )
    with target.on_device():
        if not has_collectives(target.snapshot.nodes) and reaches_other_processes(
            target.snapshot, target.context.device
        ):
            why = "it points into another device's memory, so running it alone could hang or harm another rank."
            raise InspectorError(why if is_brief else f"This graph cannot be verified: {why}")
    if any(tolerance is not None and not tolerance >= 0 for tolerance in tolerances):
        raise OptionError("A tolerance must be a number from 0 up.")
    # A watch has already checked the graph.
    if not is_brief:
        target.checker.refuse_unsafe_launch()
    yield from target.wait_for_all()
    saved = Checkpoint(target, runs_cell=True, copies=replays + 2)
    is_own = program is target.graph.program
    if is_brief and saved.reach.unrewindable:
        raise InspectorError(f"it uses {saved.reach.listed_unrewindable}, which cannot be rewound")
    comparer = Comparer(target, saved, tolerances) if is_own else ComparerByMemory(target, saved, tolerances, program)
    result = Verification(replays, edits=target.snapshot.edits[:])

    def prepare() -> None:
        if is_own:
            _start_where_the_graph_starts(target, saved)

    def side(name: str, take: Callable[[Values, int], object], fill: int = UNWRITTEN_BYTE) -> Sliced[None]:
        with saved.restored_afterwards():
            if name != "graph":
                prepare()
            for run in range(1, replays + 1):
                target.progress.doing = f"{name} run {run} of {replays}"
                yield 0
                if name == "graph":
                    yield from target.replay(Replay(1))
                    take(comparer.replayed(run), run)
                else:
                    eager = yield from saved.run_eagerly(program, fill)
                    if is_brief and not comparer.expected:
                        result.has_same_operators = _has_same_operators(target, eager.trace)
                    take(comparer.values(eager), run)
                    del eager

    def note_unstable(values: Values, run: int) -> None:
        comparer.find_unwritten(values, run, with_derived=is_brief)
        if tolerances == (None, None):
            comparer.measure_noise(values, run)
        result.unstable += comparer.differences(values, run, {difference.name for difference in result.unstable})

    def note_differences(values: Values, run: int) -> None:
        known = {difference.name for difference in (*result.unstable, *result.differences)}
        result.differences += comparer.differences(values, run, known)

    if not target.graph.replays and not target.graph.owner:
        # If both sides would fault, run the graph first, since its first launch names the node.
        with saved.restored_afterwards():
            yield from target.replay(Replay(1))
    yield from side("eager", lambda values, run: comparer.expected.append(values))
    if is_brief:
        yield from side("graph", note_differences)
    if not is_brief or result.differences:
        result.differences.clear()
        yield from side("second eager", note_unstable, fill=0)
        yield from side("graph", note_differences)
    # Stepping through collectives needs every rank, and a rank that sees no mismatch would not take part.
    is_alone = not has_collectives(target.snapshot.nodes)
    first = None
    if result.differences and result.differences[0].replay == 1 and not against and is_alone:
        mismatches = yield from compare_operators(target, program, saved, comparer, prepare, only_first=is_brief)
        first, result.by_node, result.by_module = mismatches.first, mismatches.by_node, mismatches.by_module
    if first:
        result.first_operator = first.name, first.nodes[-1]
        result.first_module = target.snapshot.nodes[first.nodes[-1]].get("module")
    result.restoration, uncomputed = saved.outcome, target.uncomputed()
    left_out = {name for name, array in comparer.compared.items() if uncomputed.overlaps(array.range)}
    result.uncomputed, result.not_compared = uncomputed.kernels, sorted(left_out | comparer.unpaired)
    result.noise = {name: gap for name, gap in comparer.noise.items() if name not in left_out}
    result.compared = sorted(comparer.compared.keys() - left_out)
    for found in (result.differences, result.unstable):
        found[:] = [difference for difference in found if difference.name not in left_out]
    result.finding = _likely_cause(target, result.differences[0].name, first) if result.differences else None
    return result


def _start_where_the_graph_starts(target: DebugTarget, saved: Checkpoint) -> None:
    """Copy the graph's inputs into the variables that the cell reassigned.

    After `a = a * 2` the name holds a new array, but the graph still starts from the old one, and so must the cell.
    """
    moved = target.dependencies.changed_names
    roots = [variable_of(name) for name in moved if name]
    now = {path.name: array for path, array in scan_variables(target.variables, roots, only_first=True).arrays}
    for buffer in target.snapshot.buffers:
        old = saved.contents.get(buffer.range)
        if old and buffer.role == INPUT and buffer.name in moved and buffer.name in now:
            current = now[buffer.name]
            if current.range in saved.contents and current.nbytes == buffer.nbytes:
                target.write([(current, old)])


def _has_same_operators(target: DebugTarget, eager: OperatorTrace) -> bool:
    """Tell whether the eager run has the graph's operators. An untraced kernel in the graph makes this false."""
    graph_ops = target.graph.trace.operators if target.graph.trace else []
    is_whole = all("operator" in node for node in target.snapshot.nodes if node["kind"] == "kernel")
    return is_whole and [op[:2] for op in graph_ops] == [op[:2] for op in eager.operators]


def _likely_cause(target: DebugTarget, name: str, first: TracedOperator | None) -> Finding | None:
    """Return the likeliest cause of a mismatch. A finding about nodes must be at or upstream of `first`."""
    findings = target.checker.validate().faults
    own = set(first.nodes if first else ())
    if first:
        upstream = own.union(*(nx.ancestors(target.snapshot.graph, node) for node in own))
        findings = [finding for finding in findings if not finding.nodes or upstream.intersection(finding.nodes)]

    def unlikeliness(finding: Finding) -> tuple[bool, ...]:
        return finding.rule == "kept-alive", own.isdisjoint(finding.nodes), not finding.nodes, finding.subject != name

    return min(findings, key=unlikeliness, default=None)
