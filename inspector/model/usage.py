"""Where one process's launches and memory went. Everything but `StepTimes` is a count or a size."""

from dataclasses import dataclass, field, replace

from . import wording
from .compiled import FunctionStats, Recording
from .inputs import InputUse, inputs_sentence
from .location import Location

_MOST_LINES, _MOST_SENTENCES = 3, 6


@dataclass
class EagerCounts:
    """The work that one line does outside graphs. An operator counts as one kernel."""

    place: Location | None
    kernels: int = 0
    copies: int = 0
    waits: int = 0

    @property
    def total(self) -> int:
        return self.kernels + self.copies + self.waits

    @property
    def launches(self) -> int:
        """Return the launches that a graph could hold. A copy that the host waits for, as in `.item()`, is left out."""
        return self.kernels + max(self.copies - self.waits, 0)

    @property
    def counts(self) -> str:
        counts = ((self.kernels, "kernel"), (self.copies, "copy"), (self.waits, "wait"))
        return wording.listed([wording.count(number, noun) for number, noun in counts if number])

    @property
    def where(self) -> str:
        return self.place.short if self.place else "a library's code"

    def __str__(self) -> str:
        return f"{self.where} ({self.counts})"


@dataclass
class StepPart:
    """A replay, and the eager work up to the next. `graph` is None for a compiled call that had no graph."""

    graph: int | None
    place: Location | None
    launches: int
    then: list[EagerCounts]


@dataclass
class StepTimes:
    """The GPU's time in one step, in seconds, as the mean of the `steps` steps that were timed."""

    steps: int
    in_graphs: float
    # This is an upper bound for eager kernels. It includes idle time, unless a saved watch has `idle` separately.
    in_eager: float
    idle: float = 0.0


@dataclass
class StepUsage:
    """The typical step of a run, which was seen `count` times. `lines` has each line's median, busiest first."""

    count: int
    replays: int
    in_graphs: int
    lines: list[EagerCounts]
    # The parts are those of one example step, in order.
    parts: list[StepPart]
    times: StepTimes | None = None

    @property
    def eager(self) -> EagerCounts:
        return EagerCounts(
            None,
            kernels=sum(line.kernels for line in self.lines),
            copies=sum(line.copies for line in self.lines),
            waits=sum(line.waits for line in self.lines),
        )

    @property
    def outside_graphs(self) -> int:
        return sum(line.launches for line in self.lines)

    @property
    def share(self) -> float:
        return self.in_graphs / max(self.in_graphs + self.outside_graphs, 1)

    @property
    def sentences(self) -> list[str]:
        total = self.in_graphs + self.outside_graphs
        replays = wording.count(self.replays, "replay")
        found = [f"A steady step has {self.in_graphs:,} of its {wording.count(total, 'launch')} in graphs"]
        found[0] += f" ({self.share:.0%}), in {replays}."
        if self.lines:
            found[0] += f" Outside them: {wording.listed(list(map(str, self.lines)), _MOST_LINES + 1)}."
        if self.times:
            spans = map(wording.duration, (self.times.in_graphs, self.times.in_eager + self.times.idle))
            words = "In such a step the GPU spends {} in graphs, and {} between them in eager kernels or idle"
            found.append(f"{words.format(*spans)} (measured under the watch, in {self.times.steps:,} of them).")
        return found


@dataclass
class GraphUse:
    """The use of one graph in a run.

    `copied_bytes` is the mean for one replay. `padding` is the mean share of the inputs that was not refilled.
    """

    graph: int
    name: str
    replays: int
    launches: int
    copied_bytes: int = 0
    padding: float | None = None
    inputs: list[InputUse] = field(default_factory=list)

    @property
    def account(self) -> str:
        copied = f", with {wording.size(self.copied_bytes)} copied in for each" if self.copied_bytes else ""
        padding = f"; {self.padding:.0%} of it was padding" if self.padding else ""
        work = f"{wording.count(self.replays, 'replay')} of {wording.count(self.launches, 'launch')}"
        return f"{work}{copied}{padding}" if self.replays else "no replay"


