"""`pytest --cudagraph`: fail each test whose graphs have an error or a warning. Without a flag it loads nothing."""

from collections.abc import Generator
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cudagraph", "CUDA graphs")
    group.addoption("--cudagraph", action="store_true", help="fail a test whose CUDA graphs have an error or a warning")
    group.addoption("--cudagraph-emulate", action="store_true", help="the same, on the emulated device")


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may import torch, which must come after the emulator."""
    if early_config.known_args_namespace.cudagraph_emulate:
        from . import emulator

        emulator.install()


def pytest_configure(config: pytest.Config) -> None:
    if config.option.cudagraph or config.option.cudagraph_emulate:
        config.pluginmanager.register(_Watching(config))


class _Watching:
    """One watch for the whole run, since a test may replay a graph that an earlier test's fixture captured."""

    def __init__(self, config: pytest.Config) -> None:
        from .api.watch import Watch

        self._watch = Watch(announce=lambda finding: None)
        self._is_emulated = config.option.cudagraph_emulate
        config.add_cleanup(self._watch.stop)

    def pytest_report_header(self) -> str:
        return "cudagraph: watching" + (", on the emulated device" if self._is_emulated else "")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        # What a fixture's graph does wrong fails the test that it was made for.
        if call.when == "setup" and report.passed:
            return report
        found = [f"{each.file}:{each.line}: {each}" if each.file else str(each) for each in self._watch.findings]
        self._watch.clear()
        if found and report.passed and not hasattr(report, "wasxfail"):
            report.outcome, report.longrepr = "failed", "\n".join(found)
        elif found:
            report.sections.append(("CUDA graph findings", "\n".join(found)))
        return report
