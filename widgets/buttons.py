"""Every button and field of a panel, as the rows of `BUTTONS`. To add one, add its action and its row to this file.

`Panel.press` checks that the row is allowed, and then runs its action on the thread that runs cells. An action reports
through the panel, or raises an `InspectorError`.
"""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from ..debug.first_nan import NanSearch
from ..errors import CaptureError, InspectorError, OptionError
from ..frontends.api.graph import LiveGraph
from ..graphs.replay import Replay
from ..graphs.update import UpdateResult
from ..model import wording
from ..model.mentions import describe_nodes
from ..render import export, text
from .event_loop import in_background
from .own_code import CapturedCode
from .results import Result
from .selection import Exceeds

if TYPE_CHECKING:
    from .failure_panel import FailurePanel
    from .live_panel import LivePanel
    from .panel import Panel

# A row appears in the bar, beside the result, in a node's Details, or in the menu of that name. The side pane's own
# scripts draw the PANE rows, and put the subject of each click in its fields.
BAR, RESULT, NODE, PANE = "bar", "result", "node", "pane"
COMPARE, DEBUG, MORE, EXPORT = "Compare with eager", "Debug", "More", "Export"


@dataclass(frozen=True)
class Row:
    """A row that is offered if the panel has the ability `needs` and `when(panel)` is true. A plain Row is a note."""

    label: str
    place: str
    needs: str
    about: str
    _: dataclasses.KW_ONLY
    when: Callable[[Any], object] = lambda panel: True

    def is_offered(self, panel: "Panel") -> bool:
        return self.needs in panel.abilities() and bool(self.when(panel))


@dataclass(frozen=True)
class Field(Row):
    """A checkbox, number or text input, by the type of `default`. Every click carries its value under `key`."""

    key: str
    default: bool | int | str


@dataclass(frozen=True)
class Button(Row):
    """A button that calls `action(panel, click)`.

    `code` returns the code that the action would run or export, which must match the cell above the panel. A button
    that `reruns` the code first warns of side effects that cannot be undone. While work is running, a button that
    `interrupts` acts at once, one that `queues` acts afterwards, and all others but exports are disabled.
    """

    action: Callable[[Any, "Click"], None]
    _: dataclasses.KW_ONLY
    code: Callable[[Any], CapturedCode] | None = None
    reruns: bool = False
    interrupts: bool = False
    queues: bool = False
    look: str = ""


class Click(NamedTuple):
    """The selected node and the fields' values at the time of a click."""

    node: int | None
    fields: dict[str, Any]

    @classmethod
    def of(cls, selected: str, fields: dict[str, Any]) -> "Click":
        defaults = {row.key: row.default for row in BUTTONS if isinstance(row, Field)}
        return cls(int(selected[1:]) if selected.startswith("n") else None, defaults | fields)


def drawn_controls(panel: "Panel") -> list[dict[str, Any]]:
    """Return the offered rows as data for static/controls.js."""
    controls = []
    for row in BUTTONS:
        if row.place == PANE or not row.is_offered(panel):
            continue
        control: dict[str, Any] = {"label": row.label, "place": row.place, "about": row.about}
        if isinstance(row, Field):
            control |= {"key": row.key, "value": row.default}
        elif isinstance(row, Button):
            is_disabled = panel.is_busy and not (row.interrupts or row.queues or row.needs == "export")
            control |= {
                "look": row.look,
                "interrupts": row.interrupts,
                "queues": row.queues,
                "is_disabled": is_disabled,
            }
        controls.append(control)
    return controls


