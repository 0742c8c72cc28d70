"""`pytest --cudagraph`: fail each test whose graphs have an error or a warning. Without a flag it loads nothing."""

import json
from collections.abc import Generator
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cudagraph", "CUDA graphs")
    group.addoption("--cudagraph", action="store_true", help="fail a test whose CUDA graphs have an error or a warning")
    group.addoption("--cudagraph-emulate", action="store_true", help="the same, on the emulated device")
    group.addoption("--cudagraph-devices", type=int, metavar="N", help="the same, on that many emulated devices")
    about = "also run the captured code again, eagerly, and compare; what it prints is repeated"
    group.addoption("--cudagraph-verify", action="store_true", help=about)
    about = "watch, and give lines and names inside this installed package"
    group.addoption("--cudagraph-source", action="append", default=[], metavar="PACKAGE", help=about)


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Install the emulator early, since a conftest.py may import torch."""
    args = early_config.known_args_namespace
    if args.cudagraph_devices is not None and args.cudagraph_devices < 1:
        raise pytest.UsageError("--cudagraph-devices must be 1 or more.")
    if args.cudagraph_emulate or args.cudagraph_devices:
        from .. import emulator

        emulator.install(args.cudagraph_devices)


def pytest_configure(config: pytest.Config) -> None:
    config.option.cudagraph_emulate |= bool(config.option.cudagraph_devices)
    args = config.option
    if args.cudagraph or args.cudagraph_emulate or args.cudagraph_verify or args.cudagraph_source:
        config.pluginmanager.register(_WatchPlugin(config))


class _WatchPlugin:
    """The plugin, with one watch for the whole run, since a test may replay a graph from an earlier fixture."""

    def __init__(self, config: pytest.Config) -> None:
        from ..errors import OptionError
        from .api.watch import Watch

        verify, source = config.option.cudagraph_verify, config.option.cudagraph_source
        try:
            # `_recent` is cleared after each test phase, and `_whole` is kept for the summary.
            self._whole = Watch(announce=lambda finding: None, verify=verify, source=source)
            self._recent = Watch(announce=lambda finding: None, verify=verify, source=source)
        except OptionError as error:
            raise pytest.UsageError(str(error)) from None
        self._config = config
        self._of_workers: list[Any] = []
        self._unclaimed: list[str] = []
        for watch in (self._whole, self._recent):
            config.add_cleanup(watch.stop)

    def pytest_report_header(self) -> str:
        return "cudagraph: watching" + (", on the emulated device" if self._config.option.cudagraph_emulate else "")

    def _take_findings(self) -> list[str]:
        """Return and clear the recent errors and warnings. An `info` finding appears only in the summary."""
        faults = self._recent.findings.faults
        self._recent.clear()
        return [f"{fault.file}:{fault.line}: {fault}" if fault.file else str(fault) for fault in faults]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        own = self._take_findings()
        # A fault in an import or a fixture fails the next test.
        if call.when == "setup" and report.passed:
            self._unclaimed += own
            return report
        # An xfail mark covers the test's own faults, but not those from before it.
        is_expected = call.when == "call" and hasattr(report, "wasxfail") and not self._unclaimed
        found = "\n".join(self._unclaimed + own)
        self._unclaimed = []
        if found and (report.failed or is_expected):
            report.sections.append(("CUDA graph findings", found))
        elif found:
            vars(report).pop("wasxfail", None)
            report.outcome, report.longrepr = "failed", found
        return report

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._unclaimed += self._take_findings()
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["cudagraph"] = json.dumps([self._whole.summary().as_json(), self._unclaimed])
        if self._unclaimed and session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Collect a pytest-xdist worker's summary and unclaimed findings."""
        from ..model.summary import Summary

        if saved := getattr(node, "workeroutput", {}).get("cudagraph"):
            summary, unclaimed = json.loads(saved)
            self._of_workers.append(Summary.from_json(summary))
            self._unclaimed += unclaimed

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        from ..model.wording import printable

        terminalreporter.section("CUDA graphs")
        for finding in dict.fromkeys(self._unclaimed):
            terminalreporter.line(printable(f"Outside any test, {finding}"), red=True)
        terminalreporter.line("\n".join(sum(self._of_workers, self._whole.summary()).brief))
