"""The outcome of each call of a compiled function that asked for CUDA graphs, and the reasons for it."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from . import wording
from .location import Location

WARMED_UP, RECORDED, REPLAYED, NO_GRAPH = OUTCOMES = ("warmed up", "recorded", "replayed", "ran with no graph")


class ReasonKind(enum.StrEnum):
    """A kind of reason why a call was not replayed. The values are saved in files."""

    # These are reasons for running without a graph.
    MUTATED_INPUT = enum.auto()
    SWAPPED_STORAGE = enum.auto()
    RECORDING_LIMIT = enum.auto()
    CONTROL_FLOW = enum.auto()
    OWN_POOL = enum.auto()
    SEVERAL_DEVICES = enum.auto()
    NO_CACHING = enum.auto()
    CPP_WRAPPER = enum.auto()
    CPU_WORK = enum.auto()
    DEVICE_COPY = enum.auto()
    VALUE_DEPENDENT = enum.auto()
    BOOLEAN_INDEX = enum.auto()
    UNCAPTURABLE = enum.auto()
    FORWARD_SKIPPED = enum.auto()
    CHOSEN = enum.auto()
    UNKNOWN = enum.auto()
    # These are reasons for another warm-up or recording.
    MOVED = enum.auto()
    POOL_INPUT_MOVED = enum.auto()
    OUTPUT_ALIVE = enum.auto()
    NEW_SIZE = enum.auto()
    PENDING_BACKWARD = enum.auto()
    STEP_NOT_MARKED = enum.auto()


# Each kind has the clause that follows "because", and a remedy. `{}` stands for the reason's subject.
_WORDS = {
    ReasonKind.MUTATED_INPUT: (
        "it writes into its input {}",
        "Pass the same tensor each time and call torch._dynamo.mark_static_address on it first, or make it a buffer "
        "of a module.",
    ),
    ReasonKind.SWAPPED_STORAGE: (
        "it gives an input other memory with `set_`",
        "Write into the input with `copy_` instead.",
    ),
    ReasonKind.RECORDING_LIMIT: (
        "torch reached its limit of recordings and gave up",
        "Start the watch before its first call, to learn why it was recorded so often.",
    ),
    ReasonKind.CONTROL_FLOW: (
        "it chooses what to run by a value on the GPU",
        "Compute both sides and choose with `torch.where`, or move the choice out of the compiled function.",
    ),
    ReasonKind.OWN_POOL: (
        "it allocates from a `MemPool` of your own",
        "Allocate from that pool outside the compiled function.",
    ),
    ReasonKind.SEVERAL_DEVICES: ("it works on several devices", "Compile each device's part as a function of its own."),
    ReasonKind.NO_CACHING: (
        "torch's caching allocator is off",
        "Unset PYTORCH_NO_CUDA_MEMORY_CACHING, or call torch.cuda.memory.caching_allocator_enable(True). "
        "Then clear the compile cache, which remembers the refusal.",
    ),
    ReasonKind.CPP_WRAPPER: (
        "Inductor's `cpp_wrapper` cannot be combined with `graph_partition`",
        "Switch `cpp_wrapper` off, since a graph already saves the time that it would.",
    ),
    ReasonKind.CPU_WORK: (
        "it computes on the CPU",
        "Keep those tensors on the GPU, or do that work outside the function.",
    ),
    ReasonKind.DEVICE_COPY: (
        "it copies between devices",
        "Keep the tensor on the GPU, or copy it before or after the call.",
    ),
    ReasonKind.VALUE_DEPENDENT: (
        "{} has to read values from the GPU to go on",
        "Keep sizes fixed and values on the GPU, for example with a mask and `torch.where`.",
    ),
    ReasonKind.BOOLEAN_INDEX: (
        "it assigns through a boolean mask, which reads the mask from the GPU",
        "Write it with `torch.where`, or index with integers.",
    ),
    ReasonKind.UNCAPTURABLE: ("{} cannot be captured", "Call it before or after the compiled function."),
    ReasonKind.FORWARD_SKIPPED: ("its forward pass has no graph", ""),
    ReasonKind.CHOSEN: ("you chose that with {}", ""),
    ReasonKind.UNKNOWN: ("torch says: {}", "TORCH_LOGS=cudagraphs shows more."),
    ReasonKind.MOVED: ("{} has a new address each time", "Change it in place with `copy_`."),
    ReasonKind.POOL_INPUT_MOVED: (
        "its input {} comes from an earlier graph on some calls, and from elsewhere on others",
        "Clone that input before the call, so that it is always copied in.",
    ),
    ReasonKind.OUTPUT_ALIVE: (
        "the earlier output {} is still alive, which it was not at the other recordings",
        "Drop the same outputs at each step, or keep clones of them.",
    ),
    ReasonKind.NEW_SIZE: (
        "{} keeps changing size, and each size needs a graph of its own",
        "Pad it to a few fixed sizes, or list those that deserve a graph in "
        "torch._inductor.config.triton.cudagraph_capture_sizes.",
    ),
    ReasonKind.PENDING_BACKWARD: (
        "torch still waits for the backward pass of its earlier calls",
        "Call it under torch.no_grad(). If you need those gradients, call backward() before the next step.",
    ),
    ReasonKind.STEP_NOT_MARKED: (
        "cudagraph_mark_step_begin() was called earlier and not since, so torch takes all these calls for one step",
        "Call torch.compiler.cudagraph_mark_step_begin() before every step, or never.",
    ),
}
# These label a branch of the tree of recordings, and so describe a single recording.
_BRANCHES = {
    ReasonKind.MOVED: "{} has another address",
    ReasonKind.POOL_INPUT_MOVED: "{} comes from another place",
    ReasonKind.OUTPUT_ALIVE: "{} is still alive",
    ReasonKind.NEW_SIZE: "{} has another size",
    ReasonKind.PENDING_BACKWARD: "a backward pass is still due",
    ReasonKind.STEP_NOT_MARKED: "no new step was marked",
}


@dataclass(frozen=True)
class Reason:
    """A reason why a call was not replayed.

    `subject` is a phrase, such as a variable in backticks, and `holder` tells apart objects with the same name.
    `is_harmless` means that the user chose it, or that it costs no launch on the GPU.
    """

    kind: ReasonKind
    subject: str = ""
    place: Location | None = None
    is_harmless: bool = False
    holder: int = 0
    has_reached_limit: bool = False
    # The detail is specific to one call, such as the size.
    detail: str = field(default="", compare=False)

    @property
    def clause(self) -> str:
        words = _WORDS[self.kind][0]
        words = f"{words}: {self.subject}" if self.subject and "{}" not in words else words.format(self.subject)
        words += f" ({self.place.short})" if self.place else ""
        return f"{_WORDS[ReasonKind.RECORDING_LIMIT][0]}, as {words}" if self.has_reached_limit else words

    @property
    def remedy(self) -> str:
        return _WORDS[self.kind][1]

    @property
    def branch(self) -> str:
        words = _BRANCHES[self.kind].format(self.subject) if self.kind in _BRANCHES else self.clause
        return words + (f": {self.detail}" if self.detail else "")


class CompiledFunction(NamedTuple):
    """A function or module that the user compiled. Its backward pass counts as a separate function."""

    name: str
    place: Location | None
    is_backward: bool = False

    @property
    def file(self) -> str | None:
        return self.place.file if self.place else None

    @property
    def mention(self) -> str:
        return f"the backward pass of `{self.name}`" if self.is_backward else f"`{self.name}`"

    @property
    def label(self) -> str:
        return f"{self.name}, backward" if self.is_backward else self.name


class Run(NamedTuple):
    """The outcome of the part of a call that one graph covers.

    `graph` and `parent` are the numbers of that graph and of its parent in the tree. `weight` returns a parameter of
    the model that is being recorded, for as long as the parameter lives.
    """

    outcome: str
    reason: Reason | None = None
    graph: int | None = None
    parent: int | None = None
    weight: Callable[[], object] | None = None

    @classmethod
    def without_graph(cls, reason: Reason) -> "Run":
        return cls(NO_GRAPH, reason)


class CallSite(NamedTuple):
    """A call of a compiled function, with the number of the graph that it ran."""

    function: CompiledFunction
    place: Location | None
    graph: int | None = None

    def __str__(self) -> str:
        what = self.function.mention if self.function.is_backward else f"the call of {self.function.mention}"
        return f"{what} at {self.place.short}" if self.place else what


class LostOutput(NamedTuple):
    """An output of a compiled call, whose memory was overwritten by a call in a later step."""

    name: str | None
    given_by: CallSite
    overwritten_by: CallSite
    torch_raises: bool = False

    @property
    def history(self) -> str:
        is_again = self.given_by[:2] == self.overwritten_by[:2]
        by = "the next such call" if is_again else self.overwritten_by
        return f"{f'`{self.name}`' if self.name else 'A tensor'}, which {self.given_by} gave, was overwritten by {by}"

    @property
    def remedy(self) -> str:
        if self.given_by.function.is_backward:
            return (
                "To accumulate gradients, give each parameter a .grad of its own first, such as torch.zeros_like(p), "
                "and clear it with zero_grad(set_to_none=False). cudagraph_mark_step_begin() does not help."
            )
        clone = "Clone it outside the compiled function before the next call"
        marking = "call torch.compiler.cudagraph_mark_step_begin() before each step, and not between them"
        if self.given_by.function != self.overwritten_by.function or self.given_by.place != self.overwritten_by.place:
            return f"{clone}. If both calls are of one step, {marking}."
        return (
            f"{clone}. If the function made it to keep, make it beforehand and update it with `copy_`; for an "
            "optimiser's state, take one eager step first. cudagraph_mark_step_begin() does not help across steps."
        )

    @property
    def note(self) -> str:
        """Return the text to append to torch's own error."""
        return f"\ncudagraph-inspector: {self.history}. {self.remedy}"