def _replay(panel: "LivePanel", click: Click) -> None:
    count = click.fields["count"] or 0
    if count < 1 or count % 1:
        raise OptionError(f"Nothing ran: the number of replays must be 1, 2, 3 and so on, not {count:g}.")
    progress = Replay(int(count))

    def describe_progress(has_stopped: bool) -> str:
        nodes = [] if panel.graph.closed or progress.done else progress.running_nodes()
        panel.select(nodes[0] if nodes else None)
        inside = f", in {describe_nodes(panel.snapshot, nodes)}" if nodes else ""
        count, state = (progress.launched, "launched") if has_stopped else (progress.done, "done")
        return f"with {count:,} of {wording.count(progress.total, 'replay')} {state}{inside}"

    _leave_diff(panel)
    work = panel.graph.replay_in_slices(progress, marked=progress.total if click.fields["locate"] else 0)
    panel.runner.start(work, describe_progress, lambda _: panel.report_outcome(progress))


def _stop(panel: "LivePanel", click: Click) -> None:
    panel.queued.clear()
    panel.runner.stop()


def _leave_diff(panel: "LivePanel") -> None:
    """Show the graph again if a diff is shown, since a diff numbers its nodes differently."""
    if panel.snapshot.is_diff:
        panel.refresh()


def _update(panel: "LivePanel", update: Callable[[], UpdateResult]) -> None:
    try:
        result = update()
    except Exception as error:
        if isinstance(error, InspectorError) and not isinstance(error, CaptureError):
            raise
        why = error if isinstance(error, CaptureError) else f"The cell raised {type(error).__name__}: {error}"
        _leave_diff(panel)
        return panel.show(Result(f"Exec update failed, and the old graph is unharmed. {why}", "error"))
    panel.refresh()
    return panel.report_outcome(result)


def _validate(panel: "LivePanel", click: Click) -> None:
    panel.refresh()
    failed = {"cannot-instantiate", "code-unloaded", "context-lost"} & {finding.rule for finding in panel.report}
    instantiates = " The graph instantiates." if panel.graph.device and not failed else ""
    panel.draw(opens_findings=bool(panel.report))
    verdict = f"Validity at {time.strftime('%H:%M:%S')}: {text.verdict(panel.report)}.{instantiates}"
    panel.say(verdict, text.tone(panel.report))


def _deep(panel: "LivePanel", click: Click) -> None:
    panel.start_tool(panel.graph.validate_deeply_in_slices(), panel.report_outcome)


def _verify(panel: "LivePanel", click: Click) -> None:
    panel.start_tool(panel.graph.debugger.verify(), panel.report_outcome)


def _step(panel: "LivePanel", click: Click, until: int | None = None) -> None:
    panel.start_tool(panel.graph.debugger.step(where=until), lambda position: panel.say(repr(position)))


def _run_to_selected(panel: "LivePanel", click: Click) -> None:
    if click.node is None or panel.snapshot.is_diff:
        raise InspectorError("Click the node to run to first.")
    _step(panel, click, click.node)


def _find_nan(panel: "LivePanel", click: Click) -> None:
    def done(search: NanSearch) -> None:
        is_whole = search.is_complete and not search.not_restored
        tone = "error" if search.node is not None else "good" if is_whole else "warning"
        panel.say(search.message, tone, nan_node=search.node)
        panel.select(search.node)

    _leave_diff(panel)
    panel.start_tool(panel.graph.debugger.find_nan(), done)


def _profile(panel: "LivePanel", click: Click) -> None:
    panel.start_tool(panel.graph.debugger.profile(), lambda profile: panel.say(repr(profile)))


def _show_values(panel: "LivePanel", click: Click) -> None:
    if click.node is not None:
        shown = panel.own_parts["values"]
        earlier = shown["dtype"] if shown.get("id") == f"n{click.node}" else ""
        panel.show_values(click.node, click.fields.get("dtype", earlier) or None)


def _probe(panel: "LivePanel", click: Click) -> None:
    probe = panel.graph.probe(click.fields["where"])
    panel.refresh()
    panel.open_probes()
    panel.say(f"Each replay now keeps {probe.mention} and its statistics. Press Replay.")


def _remove_probe(panel: "LivePanel", click: Click) -> None:
    (probe := panel.graph.probes[click.fields["where"]]).remove()
    panel.refresh()
    panel.say(f"Removed the probe on {probe.mention}.")


