"""Explain a capture that went wrong."""

import gc
import itertools
import re
import sys
import traceback
import types
from collections.abc import Iterator
from dataclasses import dataclass

from .. import rules
from ..driver.api import error_name
from ..errors import CaptureError, DefaultStreamError, InspectorError
from ..model.facts import Blocker, CaptureFailure, Facts, OtherDevice, OtherThreadCall
from ..model.location import Location, Stack
from ..model.snapshot import Snapshot
from ..rules.capture_invalidated import is_refusal
from ..variables import bytecode
from ..variables.files import is_inspectors_file, is_source_file, is_users_file
from ..variables.scan import Scan
from .stacks import RawStack, Stacks, users_part

UNJOINED = 904
_ENDED_A_CAPTURE = "_cudagraph_ended_a_capture"
_has_failed = False
# How the bindings, the runtime and torch word the error that breaks a capture. 901 only ever follows one of these.
_CODES = {
    906: r"STREAM_?CAPTURE_?IMPLICIT|legacy stream depend|\b906\b",
    905: r"STREAM_?CAPTURE_?ISOLATION|uncaptured work|\b905\b",
    907: r"CAPTURED_?EVENT|last recorded in a capturing|\b907\b",
    900: r"STREAM_?CAPTURE_?UNSUPPORTED|not permitted when stream is capturing|\b900\b",
    1: r"INVALID_?VALUE|INVALID_?CONFIGURATION|invalid (configuration )?argument",
}
_DRIVER_FUNCTION = re.compile(r"cu(da)?[A-Z]\w+")


@dataclass
class BrokenCapture:
    """The observations of a capture that gave no graph. `line` and `stack` say where it was invalidated."""

    snapshot: Snapshot
    stacks: Stacks
    is_invalidated: bool
    line: int | None
    stack: RawStack
    unjoined: set[int]
    threads: set[str]
    autograd_holders: list[str]
    blocker: Blocker | None
    other_device: OtherDevice | None
    intruder: OtherThreadCall | None

    def explained(
        self, error: BaseException | None, end_code: int | None, mode: str, cuda_works: bool
    ) -> BaseException:
        """Return a CaptureError that explains the failure, or the code's own exception if that is unrelated."""
        snapshot, chain = self.snapshot, list(exception_chain(error))
        texts = [f"{type(cause).__name__}: {cause}" for cause in chain]
        was_refused = any(isinstance(cause, DefaultStreamError) for cause in chain)
        is_ours = self.is_invalidated or was_refused or not error or any(map(is_refusal, texts))
        if error and (not is_ours or not isinstance(error, Exception) or isinstance(error, InspectorError)):
            return error
        raised_at = self._stack_of(chain)
        if self.line not in (None, raised_at[0][1] if raised_at else None):
            # The exception came from a later line, which only ran into the already broken capture.
            chain, texts, raised_at = [], [], ()
        unjoined, stack = None, self._blamed(raised_at)
        if end_code == UNJOINED and not error:
            unjoined = tuple(number for number, node in enumerate(snapshot.nodes) if node["handle"] in self.unjoined)
            # NCCL leaves such a node in every graph, which CUDA allows.
            unjoined = (
                tuple(number for number in unjoined if snapshot.nodes[number]["kind"] != "event_record") or unjoined
            )
            line = snapshot.nodes[unjoined[-1]]["line"] if unjoined else None
        else:
            line = snapshot.broken_at = self.line or (stack[0].line if stack else None)
        joined = "\n".join(texts)
        code = next((code for code, pattern in _CODES.items() if re.search(pattern, joined, re.IGNORECASE)), None)
        code = code or (end_code if end_code != UNJOINED or unjoined is not None else None)
        frames = [(frame.f_code, at) for cause in chain[:1] for frame, at in traceback.walk_tb(cause.__traceback__)]
        failure = CaptureFailure(
            line=line,
            errors=tuple(texts),
            calls=tuple(call for place in (*frames, *self.stack[-1:]) for call in _calls_at(*place)),
            code=code,
            code_name=error_name(code) if code else None,
            unjoined_nodes=unjoined,
            mode=mode,
            other_threads=tuple(sorted(self.threads)),
            autograd_holders=tuple(self.autograd_holders),
            cuda_works=cuda_works,
            stack=stack,
            statement=statement_of(stack),
            blocker=self.blocker if chain else None,
            was_refused=was_refused and bool(chain),
            other_device=self.other_device if chain else None,
            # Once the code has broken its own capture, other threads' calls are refused too.
            intruder=None if code else self.intruder,
        )
        snapshot.report = rules.explain_failure(snapshot, Facts(failure=failure))
        raised = CaptureError(snapshot.report[0].quoted, line, snapshot.report, snapshot)
        raised.__cause__ = error if chain else None
        return raised

    def _stack_of(self, errors: list[BaseException]) -> RawStack:
        """Return the stack of the first error that has the scope's frames. A library may have wrapped the original."""
        entries = [list(traceback.walk_tb(error.__traceback__)) for error in errors]
        if found := next(filter(None, map(self.stacks.of_traceback, entries)), ()):
            return found
        # A library that ends the capture itself does so before the error has reached the scope's frame.
        outer = self.stacks.of_frame(entries[0][0][0].f_back) if entries and entries[0] else ()
        return (*outer, *((frame.f_code, line) for frame, line in entries[0])) if outer else ()

    def _blamed(self, raised_at: RawStack) -> Stack:
        """Return the statement that broke the capture and the frames under it, even if a helper raised later."""
        broken, raised = self.stacks.locations(self.stack), self.stacks.locations(raised_at)
        if not broken or raised[: len(broken)] != broken:
            return broken or raised
        return (*broken, *itertools.takewhile(lambda place: not is_users_file(place.file or ""), raised[len(broken) :]))