@dataclass(frozen=True)
class Piece:
    """A partition of a compiled function: a graph, or eager code with the reasons why it has no graph."""

    launches: int
    reasons: tuple[Reason, ...] = ()


@dataclass
class Recording:
    """A node in the tree of recordings. `graph` and `parent` are graph numbers, or in a trace indices of graphs."""

    function: CompiledFunction
    graph: int
    parent: int | None
    reason: Reason | None
    replays: int = 0


@dataclass
class ReasonTally:
    """A reason, the number of calls that had it, and the place of the latest such call.

    `launches` counts the launches that the reason keeps out of graphs in one call.
    """

    reason: Reason
    calls: int = 0
    launches: int = 0
    called_at: Location | None = None


@dataclass
class FunctionStats:
    """The statistics of one compiled function.

    `outcomes` counts its calls by outcome. A call with several graphs counts as its least advanced one.
    """

    function: CompiledFunction
    outcomes: dict[str, int] = field(default_factory=lambda: dict.fromkeys(OUTCOMES, 0))
    # `skips` says why all or part of it ran without a graph, and `repeats` why it was warmed up or recorded again.
    skips: list[ReasonTally] = field(default_factory=list)
    repeats: list[ReasonTally] = field(default_factory=list)
    # This counts the latest consecutive calls that torch took for part of the same step.
    stuck: ReasonTally | None = None
    # This is empty unless the compiler partitioned the function.
    pieces: tuple[Piece, ...] = ()

    @property
    def calls(self) -> int:
        return sum(self.outcomes.values())

    @property
    def sentence(self) -> str:
        function = self.function
        graphs = sum(not piece.reasons for piece in self.pieces)
        counts = wording.listed([f"{count:,} {outcome}" for outcome, count in self.outcomes.items() if count])
        where = f" ({function.place.short})" if function.place else ""
        sentence = f"{wording.capitalized(function.mention)}{where} had {wording.count(self.calls, 'call')}: {counts}."
        if graphs:
            sentence += f" It runs as {wording.count(graphs, 'graph')} and some eager code."
        harmless = wording.listed(
            list(dict.fromkeys(skip.reason.clause for skip in self.skips if skip.reason.is_harmless))
        )
        return sentence + (f" What runs outside graphs does so because {harmless}." if harmless else "")