def _stop_when(panel: "LivePanel", click: Click) -> None:
    probe, stop = panel.graph.probes[click.fields["where"]], click.fields["stop"]
    probe.stop = Exceeds(_number(click.fields["limit"])) if stop == "limit" else stop or None
    panel.refresh()
    panel.say(f"The probe on {probe.mention} {'may now stop a' if stop else 'stops no'} run of replays.")


def _number(text: str) -> float:
    for parse in (functools.partial(int, base=0), float):
        with contextlib.suppress(ValueError):
            return parse(text)
    raise OptionError(f"Nothing changed: {text!r} is not a number.")


def _editing(change: Callable[[LiveGraph, Click], str]) -> Callable[["LivePanel", Click], None]:
    """Make a button's action from `change`, which edits the graph and returns the sentence to show."""

    def action(panel: "LivePanel", click: Click) -> None:
        sentence = change(panel.graph, click)
        panel.tool_results.mark_stale("the graph was edited")
        panel.refresh()
        panel.say(wording.capitalized(sentence))

    return action


def _edit(graph: LiveGraph, click: Click) -> str:
    if click.node is None:
        raise InspectorError("Click the node to edit first.")
    return f"{graph.edit(click.node, click.fields['argument'], _number(click.fields['text']))}."


def _copy_code(panel: "LivePanel", click: Click) -> None:
    program = panel.graph.to_code()
    panel.copy_to_clipboard(program)
    where = "It stands under the picture, and is in your clipboard if the browser allows."
    panel.say(
        f"This program makes the same graph without the inspector. {where}", "good", has_used_code=True, program=program
    )


def _close(panel: "LivePanel", click: Click) -> None:
    panel.graph.close()
    panel.refresh()
    panel.show(Result("Closed. The inspector no longer holds this graph or any memory for it."))


def _list_blockers(panel: "FailurePanel", click: Click) -> None:
    found = panel.find_blockers()
    panel.present(dataclasses.replace(panel.snapshot, report=found.report))
    panel.draw(opens_findings=True)
    panel.say(found.notes[0], "warning", has_used_code=True)


def _export(form: str, panel: "Panel", click: Click) -> None:
    def progress(done: int, total: int) -> None:
        panel.show(Result(f"Drawing the folds for the page: {100 * done // max(total, 1)}%", "busy"))

    def write() -> None:
        panel.download(form, export.export(snapshot, form, progress))

    snapshot = panel.snapshot
    panel.show(Result("Exporting…", "busy"))
    in_background(lambda: panel.guarded(write), "export")


def _own_code(panel: "Panel") -> CapturedCode:
    return panel.code


def _code_to_update_to(panel: "LivePanel") -> CapturedCode:
    return panel.code_to_update_to


