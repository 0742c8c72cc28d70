"""Adds up the calls of compiled functions, and keeps the tree of their recordings."""

import copy

from ..model.compiled import (
    NO_GRAPH,
    OUTCOMES,
    RECORDED,
    REPLAYED,
    CompiledFunction,
    FunctionAccount,
    Reason,
    Recording,
    Run,
    Tallied,
    Why,
)
from ..model.events import CompiledCall

_MOST_FUNCTIONS, _MOST_REASONS = 1_000, 1_000
# A recording that is replayed this often was worth making.
_WORTHWHILE = 2
_STUCK = (Why.PENDING_BACKWARD, Why.STEP_NOT_MARKED)


class Accounts:
    """Takes a run's compiled calls, one at a time."""

    def __init__(self) -> None:
        self.recordings: dict[int, Recording] = {}
        self._functions: dict[CompiledFunction, FunctionAccount] = {}
        # By graph, the tally that its recording counts in until it has proved worthwhile.
        self._unproven: dict[int, Tallied] = {}

    def copies(self) -> list[FunctionAccount]:
        return copy.deepcopy(list(self._functions.values()))

    @property
    def functions(self) -> list[FunctionAccount]:
        return list(self._functions.values())

    def see(self, call: CompiledCall) -> None:
        if call.function not in self._functions and len(self._functions) >= _MOST_FUNCTIONS:
            return
        account = self._functions.get(call.function) or FunctionAccount(call.function)
        self._functions[call.function], account.pieces = account, call.pieces or account.pieces
        account.outcomes[min((each.outcome for each in call.runs), key=OUTCOMES.index, default=NO_GRAPH)] += 1
        skips = {each.reason: call.launches for each in call.runs if each.outcome == NO_GRAPH and each.reason}
        for piece in call.pieces:
            skips |= {each: skips.get(each, 0) + piece.launches for each in piece.reasons}
        for reason, launches in skips.items():
            _tally(account.skips, reason, call).launches = launches
        runs = [each for each in call.runs if each.outcome != NO_GRAPH]
        self._note_repeats(account, runs, call)
        for run in runs:
            self._note_in_tree(run, call.function)

    def _note_repeats(self, account: FunctionAccount, runs: list[Run], call: CompiledCall) -> None:
        reasons = {each.reason: each for each in reversed(runs) if each.reason}
        if stuck := next((each for each in reasons if each.kind in _STUCK), None):
            account.stuck = Tallied(stuck, account.stuck.calls + 1 if account.stuck else 1, 0, call.origin.place)
        elif any(each.outcome == REPLAYED for each in runs):
            account.stuck = None
        if call.function.is_backward:
            for each in self._functions.values():
                each.stuck = None
        for reason, run in reasons.items():
            if reason.kind not in _STUCK:
                tallied = _tally(account.repeats, reason, call)
                self._unproven |= {run.graph: tallied} if run.graph is not None else {}

    def _note_in_tree(self, run: Run, function: CompiledFunction) -> None:
        if run.outcome == RECORDED and run.graph is not None:
            self.recordings[run.graph] = Recording(function, run.graph, run.parent, run.reason)
        elif run.outcome == REPLAYED and run.graph in self.recordings:
            (recording := self.recordings[run.graph]).replays += 1
            if recording.replays == _WORTHWHILE and (tallied := self._unproven.pop(run.graph, None)):
                # A new size was warmed up first.
                tallied.calls = max(tallied.calls - 1 - (tallied.reason.kind is Why.NEW_SIZE), 0)


def _tally(tallies: list[Tallied], reason: Reason, call: CompiledCall) -> Tallied:
    found = next((each for each in reversed(tallies) if each.reason == reason), None) or Tallied(reason)
    if not found.calls and found not in tallies and len(tallies) < _MOST_REASONS:
        tallies.append(found)
    found.calls, found.called_at = found.calls + 1, call.origin.place
    return found
