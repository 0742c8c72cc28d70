"""Turn a capture that went wrong into the exception that the user should see."""

import re
import traceback
from collections.abc import Iterator

from .. import rules
from ..driver import streams
from ..driver.api import error_name
from ..errors import CaptureError, InspectorError
from ..model.facts import Facts, Failure
from ..model.snapshot import Snapshot
from ..rules.capture_invalidated import is_refusal
from .placement import Placement
from .program import Program
from .take import Take
from .usage import is_users_file

_UNJOINED = 904
# How the bindings, the runtime and torch word the error that breaks a capture. 901 only ever follows one of these.
_CODES = {
    906: r"STREAM_?CAPTURE_?IMPLICIT|legacy stream depend|\b906\b",
    905: r"STREAM_?CAPTURE_?ISOLATION|uncaptured work|\b905\b",
    907: r"CAPTURED_?EVENT|last recorded in a capturing|\b907\b",
    900: r"STREAM_?CAPTURE_?UNSUPPORTED|not permitted when stream is capturing|\b900\b",
    1: r"INVALID_?VALUE|INVALID_?CONFIGURATION|invalid (configuration )?argument",
}
_HOUSEKEEPING_THREADS = re.compile(
    r"IOPub|Heartbeat|Control|Shell channel|subshell|IPythonHistory|ParentPoller|_watch_pipe_fd|emulated stream|"
    r"cudagraph|Inductor|tqdm|asyncio|Thread-\d+$|MainThread|pytest"
)


def exception_for(
    take: Take, program: Program, placement: Placement, snapshot: Snapshot, autograd_holders: list[str]
) -> BaseException:
    """The cell's own exception if it has nothing to do with capturing; else a CaptureError that explains."""
    error = take.error
    chain = list(_first_to_last(error))
    texts = [f"{type(each).__name__}: {each}" for each in chain]
    is_ours = take.lines.broken or not error or any(map(is_refusal, texts))
    if error and (not is_ours or not isinstance(error, Exception) or isinstance(error, InspectorError)):
        return error
    if take.lines.broken_line not in (None, _line_in(program, chain)):
        # A later line only met the capture that was already broken.
        chain, texts = [], []
    frames = [frame for each in chain[:1] for frame in traceback.extract_tb(each.__traceback__)]
    unjoined = None
    if take.end_code == _UNJOINED and not error:
        unjoined = tuple(number for number, node in enumerate(snapshot.nodes) if node["handle"] in take.unjoined)
        line = snapshot.nodes[unjoined[-1]]["line"] if unjoined else None
    else:
        line = snapshot.broken_at = take.lines.broken_line or _line_in(program, chain)
    joined = "\n".join(texts)
    code = next((code for code, pattern in _CODES.items() if re.search(pattern, joined, re.IGNORECASE)), None)
    code = code or (take.end_code if take.end_code != _UNJOINED or unjoined is not None else None)
    failure = Failure(
        line=line,
        errors=tuple(texts),
        code_lines=(program.source.get(line or 0, ""), *(f.line or "" for f in frames if is_users_file(f.filename))),
        library_lines=tuple(f"{each.filename}: {each.line}" for each in frames if not is_users_file(each.filename)),
        code=code,
        code_name=error_name(code) if code else None,
        unjoined_nodes=unjoined,
        mode=take.mode,
        other_threads=tuple(sorted(n for n in take.lines.threads if not _HOUSEKEEPING_THREADS.search(n))),
        autograd_holders=tuple(autograd_holders),
        cuda_works=streams.still_works(placement.own_stream, placement.context),
    )
    snapshot.report = rules.explain_failure(snapshot, Facts(failure=failure))
    raised = CaptureError(snapshot.report[0].quoted, line, snapshot.report, snapshot)
    raised.__cause__ = error if chain else None
    return raised


def _first_to_last(error: BaseException | None) -> Iterator[BaseException]:
    """Cleanup after the real error often raises again, with 901."""
    chain: list[BaseException] = []
    while error and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return reversed(chain)


def _line_in(program: Program, errors: list[BaseException]) -> int | None:
    """An error that a library caught and wrapped has none of the cell's frames, but its wrapper has."""
    frames = (frame for error in errors for frame in traceback.walk_tb(error.__traceback__))
    return next((line for frame, line in frames if frame.f_code in program.codes), None)
