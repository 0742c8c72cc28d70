"""Parse the options on the magics' first line."""

import argparse
import keyword
import shlex
from typing import Any, NoReturn

from ...capturing.options import MODES, Options
from ...errors import OptionError
from ...variables.files import check_source_packages

DEFAULT_NAME = "_cudagraph"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{self.prog} cannot read its first line ({message}); {self.prog}? lists the options.")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


parser = _Parser(prog="%%cudagraph", add_help=False, allow_abbrev=False)
parser.add_argument("name", nargs="?", metavar="NAME", help=f"the variable for the graph (default {DEFAULT_NAME})")
parser.add_argument("--warmup", type=_count, default=0, metavar="N", help="really run the cell N times first")
parser.add_argument("--replay", type=_count, default=0, const=1, nargs="?", metavar="N", help="replay after capturing")
parser.add_argument("--update", action="store_true", help="update NAME in place instead of replacing it")
parser.add_argument("--mode", choices=MODES, default="relaxed", help="the capture mode")
parser.add_argument("--stream", metavar="VAR", help="capture on the stream in this variable")
parser.add_argument("--device", type=_count, metavar="N", help="capture on this device")
parser.add_argument("--no-retain", action="store_true", help="do not keep what the graph uses alive")
parser.add_argument("--no-ops", action="store_true", help="do not watch torch's operators")
parser.add_argument("--eager", action="store_true", help="run the cell as ordinary code, with no graph")
parser.add_argument("--deep", action="store_true", help="also run the cell again, and compare its work with the graph")
parser.add_argument("--blockers", action="store_true", help="capture nothing, and list all that would break a capture")
parser.add_argument("--quiet", action="store_true", help="show no panel")

watch_parser = _Parser(prog="%cudagraph_watch", add_help=False, allow_abbrev=False)
watch_parser.add_argument(
    "name", nargs="?", default="_cudagraph_watch", metavar="NAME", help="the variable for the watch"
)
watch_parser.add_argument("--stop", action="store_true", help="stop the watch that is on")
watch_parser.add_argument(
    "--verify", action="store_true", help="also run the captured code again, eagerly, and compare"
)
watch_parser.add_argument(
    "--probe", action="append", default=[], metavar="PATTERN", help="keep statistics of these modules or variables"
)
watch_parser.add_argument("--halt", action="store_true", help="raise instead of launching a replay that has an error")
watch_parser.add_argument("--no-ops", action="store_true", help="do not watch torch's operators")

for _parser in (parser, watch_parser):
    _parser.add_argument(
        "--source", action="append", default=[], metavar="PACKAGE", help="give lines inside this installed package"
    )


def _words(line: str, reader: _Parser) -> list[str]:
    try:
        return shlex.split(line, comments=True)
    except ValueError as error:
        reader.error(str(error).lower())


def _check_name(name: str | None, what: str) -> None:
    if name is not None and (not name.isidentifier() or keyword.iskeyword(name)):
        raise OptionError(f"{name!r} cannot be the {what}'s name, because it is not a Python variable name.")


def parse_watch(line: str) -> argparse.Namespace:
    args = watch_parser.parse_args(_words(line, watch_parser))
    _check_name(args.name, "watch")
    check_source_packages(args.source)
    return args


def parse(line: str, namespace: dict[str, Any]) -> tuple[argparse.Namespace, Options]:
    words = _words(line, parser)
    # In `--replay step`, the word `step` is the graph's name and not a count.
    following = [*words[1:], ""]
    words = [
        f"{word}=1" if word == "--replay" and after.isidentifier() else word
        for word, after in zip(words, following, strict=False)
    ]
    args = parser.parse_args(words)
    _check_name(args.name, "graph")
    check_source_packages(args.source)
    if args.stream is not None and namespace.get(args.stream) is None:
        found = "is None" if args.stream in namespace else "is not defined"
        raise OptionError(f"--stream needs a variable that holds a CUDA stream, and `{args.stream}` {found}.")
    if args.update and args.eager:
        raise OptionError("--update and --eager do not go together, because an eager run has no graph.")
    return args, Options(
        name=args.name or DEFAULT_NAME,
        warmup=args.warmup,
        replay=args.replay,
        mode=args.mode,
        stream=namespace.get(args.stream),
        device=args.device,
        retain=not args.no_retain,
        ops=not args.no_ops,
        eager=args.eager,
    )
