"""Find every statement that a capture would refuse, from one eager run that is then undone."""

import collections
import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace

from .. import integrations
from ..capturing import captures, releases
from ..capturing.bound_stream import BoundStream
from ..capturing.capture import warm_up
from ..capturing.failure import statement_of, with_name
from ..capturing.options import Options
from ..capturing.program import Program
from ..capturing.stacks import RawStack, Stacks, users_part
from ..driver import memory
from ..errors import InspectorError
from ..interrupts import interruptible
from ..model import wording
from ..model.facts import Blocker, CaptureFailure
from ..model.findings import Finding, Gap, Report
from ..model.snapshot import Snapshot
from ..rules.capture_invalidated import blocker_finding, observed_cause
from ..variables.checkpoints import contents
from ..variables.checkpoints.reach import Reach
from ..variables.checkpoints.saved import SavedState
from ..variables.files import place_in_library
from ..variables.scan import scan_variables
from ..variables.usage import VariableUsage
from .saved_state import refuse_unless_it_fits, restoring
from .target import read_array, write_arrays

_ONLY_TORCH = "Only torch's operators and waits were watched. A capture may still refuse another library's call."


def find_blockers(program: Program, options: Options) -> Report:
    __tracebackhide__ = True
    captures.refuse_during_user_capture("Running the cell")
    usage = VariableUsage.of(program)
    stacks = Stacks(program)
    thread = threading.get_ident()
    seen: list[tuple[Blocker, RawStack]] = []

    def note(blocker: Blocker) -> None:
        # The backward pass runs on another thread, so take the stack of the thread that runs the cell.
        seen.append((blocker, stacks.of_frame(sys._current_frames()[thread])))

    bound = BoundStream(options, usage.imports, blocking=False)
    try:
        with bound.running_cell(), contextlib.ExitStack() as hooks:
            saved = _saved_state(program, bound)
            hooks.enter_context(restoring(saved, bound.context, bound.own_stream))
            offered = (library.finding_blockers(bound.stream, note) for library in integrations.loaded())
            finders = [finder for finder in offered if finder]
            if not finders:
                raise InspectorError("Nothing ran, because blockers can be found only in code that uses PyTorch.")
            warm_up(program, usage, bound, options.warmup)
            before = scan_variables(program.variables, usage.names, only_first=True)
            for finder in finders:
                hooks.enter_context(finder)
            interruptible(program.run)
    finally:
        bound.release_later()
        releases.flush()
    snapshot = Snapshot(name=program.name, source=program.source, file=program.file)
    named = [(with_name(blocker, before), stacks.locations(raw)) for blocker, raw in seen]
    failures = (
        CaptureFailure(stack[0].line if stack else None, stack=stack, statement=statement_of(stack), blocker=blocker)
        for blocker, stack in named
    )
    return Report(
        _one_for_each_statement(snapshot, list(failures)),
        [Gap(note, "limit") for note in (_ONLY_TORCH, saved.outcome.exceptions) if note],
    )


def _one_for_each_statement(snapshot: Snapshot, failures: list[CaptureFailure]) -> Iterator[Finding]:
    alike = collections.defaultdict(list)
    for failure in failures:
        remedy = (observed_cause(failure.blocker, failure.stack) or ("", ""))[1]
        alike[failure.line, users_part(failure.stack), place_in_library(failure.stack), remedy].append(failure)
    for (_, _, place, _), group in alike.items():
        finding = blocker_finding(snapshot, group[0], len(group))
        if place:
            statement = f"`{wording.clipped(place.quoted.text, 80)}`, " if place.quoted.text else ""
            finding = replace(finding, message=f"{finding.message} Inside the library it is {statement}at {place}.")
        yield finding


def _saved_state(program: Program, bound: BoundStream) -> SavedState:
    bound.wait_until_idle()
    reach = Reach.of(program)
    arrays = [
        saved for saved in contents.arrays_in(reach) if saved.array.on_host or memory.is_reachable(saved.array.address)
    ]
    refuse_unless_it_fits(sum(saved.array.nbytes for saved in arrays))
    read, write = functools.partial(read_array, bound.own_stream), functools.partial(write_arrays, bound.own_stream)
    return SavedState(reach, arrays, reach.unrewindable, read, write)
