"""Counts the calls of compiled functions by outcome, and keeps the tree of their graph recordings."""

import copy

from ..model.compiled import (
    NO_GRAPH,
    OUTCOMES,
    RECORDED,
    REPLAYED,
    CompiledFunction,
    FunctionStats,
    Reason,
    ReasonKind,
    ReasonTally,
    Recording,
    Run,
)
from ..model.events import CompiledCall

_MOST_FUNCTIONS, _MOST_REASONS = 1_000, 1_000
# A recording that is replayed this many times no longer counts as wasted.
_WORTHWHILE = 2
_STUCK = (ReasonKind.PENDING_BACKWARD, ReasonKind.STEP_NOT_MARKED)


class CompiledCallStats:
    """The call statistics of every compiled function in a run. `see` adds one call."""

    def __init__(self) -> None:
        self.recordings: dict[int, Recording] = {}
        self._functions: dict[CompiledFunction, FunctionStats] = {}
        # For each graph, this has the tally that counts its recording as wasted until it is replayed often enough.
        self._unproven: dict[int, ReasonTally] = {}

    def copies(self) -> list[FunctionStats]:
        return copy.deepcopy(list(self._functions.values()))

    @property
    def functions(self) -> list[FunctionStats]:
        return list(self._functions.values())

    def see(self, call: CompiledCall) -> None:
        if call.function not in self._functions and len(self._functions) >= _MOST_FUNCTIONS:
            return
        account = self._functions.get(call.function) or FunctionStats(call.function)
        self._functions[call.function] = account
        account.pieces = call.pieces or account.pieces
        account.outcomes[min((run.outcome for run in call.runs), key=OUTCOMES.index, default=NO_GRAPH)] += 1
        skips = {run.reason: call.launches for run in call.runs if run.outcome == NO_GRAPH and run.reason}
        for piece in call.pieces:
            skips |= {reason: skips.get(reason, 0) + piece.launches for reason in piece.reasons}
        for reason, launches in skips.items():
            _tally(account.skips, reason, call).launches = launches
        runs = [run for run in call.runs if run.outcome != NO_GRAPH]
        self._note_repeats(account, runs, call)
        for run in runs:
            self._note_in_tree(run, call.function)

    def _note_repeats(self, account: FunctionStats, runs: list[Run], call: CompiledCall) -> None:
        """Count the reasons why the call was warmed up or recorded instead of replayed."""
        reasons = {run.reason: run for run in reversed(runs) if run.reason}
        if stuck := next((reason for reason in reasons if reason.kind in _STUCK), None):
            account.stuck = ReasonTally(stuck, account.stuck.calls + 1 if account.stuck else 1, 0, call.origin.place)
        elif any(run.outcome == REPLAYED for run in runs):
            account.stuck = None
        if call.function.is_backward:
            for other in self._functions.values():
                other.stuck = None
        for reason, run in reasons.items():
            if reason.kind not in _STUCK:
                tallied = _tally(account.repeats, reason, call)
                if run.graph is not None:
                    self._unproven[run.graph] = tallied

    def _note_in_tree(self, run: Run, function: CompiledFunction) -> None:
        if run.outcome == RECORDED and run.graph is not None:
            self.recordings[run.graph] = Recording(function, run.graph, run.parent, run.reason)
        elif run.outcome == REPLAYED and run.graph in self.recordings:
            recording = self.recordings[run.graph]
            recording.replays += 1
            if recording.replays == _WORTHWHILE and (tallied := self._unproven.pop(run.graph, None)):
                # A new input size also cost one warm-up call before its recording.
                spent_calls = 2 if tallied.reason.kind is ReasonKind.NEW_SIZE else 1
                tallied.calls = max(tallied.calls - spent_calls, 0)


def _tally(tallies: list[ReasonTally], reason: Reason, call: CompiledCall) -> ReasonTally:
    """Count the call in the tally for `reason`, and return that tally."""
    found = next((tally for tally in reversed(tallies) if tally.reason == reason), None) or ReasonTally(reason)
    if not found.calls and found not in tallies and len(tallies) < _MOST_REASONS:
        tallies.append(found)
    found.calls += 1
    found.called_at = call.origin.place
    return found
