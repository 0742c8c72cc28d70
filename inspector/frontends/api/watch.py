"""`cgi.watch`: observe the graphs that unchanged code captures and replays."""

import os
from collections.abc import Callable, Collection
from typing import Self

from ...errors import OptionError
from ...graphs.checker import Checker
from ...model import wording
from ...model.findings import Finding, Report
from ...model.snapshot import EMULATED
from ...model.summary import Summary
from ...model.trace import Trace
from ...variables.files import check_source_packages
from ...watching.log import Log
from ...watching.terminal import print_finding
from ...watching.watcher import WATCHER
from .device_graph import DeviceGraph
from .graph import LiveGraph
from .verifying import verify_if_due


class Watch:
    """A record of the graphs that are captured or replayed while it is on.

    A watch starts at once, and is a context manager.
    """

    def __init__(
        self,
        *,
        ops: bool = True,
        halt: bool = False,
        verify: bool = False,
        probes: Collection[str] = (),
        source: Collection[str] = (),
        name: str = "watch",
        ignore: Collection[str] = (),
        announce: Callable[[Finding], None] = print_finding,
    ) -> None:
        if isinstance(probes, str) or not all(isinstance(pattern, str) for pattern in probes):
            raise OptionError('`probes` is a list of patterns, such as ["*"] or ["model.layers[*].mlp", "loss"].')
        check_source_packages(source)
        self.name, self.is_on = name, True
        self.log = Log(ops, halt, ignore, announce, verify_if_due if verify else None, tuple(probes), tuple(source))
        WATCHER.subscribe(self.log)

    @property
    def graphs(self) -> list[LiveGraph]:
        """Return the watched graphs, in the order of their capture."""
        return [DeviceGraph.of_watched(record) for record in list(self.log.graphs)]

    @property
    def findings(self) -> Report:
        """Return what was found at captures and replays, with each fault listed once."""
        WATCHER.probing.settle()
        return self.log.report()

    @property
    def trace(self) -> Trace:
        """Return all that the watch has seen, as plain data."""
        with WATCHER.lock:
            WATCHER.hub.drop_destroyed_graphs()
            WATCHER.steps.read_times()
            WATCHER.probing.settle()
            return self.log.trace(self.name)

    def validate(self) -> Report:
        """Return `findings`, and what would be wrong with a replay of each live graph now."""
        with WATCHER.lock:
            now = [Checker(graph).validate() for graph in list(self.log.graphs) if not graph.is_destroyed_by_owner]
            gaps = [*self.findings.gaps, *(gap for report in now for gap in report.gaps)]
            found = (*self.findings, *(finding for report in now for finding in report.faults))
            faults = Report({finding.identity: finding for finding in found}.values(), gaps)
            return self.log.faults.joined(faults.without(self.log.ignored))

    def summary(self) -> Summary:
        """Return what was checked, the gaps, and where the launches and the memory went."""
        return self.trace.summary()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write .json (or .json.gz) or .html, by suffix."""
        self.trace.save(path)

    def clear(self) -> None:
        """Forget what the watch has seen so far."""
        self.log.clear()

    def stop(self) -> None:
        """Stop watching, and keep what has been seen."""
        self.is_on = False
        WATCHER.unsubscribe(self.log)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object = None, error: BaseException | None = None, *rest: object) -> None:
        if error:
            WATCHER.program_raised(error)
        self.stop()
        self.log.announce_compiled()

    def _display_(self) -> Trace:
        """Return the trace for marimo to display."""
        return self.trace

    def __repr__(self) -> str:
        graphs = self.log.graphs
        device = ", emulated" if any(record.snapshot.device == EMULATED for record in graphs) else ""
        counts = f"{wording.count(len(graphs), 'graph')}, {wording.count(len(self.log.faults), 'finding')}"
        return f"<Watch {self.name!r}: {counts}{device}, {'on' if self.is_on else 'stopped'}>"


def watch(
    *,
    ops: bool = True,
    halt: bool = False,
    verify: bool = False,
    probes: Collection[str] = (),
    source: Collection[str] = (),
) -> Watch:
    """Check every graph of torch, CuPy, Warp, cuda.core or cuda.bindings from now on, before each replay.

    Findings go to standard error. `ops` also watches torch's operators.
    With `halt`, a replay that has an error raises ReplayError instead.
    `verify` runs each graph's code again, eagerly, before some replays, and compares the values. All is put back
    afterwards, except for files written and text printed.
    `probes` are patterns of the modules and variables whose statistics each replay keeps. `*` is every module.
    `source` names installed packages inside which lines and names are given, as in your own code.
    """
    return Watch(ops=ops, halt=halt, verify=verify, probes=probes, source=source)
