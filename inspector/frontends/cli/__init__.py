"""The `cudagraph-inspector` command. Its exit status is 0 if clean, 1 for a fault or a change, and 2 for bad input.

Start with `_parser` below. Each subcommand is a module of the same name, with a function `run`.
"""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from ... import __version__
from ...errors import InspectorError
from ...model.wording import printable

_PROBE = "keep statistics of the matching modules and variables in each replay, and report NaNs; '*' is every module"
_SOURCE = "give lines and names inside this installed package, as if it were your own code"
_VERIFY = "also run the captured code again, eagerly, and compare; what it prints is repeated"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cudagraph-inspector", description="A debugger for CUDA graphs.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, about: str, has_format: bool = False) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=about, description=about)
        if has_format:
            added.add_argument("--format", choices=("text", "json"), default="text")
        return added

    demo = command("demo", "open the tour in JupyterLab, on the GPU or else on the emulated device")
    demo.add_argument("--headless", action="store_true", help="write the tour's first graph to a file instead")
    demo.add_argument("-o", "--output", metavar="OUT", help="the file for --headless (default tour.html)")
    show = command("show", "draw a snapshot or a driver dump", has_format=True)
    show.add_argument(
        "-o", "--output", metavar="OUT", help=".html, .svg, .dot or .json(.gz); without it, print an outline"
    )
    check = command("check", "report the findings of a snapshot, a saved watch or a driver dump", has_format=True)
    for reading in (show, check):
        reading.add_argument("files", nargs="+", metavar="FILE", help="several saved watches are merged, as one job's")
    run = command("run", "run a script as python would, or a command, and check the graphs of all its processes")
    run.add_argument("-o", "--output", metavar="OUT", help="save what was seen, as .html or .json(.gz)")
    run.add_argument("--emulate", action="store_true", help="use the emulated device, for a machine with no GPU")
    run.add_argument("--devices", type=int, metavar="N", help="the number of emulated devices (default 1)")
    run.add_argument("--halt", action="store_true", help="refuse a replay with an error, and kill ranks that differ")
    run.add_argument("--verify", action="store_true", help=_VERIFY)
    run.add_argument("--probe", action="append", default=[], metavar="PATTERN", help=_PROBE)
    run.add_argument("--source", action="append", default=[], metavar="PACKAGE", help=_SOURCE)
    run.add_argument("--no-ops", action="store_true", help="do not watch torch's operators")
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="MODULE [ARGS]: run a module instead")
    run.add_argument("script", nargs=argparse.REMAINDER, metavar="SCRIPT_OR_COMMAND [ARGS]")
    for judging in (check, run):
        judging.add_argument(
            "--strict",
            action="store_true",
            help="also fail if something was left out altogether, such as a graph or a process",
        )
        judging.add_argument("--ignore", action="append", default=[], metavar="RULE", help="leave this rule out")
    diff = command("diff", "compare two graphs; fail if the structure, a kernel or a launch size changed", True)
    diff.add_argument("a", metavar="A")
    diff.add_argument("b", metavar="B")
    diff.add_argument("-o", "--output", metavar="OUT", help="also draw the diff, as .html or .svg")
    doctor = command("doctor", "check the driver, bindings, GPUs, layout engine, widgets and GPU libraries", True)
    doctor.add_argument("--self-test", action="store_true", help="try each feature on the GPU, in about a minute")
    doctor.add_argument("--emulate", action="store_true", help="run the self-test on the emulated device")
    doctor.add_argument("-o", "--output", metavar="FILE", help="save the self-test's report, as JSON")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(arguments)
    if sys.stdout is None and args.command != "run":
        return _fail("Standard output is closed, so there is nowhere to write.")
    if isinstance(sys.stdout, io.TextIOWrapper) and args.command != "run":
        # A CI job's locale may be unable to encode characters such as arrows.
        sys.stdout.reconfigure(errors="replace")
    try:
        # Each command is a module, loaded only when it is asked for.
        status = importlib.import_module(f".{args.command}", __name__).run(args)
        print(end="", flush=True)
        return status
    except InspectorError as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("There is not enough memory for this graph.")
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        # Redirect stdout, or Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _fail(f"Cannot write the output: {error.strerror or error}.")


def _fail(sentence: str) -> int:
    print(f"cudagraph-inspector: {printable(sentence)}", file=sys.stderr)
    return 2