@dataclass
class PoolUse:
    """The use of one memory pool.

    `growth` has each graph and the bytes that its capture added. `needed` may be unknown.
    """

    name: str
    reserved: int
    needed: int | None
    growth: list[tuple[int, int]]

    @property
    def sentence(self) -> str:
        sentence = f"{wording.capitalized(self.name)} holds {wording.size(self.reserved)}"
        if self.needed is not None:
            need = "its graphs need" if len(self.growth) > 1 else "its graph needs"
            sentence += f", and {need} at most {wording.size(self.needed)} at once"
        if len(self.growth) > 1:
            grown = [wording.size(nbytes) for _, nbytes in self.growth if nbytes]
            sentence += f". It grew at {len(grown):,} of {len(self.growth):,} captures, by {wording.listed(grown, 6)}"
        return sentence + "."


@dataclass
class Usage:
    """The launches and memory of one process. Graphs are identified by their indices in the trace."""

    process: str = ""
    functions: list[FunctionStats] = field(default_factory=list)
    tree: list[Recording] = field(default_factory=list)
    step: StepUsage | None = None
    graphs: list[GraphUse] = field(default_factory=list)
    pools: list[PoolUse] = field(default_factory=list)

    @property
    def indices(self) -> list[int]:
        """Return the index of every graph that this usage refers to."""
        found = [index for recording in self.tree for index in (recording.graph, recording.parent)]
        if self.step:
            found += [part.graph for part in self.step.parts]
        found += [use.graph for use in self.graphs]
        found += [index for pool in self.pools for index, _ in pool.growth]
        return [index for index in found if index is not None]

    def renumbered(self, new: list[int]) -> "Usage":
        """Return a copy for a trace in which graph `i` has the index `new[i]`."""

        def moved(index: int | None) -> int | None:
            return None if index is None else new[index]

        step = self.step and replace(
            self.step, parts=[replace(part, graph=moved(part.graph)) for part in self.step.parts]
        )
        return replace(
            self,
            tree=[
                replace(recording, graph=new[recording.graph], parent=moved(recording.parent))
                for recording in self.tree
            ],
            step=step,
            graphs=[replace(use, graph=new[use.graph]) for use in self.graphs],
            pools=[replace(pool, growth=[(new[at], size) for at, size in pool.growth]) for pool in self.pools],
        )

    @property
    def sentences(self) -> list[str]:
        """Return sentences about the first few compiled functions, the step, the graphs and the pools."""
        functions = sorted(self.functions, key=lambda function: -function.calls)
        alike: dict[str, list[str]] = {}
        for graph in sorted(self.graphs, key=lambda use: (use.replays > 0, -use.replays * use.launches)):
            alike.setdefault(graph.account, []).append(f"`{graph.name}`")
        graphs = [
            f"{wording.listed(names)} {'each had' if names[1:] else 'had'} {had}." for had, names in alike.items()
        ]
        pools = sorted(self.pools, key=lambda pool: -pool.reserved)
        refilled = [graph for graph in self.graphs if any(use.refills for use in graph.inputs)]
        busiest = max(refilled, key=lambda graph: graph.replays * graph.launches, default=None)
        return [
            *_first([function.sentence for function in functions], _MOST_SENTENCES, "compiled function"),
            *(self.step.sentences if self.step else ()),
            *_first(graphs, _MOST_SENTENCES, "graph"),
            *([inputs_sentence(busiest.name, busiest.inputs)] if busiest else ()),
            *_first([pool.sentence for pool in pools], _MOST_LINES, "pool"),
        ]


def _first(sentences: list[str], most: int, noun: str) -> list[str]:
    if len(sentences) <= most + 1:
        return sentences
    return [*sentences[:most], f"The page and the JSON have the other {noun}s."]