def _calls_at(code: types.CodeType, line: int) -> Iterator[str]:
    """Yield what a statement calls. Driver functions have no frames, so they are found among the loaded names."""
    if not is_users_file(code.co_filename):
        yield f"{code.co_filename}:{code.co_name}"
    mentions = bytecode.mentions(code)
    last = max(
        (mention.last_line or line for mention in mentions if mention.kind == "call" and mention.line == line),
        default=line,
    )
    names = (
        mention.name
        for mention in mentions
        if mention.line in range(line, last + 1) and mention.kind not in ("constant", "local")
    )
    yield from filter(_DRIVER_FUNCTION.fullmatch, names)


def note_failure(error: BaseException) -> None:
    global _has_failed
    vars(error)[_ENDED_A_CAPTURE] = _has_failed = True


def release_last_failure() -> None:
    """Clear the frames of the last failed capture.

    A notebook keeps the last exception for %debug, and with its frames the failed attempt's autograd graph.

    The next backward pass would use that graph's AccumulateGrad nodes, on the failed capture's stream.
    """
    global _has_failed
    has_failed, _has_failed = _has_failed, False
    last = getattr(sys, "last_value", None)
    if not getattr(last, _ENDED_A_CAPTURE, False):
        if has_failed:
            # A later error has taken its place, but its frames are in a reference cycle.
            gc.collect()
        return
    for error in exception_chain(last):
        traceback.clear_frames(error.__traceback__)
        for frame, _ in traceback.walk_tb(error.__traceback__):
            # Before Python 3.13, the copy of the locals that IPython asked for is renewed only when it is read.
            frame.f_locals  # noqa: B018


def with_name(blocker: Blocker, scan: Scan) -> Blocker:
    names = (path.name for path, array in scan.arrays if array.address == blocker.operand)
    return blocker._replace(operand=next(names, None))


def intruder_from(thread: str, call: str, frames: list[Location]) -> OtherThreadCall:
    """Describe another thread's refused call, from the user's innermost statement, or else from the library's."""
    frames = [place for place in frames if not is_inspectors_file(place.file or "")]
    own = [at for at, place in enumerate(frames) if is_source_file(place.file or "")]
    return OtherThreadCall(thread, call, tuple(frames[own[-1] if own else -1 :]))


def statement_of(stack: Stack) -> tuple[Location, str] | None:
    own = users_part(stack)
    return (own[-1], own[-1].quoted.text) if own else None


def exception_chain(error: BaseException | None) -> Iterator[BaseException]:
    """Return an exception chain from its first error, since cleanup after the real error often raises 901."""
    chain: list[BaseException] = []
    while error and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return reversed(chain)