# fmt: off
BUTTONS: list[Row] = [
    Button("Replay", BAR, "replay", "Check the graph, then launch it", _replay, look="primary"),
    Field("×", BAR, "replay", "How many times", "count", 1),
    Button("Exec update", BAR, "update",
           "Capture the same code again with today's variables, and update the graph in place",
           lambda panel, _: _update(panel, panel.graph.update_from_cell), code=_code_to_update_to),
    Button("Validity", BAR, "check", "Would a replay be right now? Checks memory and variables, and runs nothing",
           _validate),
    Button("List all blockers", BAR, "blockers",
           "Run the cell once eagerly, list all that a capture would refuse, and undo the run",
           _list_blockers, code=_own_code),

    Button("Deep", COMPARE, "rerun", "Would the code still make this graph? Runs it again, and compares the work",
           _deep, code=_own_code, reruns=True),
    Button("Verify", COMPARE, "rerun", "Does the graph give the right values? Compares three replays with eager runs",
           _verify, code=_own_code, reruns=True),

    Button("Step", DEBUG, "step", "Run the next node", _step),
    Button("Run to here", DEBUG, "step", "Run up to and including the selected node", _run_to_selected),
    Button("First NaN", DEBUG, "step", "Find the node that first makes a NaN or Inf", _find_nan),
    Button("Profile", DEBUG, "step", "Time each node", _profile, code=_own_code, reruns=True),
    Button("Trace", DEBUG, "step", "Download the profile, for ui.perfetto.dev",
           lambda panel, _: panel.download("trace.json", panel.graph.last_profile.trace()),
           when=lambda panel: panel.graph.last_profile),
    Field("Locate faults in each replay", DEBUG, "step",
          "Launch with markers, so that a fault names its node. A first launch always does.", "locate", False),

    Button("Copy as code", MORE, "export_code", "The cell as a plain torch or CuPy program",
           _copy_code, code=_own_code),
    Button("Close", MORE, "close", "Free the graph and the memory that it holds", _close),

    Button("Page (.html)", EXPORT, "export", "Works offline, with search and details",
           functools.partial(_export, "html")),
    Button("Picture (.svg)", EXPORT, "export", "The first picture", functools.partial(_export, "svg")),
    Button("Graphviz (.dot)", EXPORT, "export", "Every node and edge", functools.partial(_export, "dot")),
    Button("Snapshot (.json)", EXPORT, "export", "Opens here again, with no GPU", functools.partial(_export, "json")),
    Row("", EXPORT, "export",
        "An export has source lines, variable names and kernel arguments, and no array contents."),

    Button("Stop", RESULT, "replay", "End the run, or the wait for it", _stop,
           when=lambda panel: panel.is_busy, interrupts=True, look="danger"),
    Button("Instantiate the new graph", RESULT, "update", "Replace the old graph",
           lambda panel, _: _update(panel, panel.graph.reinstantiate),
           when=lambda panel: panel.has_refused_update, code=_code_to_update_to),
    Button("Show diff", RESULT, "check", "What Deep or the last update found changed",
           lambda panel, _: panel.show_diff(),
           when=lambda panel: not panel.snapshot.is_diff and panel.tool_results.last_diff(panel.graph)),
    Button("Undo", RESULT, "edit", "Take back the last edit", _editing(lambda graph, _: f"Undone: {graph.undo()}."),
           when=lambda panel: panel.graph.record.edits.history),
    Button("Show edits", RESULT, "edit", "As a diff against the captured graph", lambda panel, _: panel.show_edits(),
           when=lambda panel: panel.graph.edits and not panel.snapshot.is_diff),
    Button("Show graph", RESULT, "check", "Leave the diff", lambda panel, _: panel.refresh(),
           when=lambda panel: panel.snapshot.is_diff),
    Button("Show the values there", RESULT, "step",
           "Really run the graph up to that node, and show what its buffers then hold",
           lambda panel, click: _step(panel, click, panel.result.nan_node),
           when=lambda panel: panel.result.nan_node is not None and not panel.result.is_stale),
    Button("Next node", RESULT, "step", "Run the next node", _step, queues=True,
           when=lambda panel: panel.graph.position and panel.graph.position.next is not None),

    Button("Show values", NODE, "step", "Summarise this node's buffers as they are now", _show_values,
           when=lambda panel: not panel.snapshot.is_diff),

    Button("Probe", PANE, "probe", "", _probe),
    Button("Remove probe", PANE, "probe", "", _remove_probe),
    Button("Stop when", PANE, "probe", "", _stop_when),
    Button("Edit", PANE, "edit", "", _editing(_edit)),
    Button("Switch off", PANE, "edit", "", _editing(lambda graph, click: f"{graph.disable(click.fields['where'])}.")),
    Button("Switch on", PANE, "edit", "", _editing(lambda graph, click: f"{graph.enable(click.fields['where'])}.")),
    Button("Fix", PANE, "edit", "", _editing(lambda graph, click: f"{graph.fix(click.fields['subject'])}.")),
]
# fmt: on
