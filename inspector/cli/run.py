"""`cudagraph-inspector run SCRIPT`"""

import argparse
import atexit
import os
import runpy
import sys
import tempfile
import threading
from pathlib import Path

from .. import emulator
from ..errors import OptionError
from ..render import export
from ..variables.files import is_inspectors_file
from .check import check_rule_names
from .recorder import Recorder


def run(given: argparse.Namespace) -> int:
    check_rule_names(given.ignore)
    words = [*(given.module or ()), *given.script]
    if not words:
        raise OptionError("Give a script to run, or -m and a module.")
    if not given.module and not os.path.exists(words[0]):
        raise OptionError(f"Cannot run {words[0]}: no such file.")
    # The script may change the directory.
    output = Path(os.path.expanduser(given.output)).absolute() if given.output else None
    if output:
        _refuse_unless_writable(output)
    if given.emulate:
        emulator.install()
    recorder = Recorder(given, output)
    status = _run_as_main(words, is_module=bool(given.module))
    # As python does next: it ends the thread pools, waits for the script's other threads, and runs its exit handlers.
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    return recorder.finish(status)


def _refuse_unless_writable(output: Path) -> None:
    if export.form_of(output) not in export.TRACE_FORMS:
        raise OptionError(f"A watch cannot be saved as {output.name}: use .html or .json(.gz).")
    try:
        if output.is_dir():
            raise IsADirectoryError(0, "It is a folder")
        tempfile.TemporaryFile(dir=output.resolve().parent).close()
    except OSError as error:
        raise OptionError(f"Nothing ran, because {output} cannot be written: {str(error.strerror).lower()}.") from None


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
