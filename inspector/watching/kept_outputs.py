"""Decide whether an operator reads an output that the program kept from an earlier replay."""

import ast
import collections
import functools
import sys
import types
import weakref
from collections.abc import Container
from typing import Any

from ..graphs.checker import Checker
from ..graphs.graph_record import GraphRecord
from ..integrations.events import ArrayAccess
from ..model.addresses import AddressRange
from ..model.events import Access, GraphHistory, KeptOutput, OutputValue, RepeatedOperand, Replayed
from ..model.location import Location
from ..variables.files import innermost_users_frame, is_inspectors_file, is_users_file, users_frames
from ..variables.paths import Path
from ..variables.reads.source import COMPREHENSIONS, body_of, end_of, position_of, start_of
from ..variables.reads.stores import Name, name_of
from ..variables.scan import describe, follow
from ..variables.scope import FrameVariables
from .concurrent_callers import ConcurrentCallers, Offsets, offsets_of
from .destination_views import destination_views
from .hub import Hub
from .kept_names import KeptNames
from .stamps import Stamp, Stamps
from .statement_names import arrays_named_in, is_true_now, variables_in_call


class KeptOutputs:
    """A detector of stale reads.

    A view has a stamp, but `best = y` makes no view, so `KeptNames` judges its assignment instead.
    """

    def __init__(self, hub: Hub, stamps: Stamps) -> None:
        self._hub, self._stamps = hub, stamps
        # For each graph, the instruction that each of the user's functions was at during its latest replay.
        self._replay_stacks: weakref.WeakKeyDictionary[GraphRecord, Offsets] = weakref.WeakKeyDictionary()
        self._callers = ConcurrentCallers()
        # For each value, the cached verdicts on the statements that read it, and the last two replays after which it
        # was read.
        self._verdicts: weakref.WeakKeyDictionary[OutputValue, dict[object, Any]] = weakref.WeakKeyDictionary()
        self._read_after: weakref.WeakKeyDictionary[OutputValue, tuple[int, int]] = weakref.WeakKeyDictionary()

    def before_replay(self, graph: GraphRecord, history: GraphHistory) -> None:
        frames = users_frames()
        self._stamps.before_replay(history, destination_views(frames, self._replay_stacks.get(graph, {})))
        if not graph.replays:
            graph.dependencies.references.learn(self._stamps.static_views(history))
        self._replay_stacks[graph] = stack = offsets_of(frames)
        self._callers.before_replay(graph, stack)

    def judge(self, touch: ArrayAccess, value: OutputValue, place: Location | None) -> KeptOutput | None:
        latest, graph = value.producer.last_replay, self._hub.graphs.get(value.producer.id.number)
        is_new = self._stamps.stamp_of(touch.view, value) is None
        stamp = self._stamps.stale_since(touch.view, touch.base, value, touch.array.range, touch.writes)
        if latest is None or not touch.reads:
            return None
        earlier, last = self._read_after.get(value, (0, 0))
        self._read_after[value] = (earlier, last) if last == latest.count else (last, latest.count)
        if graph and last != latest.count and latest.count > 1:
            self._hub.report(Checker(graph).faults_at_read(), graph, latest.origin.place)
        if graph and (caller := self._callers.overtaken_by(graph, value, self._replay_stacks.get(graph, {}))):
            return KeptOutput(None, False, overtaken_by=caller)
        name = None
        if stamp is None and is_new and self._stamps.made_earlier(value):
            stamp, name = self._stale_source(touch, value, graph)
        if stamp and stamp.replay:
            # Several graphs may write a preallocated output, so a count of replays would not tell whose was meant.
            return KeptOutput(None if value.is_preallocated else stamp.replay, stamp.is_handed_out, name)
        return self._through_variable(graph, value, latest, place) if graph else None

    def _stale_source(
        self, touch: ArrayAccess, value: OutputValue, graph: GraphRecord | None
    ) -> tuple[Stamp | None, str | None]:
        """Return the stamp and name of the kept view that a new one was made from, as in `kept.detach().cpu()`.

        No hook sees a view being made, but the statement shows where it came from.
        """
        if (frame := innermost_users_frame(sys._getframe())) is None:
            return None, None
        stack = self._replay_stacks.get(graph, {}) if graph else {}
        # In `step(previous).cpu()`, the new view is the statement's own result.
        has_replayed = frame.f_code in stack and _in_one_statement(frame, stack[frame.f_code])
        stale: list[tuple[Stamp | None, str | None]] = []
        for found in arrays_named_in(frame):
            stamp = self._stamps.stamp_of(found.value, value)
            if not (stamp and found.read and stamp.range.overlaps(touch.array.range)):
                continue
            if stamp.is_handed_out and stamp.replay and stamp.replay is not value.producer.last_replay:
                return stamp, found.read.path.name
            source = None if has_replayed else self._stamps.stale_since(found.value, None, value, stamp.range, False)
            stale.append((source, found.read.path.name))
        return stale[0] if stale and all(source for source, _ in stale) else (None, None)

    def _through_variable(
        self, graph: GraphRecord, value: OutputValue, latest: Replayed, place: Location | None
    ) -> KeptOutput | None:
        holders = graph.dependencies.references.holders_of(value.range)
        older = [path for path, since in holders.items() if since < latest.count]
        if not older or not (stack := self._replay_stacks.get(graph)):
            return None
        frames, verdicts = users_frames(), self._verdicts.setdefault(value, {})
        # Code objects hash their contents each time, so the key has their ids.
        key = (place, *((id(frame.f_code), frame.f_lasti) for frame in frames), *stack.values(), *holders, len(older))
        stale, relied_on = verdicts.get(key, (None, None))
        if relied_on is None or not all(_holds(test, code, frames) for test, code in relied_on):
            relied_on = []

            def holds(test: ast.expr, code: types.CodeType) -> bool:
                if is_true := _holds(test, code, frames):
                    relied_on.append((test, code))
                return is_true

            newest = max((since for path, since in holders.items() if not path.steps), default=0)
            superseded = [name_of(path) for path in older if not path.steps and holders[path] < newest]
            replayed_at = {code: position_of(code, offset) for code, offset in stack.items()}
            names = KeptNames(replayed_at, [name_of(path) for path in older], superseded, holds)
            verdicts[key] = stale, _ = _kept_name(names, frames, stack, value.range), relied_on
        return KeptOutput(None, False, "".join(stale)) if stale else None

    def repeats_among(
        self, touches: list[ArrayAccess], accesses: list[Access], place: Location | None
    ) -> list[RepeatedOperand]:
        """Return the outputs that one operator is given more than once as the very same tensor."""
        pairs = zip(touches, accesses, strict=True)
        read = ((a.value, id(touch.view)) for touch, a in pairs if a.value and not a.writes and not a.kept)
        found = []
        for (value, identity), times in collections.Counter(read).items():
            if times > 1:
                earlier, last = self._read_after.get(value, (0, 0))
                found.append(
                    RepeatedOperand(
                        value, times, last - earlier, functools.partial(self._names, value, identity, place)
                    )
                )
        return found

    def _names(self, value: OutputValue, identity: int, place: Location | None) -> list[str] | None:
        """Return the tensor's names on the user's line, or None if it has none and a library called the operator."""
        verdicts = self._verdicts.setdefault(value, {})
        if place not in verdicts:
            caller = sys._getframe(1)
            while caller.f_back and is_inspectors_file(caller.f_code.co_filename):
                caller = caller.f_back
            frames = users_frames()[:1]
            found = (found for frame in frames for found in arrays_named_in(frame) if id(found.value) == identity)
            names = [array.read.path.name for array in found if array.read]
            verdicts[place] = names or ([] if caller in frames else None)
        return verdicts[place]


