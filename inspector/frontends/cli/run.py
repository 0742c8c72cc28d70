"""`cudagraph-inspector run` runs a script or a command, and watches the graphs of all its processes."""

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Container, Hashable
from pathlib import Path

from ...errors import InspectorError, OptionError
from ...model import wording
from ...model.trace import Trace
from ...render import export
from ...variables.files import check_source_packages
from ...watching.jobs import verdict
from ...watching.jobs.channel import Settings
from ...watching.jobs.supervisor import Supervisor
from ...watching.terminal import print_finding
from .check import check_rule_names


def run(args: argparse.Namespace) -> int:
    check_rule_names(args.ignore)
    words = [*(args.module or ()), *args.script]
    if not words:
        raise OptionError("Give a script to run, a command, or -m and a module.")
    if args.devices is not None and (not args.emulate or args.devices < 1):
        raise OptionError("--devices is the number of emulated devices, from 1 up, and needs --emulate.")
    program = None if args.module else _command(words[0])
    command = [program, *words[1:]] if program else [*_own_python(), *(["-m"] if args.module else []), *words]
    # A command may use another Python environment, so its packages cannot be checked here.
    check_source_packages(() if program else args.source)
    output = str(_output_file(args.output)) if args.output else None
    if args.emulate:
        from ... import emulator

        # Installing here reports any error once, and builds the emulator's libraries for all processes.
        emulator.install(args.devices)
    settings = Settings(args.emulate, args.devices, args.halt, args.verify, not args.no_ops, args.ignore)
    settings.probes, settings.source = args.probe, args.source
    supervisor = Supervisor(settings, output)
    status, job = supervisor.run(command, is_own_python=not program)
    trace = verdict.judged(job, args.ignore, lacks_gpu=not job.totals.graphs and not args.emulate and _lacks_gpu())
    try:
        _report(trace, output, supervisor.printed)
    except InspectorError as error:
        _say(str(error))
        return status or 2
    return status or int(verdict.fails(trace.report, args.strict))


def _own_python() -> list[str]:
    """Return this interpreter's command with its flags, except those that would keep the watch from loading."""
    options = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return [sys.executable, *(option for option in options if option not in ("-I", "-E", "-S"))]


def _lacks_gpu() -> bool:
    from ...driver import availability

    return bool(availability.obstacle())


def _command(word: str) -> str | None:
    """Return the path of the program that `word` names, or None if it is a Python script."""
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


def _report(trace: Trace, output: str | None, printed: Container[Hashable]) -> None:
    # Repeat the faults, since a long log may have buried them.
    for finding in trace.report.faults:
        print_finding(finding, is_reminder=finding.identity in printed)
    for line in trace.summary().brief:
        _say(line)
    if output:
        trace.save(output)
        _say(f"Wrote {output}")


def _say(sentence: str) -> None:
    print(f"cudagraph-inspector: {wording.printable(sentence)}", file=sys.stderr, flush=True)


def _output_file(name: str) -> Path:
    """Return the absolute output path, since the script may change directory. Under RANK it names the rank."""
    output = Path(os.path.expanduser(name)).absolute()
    if export.form_of(output) not in export.TRACE_FORMS:
        raise OptionError(f"A watch cannot be saved as {output.name}: use .html or .json(.gz).")
    if "RANK" not in os.environ:
        return output
    stem, _, suffix = output.name.removesuffix(".gz").rpartition(".")
    compression = ".gz" if output.suffix == ".gz" else ""
    return output.with_name(f"{stem}.rank{os.environ['RANK']}.{suffix}{compression}")
