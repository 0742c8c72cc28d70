"""`cudagraph-inspector run SCRIPT`, or `run COMMAND`"""

import argparse
import atexit
import functools
import multiprocessing.util
import os
import runpy
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from ...driver import availability
from ...errors import InspectorError, OptionError
from ...model import wording
from ...render import export
from ...variables.files import is_inspectors_file
from ...watching.jobs import verdict
from ...watching.jobs.folder import JobFolder, Settings
from ...watching.jobs.startup import sitecustomize as startup
from ..api.watch import note_exception, print_finding
from ..job_member import Member
from .check import check_rule_names

_PASSED_ON = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")]


def run(given: argparse.Namespace) -> int:
    check_rule_names(given.ignore)
    words = [*(given.module or ()), *given.script]
    if not words:
        raise OptionError("Give a script to run, a command, or -m and a module.")
    if given.devices is not None and (not given.emulate or given.devices < 1):
        raise OptionError("--devices is the number of emulated devices, from 1 up, and needs --emulate.")
    command = None if given.module else _command(words[0])
    output = str(_output_file(given.output)) if given.output else None
    flags = (given.emulate, given.devices, given.halt, given.verify, not given.no_ops, given.ignore)
    folder = JobFolder.create(Settings(output, *flags))
    member: Member = Member(folder, lambda status: _conclude(member, folder, given.strict, status))
    os.environ.update(startup.environment(str(folder.path), os.environ))
    startup.follow_children(str(folder.path), subprocess)
    startup.follow_shell(str(folder.path))
    startup.follow_spawned(str(folder.path), multiprocessing.util)
    if command:
        return member.finish(_run_command(command, words))
    status = _run_as_main(words, is_module=bool(given.module))
    # As python does next: it ends the thread pools, waits for the script's other threads, and runs its exit handlers.
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    return member.finish(status)


def _command(word: str) -> str | None:
    """The program that a first word names, unless it is a Python script."""
    if not os.path.exists(word):
        # The inspector's own environment need not be the active one.
        if found := shutil.which(word) or shutil.which(word, path=os.path.dirname(sys.executable)):
            return found
        raise OptionError(f"Cannot run {word}: there is no such file, and no such command on PATH.")
    if word.endswith((".py", ".pyz")) or not os.path.isfile(word) or not os.access(word, os.R_OK):
        return None
    with open(word, "rb") as file:
        first = file.readline(200)
    is_other = first.startswith(b"\x7fELF") or (first.startswith(b"#!") and b"python" not in first)
    if (is_other and not os.access(word, os.X_OK)) or (not is_other and word.endswith(".sh")):
        lack = "is not executable" if is_other else "has no #! line"
        raise OptionError(f"Cannot run {word}: it {lack}. Mend that, or put its interpreter first, as in bash {word}.")
    return os.path.abspath(word) if is_other else None


def _run_command(program: str, words: list[str]) -> int:
    try:
        child = subprocess.Popen([program, *words[1:]], close_fds=False)
    except OSError as error:
        raise OptionError(f"Cannot run {words[0]}: {str(error.strerror).lower()}.") from None
    before = {each: signal.signal(each, functools.partial(_pass_on, child)) for each in _PASSED_ON}
    status = child.wait()
    for number, handler in before.items():
        signal.signal(number, handler)
    return 128 - status if status < 0 else status


def _pass_on(child: "subprocess.Popen[bytes]", number: int, frame: object) -> None:
    """A terminal gives Ctrl-C to the command by itself."""
    terminals = (each for each in range(3) if os.isatty(each))
    if number != signal.SIGINT or not any(os.name == "nt" or os.tcgetpgrp(each) == os.getpgrp() for each in terminals):
        child.send_signal(number)


def _conclude(member: Member, folder: JobFolder, strict: bool, status: int) -> int:
    """Say the job's verdict, and write its file."""
    settings = folder.settings
    # While a rank hangs in another thread, the hooks must stay.
    if threading.current_thread() is threading.main_thread():
        member.watch.stop()
    job = member.whole_job()
    # So that no child writes the job's file after this process has.
    with folder.locked():
        folder.remove()
    lacks_gpu = not job.totals.graphs and not settings.emulate and bool(availability.obstacle())
    trace = verdict.judged(job, settings.ignore, lacks_gpu)
    # Once more, since a long log has buried them.
    for finding in trace.report.faults:
        print_finding(finding)
    for line in repr(trace.summary()).splitlines():
        _say(line)
    try:
        if settings.output:
            trace.save(settings.output)
            _say(f"Wrote {settings.output}")
    except InspectorError as error:
        _say(str(error))
        return status or 2
    return status or int(verdict.fails(trace.report, strict))


def _say(sentence: str) -> None:
    print(f"cudagraph-inspector: {wording.printable(sentence)}", file=sys.stderr, flush=True)


def _output_file(name: str) -> Path:
    """Absolute, since the script may change the directory. Where each rank has its own `run`, each has its own file."""
    output = Path(os.path.expanduser(name)).absolute()
    _refuse_unless_writable(output)
    if "RANK" not in os.environ:
        return output
    stem, _, suffix = output.name.removesuffix(".gz").rpartition(".")
    return output.with_name(f"{stem}.rank{os.environ['RANK']}.{suffix}" + ".gz" * (output.suffix == ".gz"))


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
        note_exception(error)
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
