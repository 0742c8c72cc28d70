"""The IPython magics `%%cudagraph`, `%cudagraph` and `%cudagraph_watch`."""

import os
import sys
from pathlib import Path
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, line_magic, magics_class, no_var_expand

from ...analysis.diff import Diff
from ...capturing import current, releases
from ...capturing.options import Options
from ...capturing.program import Program
from ...driver import availability
from ...driver.context import Context
from ...errors import CaptureError, InspectorError, OptionError, ReplayError
from ...graphs.cut_short import note_error
from ...graphs.update import UpdateResult
from ...model import wording
from ...model.formats.files import file_and_choice, load
from ...model.snapshot import Snapshot
from ...model.trace import Trace
from ...variables.files import counting_as_source
from ...variables.scan import describe, holds_device_array
from ...variables.scope import Variables
from ...watching.terminal import print_finding
from ..api.adopt import adopt_in
from ..api.capture import capture_program
from ..api.checks import blockers_of
from ..api.device_graph import DeviceGraph
from ..api.graph import LiveGraph
from ..api.watch import Watch
from . import arguments
from .cell import compile_cell
from .screen import Screen
from .tracebacks import from_users_frame, without_our_frames


@magics_class
class CudaGraphMagics(Magics):
    """The magics of one IPython shell, with each cell's latest graph."""

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._screen = Screen(shell)
        # Each cell's latest graph is keyed by the frontend's cell id, or by the cell's text if there are no ids.
        self._graphs: dict[str, LiveGraph] = {}
        self._cell_id: str | None = None
        self._watch: Watch | None = None
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)

    def _before_cell(self, info: Any) -> None:
        self._screen.before_cell(getattr(info, "cell_id", None), info.raw_cell or "")
        is_ours = (info.raw_cell or "").lstrip().startswith("%%cudagraph")
        self._cell_id = getattr(info, "cell_id", None) if is_ours else None

    def _after_cell(self, result: Any) -> None:
        self._graphs = {key: graph for key, graph in self._graphs.items() if not graph.closed}
        note_error(getattr(result, "error_in_exec", None))
        number = getattr(result, "execution_count", None)
        for graph in {*self._graphs.values(), *self._screen.graphs()}:
            graph.after_cell(f"In [{number}]" if number else "an earlier cell")
        self._screen.after_cell()
        releases.flush()

    @no_var_expand
    @cell_magic("cudagraph")
    def capture_cell(self, line: str, cell: str) -> Any:
        """Capture the cell into a CUDA graph, bind it to NAME, and show it with Replay, Exec update and Validity."""
        __tracebackhide__ = True
        key = self._cell_id or f"{line}\n{cell}"
        try:
            with counting_as_source(arguments.parse(line, self.shell.user_ns)[0].source):
                return self._capture_cell(line, cell, key)
        except OptionError as error:
            raise UsageError(str(error)) from None
        except InspectorError as error:
            if isinstance(error, CaptureError) and error.snapshot and "--quiet" not in line:
                self._screen.show_failure(error.snapshot, f"failure of {key}", cell, lambda: self._blockers(line, cell))
            raise without_our_frames(error)  # noqa: B904
        except BaseException as error:
            # Show the user's own exception from their first frame on.
            if frames := from_users_frame(error.__traceback__):
                raise error.with_traceback(frames)  # noqa: B904
            raise

    capture_cell.__doc__ = f"{capture_cell.__doc__}\n\n{arguments.parser.format_help()}"

    def _blockers(self, line: str, cell: str) -> Snapshot:
        __tracebackhide__ = True
        args, options = arguments.parse(line, self.shell.user_ns)
        program = compile_cell(self.shell, line, cell, args.name or "blockers")
        with counting_as_source(args.source):
            report = blockers_of(program, options)
        device = availability.device_name(Context.choose(options.device).device)
        notes = [f"One eager run, since undone, met {wording.count(len(report), 'blocker')}."]
        return Snapshot(device=device, name=program.name, source=program.source, notes=notes, report=report)

    def _capture_cell(self, line: str, cell: str, key: str) -> Any:
        __tracebackhide__ = True
        current.refuse_nesting()
        namespace = self.shell.user_ns
        args, options = arguments.parse(line, namespace)
        if args.blockers:
            return self._screen.show(self._blockers(line, cell), f"failure of {key}")
        name = args.name or arguments.DEFAULT_NAME
        program = compile_cell(self.shell, line, cell, name)
        named = namespace.get(name) if args.name or args.update else None
        earlier = [candidate for candidate in (named, self._graphs.get(key)) if isinstance(candidate, LiveGraph)]
        # An update prefers the named graph, or the cell's own if no name was given.
        preferred = earlier if args.name else earlier[::-1]
        graph, updated = _capture_or_update(program, options, preferred, args.update)
        if updated is None:
            for old in earlier:
                old.close()
        if describe(namespace.get(name)):
            print(f"`{name}` was an array, and is now the graph. Give the graph another name.", file=sys.stderr)
        namespace[name] = self._graphs[key] = graph
        self._screen.forget(f"failure of {key}")
        is_current = updated is None or updated.ok
        outcome: object = updated
        try:
            if options.replay and is_current:
                outcome = graph.replay_locating_first(options.replay)
            if args.deep and is_current:
                outcome = graph.validate(deep=True)
                if args.quiet:
                    for finding in outcome:
                        print_finding(finding, graph.snapshot)
        except ReplayError as error:
            outcome = error
            raise
        finally:
            if not args.quiet:
                self._screen.show(graph, key, outcome, cell)
            elif not is_current or (not isinstance(graph, DeviceGraph) and not options.eager):
                print(updated or graph.snapshot.notes[0], file=sys.stderr)
        return _trailing_value(graph) if is_current and not cell.rstrip().endswith(";") else None

    @no_var_expand
    @line_magic("cudagraph")
    def show(self, line: str) -> None:
        """Show a saved snapshot or driver dump (by path), a graph, a Diff or a Watch, or another library's graph.

        %cudagraph THING
        """
        __tracebackhide__ = True
        try:
            self._screen.add(self._resolve(line.strip()))
        except InspectorError as error:
            raise UsageError(str(error)) from None

    @no_var_expand
    @line_magic("cudagraph_watch")
    def watch(self, line: str) -> None:
        """Check the graphs that later cells and their libraries capture, before each replay, and list them here."""
        try:
            args = arguments.parse_watch(line)
        except OptionError as error:
            raise UsageError(str(error)) from None
        if args.stop and not (self._watch and self._watch.is_on):
            raise UsageError("There is no watch to stop: %cudagraph_watch starts one.")
        if self._watch:
            self._watch.stop()
        if not args.stop:
            self._watch = self.shell.user_ns[args.name] = Watch(
                ops=not args.no_ops,
                halt=args.halt,
                verify=args.verify,
                probes=args.probe,
                source=args.source,
                name=args.name,
            )
            self._screen.add(self._watch)

    watch.__doc__ = f"{watch.__doc__}\n\n{arguments.watch_parser.format_help()}"

    def _resolve(self, text: str) -> Snapshot | LiveGraph | Watch | Trace:
        if not text:
            raise OptionError("%cudagraph needs a file or a graph to show; to capture a cell, write %%cudagraph.")
        thing: Any = self.shell.user_ns.get(text)
        if thing is None and os.path.isfile(file_and_choice(text)[0]):
            return load(text)
        try:
            thing = self.shell.ev(text)
        except (NameError, SyntaxError, AttributeError):
            raise OptionError(f"%cudagraph found neither a file nor a variable called {text}.") from None
        if isinstance(thing, str | Path):
            return load(thing)
        if isinstance(thing, Snapshot | LiveGraph | Diff | Watch | Trace):
            return thing.snapshot if isinstance(thing, Diff) else thing
        return adopt_in(Variables(self.shell.user_ns), thing, Options(name=text if text.isidentifier() else None))


def _capture_or_update(
    program: Program, options: Options, earlier: list[LiveGraph], update: bool
) -> tuple[LiveGraph, UpdateResult | None]:
    __tracebackhide__ = True
    # With nothing to update, as in a fresh Run All, --update simply captures.
    if update:
        for graph in earlier:
            if isinstance(graph, DeviceGraph) and not graph.closed:
                return graph, graph.update(program, options)
    return capture_program(program, options), None


def _trailing_value(graph: LiveGraph) -> Any:
    if isinstance(graph, DeviceGraph) and not graph.replays and holds_device_array(graph.output):
        print(f"no-value-yet: the cell's value is on the GPU, and has none until Replay. It is {graph.name}.output.")
        return None
    return graph.output
