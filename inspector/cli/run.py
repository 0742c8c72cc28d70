"""`cudagraph-inspector run SCRIPT`"""

import argparse
import multiprocessing.util
import os
import runpy
import sys
import threading
from pathlib import Path

from .. import emulator
from ..api.watch import Watch, print_finding
from ..driver import availability
from ..errors import InspectorError, OptionError
from ..model import wording
from ..model.findings import Finding
from ..render import export, overview
from ..variables.files import is_inspectors_file
from .check import check_rule_names, fails


def run(given: argparse.Namespace) -> int:
    check_rule_names(given.ignore)
    words = [*(given.module or ()), *given.script]
    if not words:
        raise OptionError("Give a script to run, or -m and a module.")
    if not given.module and not os.path.exists(words[0]):
        raise OptionError(f"Cannot run {words[0]}: no such file.")
    if given.output and export.form_of(given.output) not in export.TRACE_FORMS:
        raise OptionError(f"A watch cannot be saved as {given.output}: use .html or .json(.gz).")
    if given.emulate:
        emulator.install()
    recorder = _Recorder(given)
    status = _run_as_main(words, is_module=bool(given.module))
    # As python does next: it ends the thread pools, and waits for the script's other threads.
    threading._shutdown()  # type: ignore[attr-defined]
    recorder.finish()
    return status or int(fails(recorder.watch.findings, given.strict))


class _Recorder:
    """The watch of this process, and its file."""

    def __init__(self, given: argparse.Namespace) -> None:
        # The script may change the directory.
        self._output = Path(os.path.expanduser(given.output)).absolute() if given.output else None
        self._pid, self._is_emulated = os.getpid(), given.emulate
        self.watch = Watch(ops=not given.no_ops, halt=given.halt, ignore=given.ignore, announce=self._announce)
        os.register_at_fork(after_in_child=self.watch.clear)
        # These children leave by os._exit.
        multiprocessing.util.register_after_fork(
            self, lambda _: multiprocessing.util.Finalize(None, self.finish, exitpriority=0)
        )

    def _announce(self, finding: Finding) -> None:
        print_finding(finding)
        # The replay that follows may crash the process. A page takes too long to draw each time.
        if self._output and export.form_of(self._output) == "json":
            self._save()

    def _save(self) -> Path | None:
        if self._output is None:
            return None
        parts = [f"rank{os.environ['RANK']}"] if "RANK" in os.environ else []
        parts += [f"pid{os.getpid()}"] if os.getpid() != self._pid else []
        stem, _, suffix = self._output.name.removesuffix(".gz").rpartition(".")
        path = self._output.with_name(".".join([stem, *parts, suffix]) + ".gz" * (self._output.suffix == ".gz"))
        try:
            self.watch.save(path)
        except InspectorError as error:
            _say(str(error))
            return None
        return path

    def finish(self) -> None:
        self.watch.stop()
        trace = self.watch.trace
        if os.getpid() != self._pid and not trace.graphs:
            return
        for finding, count in self.watch.counts():
            place = f" at {finding.stack[0].short}" if finding.stack else ""
            _say(f"{finding.rule}{place} was seen {count:,} times")
        _say(overview.title(trace).removeprefix("watch · "))
        if not trace.graphs:
            hint = " Without a GPU, add --emulate." if not self._is_emulated and availability.obstacle() else ""
            _say(f"No graph was captured in this process, so nothing was checked.{hint}")
        if path := self._save():
            _say(f"Wrote {path}")


def _say(sentence: str) -> None:
    print(f"cudagraph-inspector: {wording.printable(sentence)}", file=sys.stderr)


def _run_as_main(words: list[str], is_module: bool) -> int:
    """The status that python would exit with."""
    sys.argv = list(words)
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(words[0]))
    try:
        _execute(words[0], is_module)
    except SystemExit as exit:
        if exit.code is None or isinstance(exit.code, int):
            return exit.code or 0
        print(exit.code, file=sys.stderr)
        return 1
    except BaseException as error:
        frames = error.__traceback__
        while frames and is_inspectors_file(frames.tb_frame.f_code.co_filename):
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _execute(target: str, is_module: bool) -> None:
    """In a `__main__` that stays, since exit handlers and pickling still need it afterwards."""
    main = sys.modules["__main__"] = type(sys)("__main__")
    if is_module or not os.path.isfile(target) or target.endswith((".zip", ".pyz")):
        sys.path[0] = sys.path[0] if is_module else os.path.abspath(target)
        runpy._run_module_as_main(target if is_module else "__main__", alter_argv=is_module)  # type: ignore[attr-defined]
    else:
        main.__file__ = os.path.abspath(target)
        exec(compile(Path(target).read_bytes(), main.__file__, "exec", dont_inherit=True), vars(main))