def _holds(test: ast.expr, code: types.CodeType, frames: list[types.FrameType]) -> bool:
    frame = next((frame for frame in frames if frame.f_code is code), None)
    return frame is not None and is_true_now(test, frame)


def _in_one_statement(frame: types.FrameType, offset: int) -> bool:
    position = position_of(frame.f_code, offset)
    nodes = (statement.node for statement in body_of(frame.f_code).by_line.get(frame.f_lineno, []))
    return any(start_of(node) < position <= end_of(node) and not hasattr(node, "body") for node in nodes)


def _kept_name(
    names: KeptNames, frames: list[types.FrameType], replaying: Container[types.CodeType], span: AddressRange
) -> Name | None:
    """Return the kept name through which the running statement reads `span`, or through which a helper was given it."""
    running = {frame.f_code: position_of(frame.f_code, frame.f_lasti) for frame in reversed(frames)}
    is_in_helper = False
    for frame in frames:
        code, found = frame.f_code, []
        for path in _paths_into(span, frame, only_in_call=is_in_helper):
            kept = names.left_behind(name_of(path), running, _methods_of_holder(path, frame))
            found.append(kept or (names.kept(name_of(path), code, running[code]) if code in replaying else None))
        # A helper that was given a fresh name too may be reading only that one.
        if any(found) and (all(found) or not is_in_helper):
            return next(filter(None, found))
        if code in replaying:
            return None
        is_in_helper |= code.co_name not in COMPREHENSIONS
    return None


def _paths_into(span: AddressRange, frame: types.FrameType, only_in_call: bool) -> list[Path]:
    """Return the paths that lead into `span` from the frame's statement, or only from the call that it is making."""
    arrays = ((describe(found.value), found.read) for found in arrays_named_in(frame))
    paths = [read.path for array, read in arrays if read and array and span.holds(array.address)]
    roots = variables_in_call(frame) if only_in_call else None
    return [path for path in paths if roots is None or path.root in roots]


def _methods_of_holder(path: Path, frame: types.FrameType) -> list[types.CodeType]:
    classes = type(follow(FrameVariables(frame), path.holder)).__mro__ if path.steps else ()
    functions = (value for kind in classes for value in vars(kind).values() if type(value) is types.FunctionType)
    return [function.__code__ for function in functions if is_users_file(function.__code__.co_filename)]
