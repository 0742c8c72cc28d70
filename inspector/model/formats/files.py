"""Opens a file according to its contents, whatever its name, and writes files atomically."""

import gzip
import json
import os
import re
import secrets
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from ...errors import FormatError, InspectorError
from .. import wording
from ..snapshot import Snapshot
from ..trace import Trace
from . import limits, trace_json
from .dump import read_dump
from .logs import Excerpt, dumps_in
from .snapshot_json import parse, snapshot_from

T = TypeVar("T")

_GZIP_MAGIC = b"\x1f\x8b"
_JSON_START = re.compile(r"\s*[{\[]")


def load(path: str | os.PathLike[str]) -> Snapshot | Any:
    """Open a saved snapshot, or a dump from cudaGraphDebugDotPrint. No GPU is needed.

    A saved watch, or a file of several dumps, gives a `Trace`. `FILE#2` is the second graph of either.
    """
    return open_file(path)


def file_and_choice(path: str | os.PathLike[str]) -> tuple[Path, int | None]:
    """Split `FILE#2` into the path and the graph's number, unless a file has that whole name."""
    name = os.path.expanduser(path)
    chosen = None if os.path.exists(name) else re.fullmatch(r"(.+)#(\d{1,9})", name)
    return (Path(chosen[1]), int(chosen[2])) if chosen else (Path(name), None)


def open_file(path: str | os.PathLike[str]) -> Snapshot | Trace:
    file, choice = file_and_choice(path)
    try:
        text = _decoded(_read_bytes(file))
        if not text.strip():
            raise FormatError("it is empty", 1)
        return _saved(text, choice) if _is_json(text) else _dumps(text, choice, _title(file))
    except FormatError as error:
        where = f", line {error.line}" if error.line else ""
        raise FormatError(wording.printable(f"Cannot read {file}{where}: {error}."), error.line) from None


def _title(file: Path) -> str:
    name = "stdin" if str(file) == "-" else file.name
    return re.sub(r"(\.(verbose|plain|dot|gv|gz|txt|log))+$", "", name, flags=re.IGNORECASE) or name


def _saved(text: str, choice: int | None) -> Snapshot | Trace:
    document = parse(text)
    if not (isinstance(document, dict) and document.get("format") == trace_json.FORMAT):
        return _chosen([snapshot_from(document)], 1 if choice is None else choice)
    trace = trace_json.read_trace(document)
    return trace if choice is None else _chosen(trace.graphs, choice).snapshot


def _dumps(text: str, choice: int | None, title: str) -> Snapshot | Trace:
    if not (excerpts := dumps_in(text)):
        raise FormatError("it is neither a snapshot (JSON) nor a dump from cudaGraphDebugDotPrint (DOT)", 1)
    is_alone = len(excerpts) == 1
    names = [title] if is_alone else [f"{title}#{number}" for number in range(1, len(excerpts) + 1)]
    named = list(zip(excerpts, names, strict=True))
    if choice is not None or is_alone:
        excerpt, name = _chosen(named, 1 if choice is None else choice)
        return _dump(excerpt, name, is_alone)
    limits.check_nodes(text.count('"[style='))
    return Trace.of_dumps(title, [_dump(excerpt, name, is_alone=False) for excerpt, name in named])


def _dump(excerpt: Excerpt, name: str, is_alone: bool) -> Snapshot:
    try:
        snapshot = read_dump(excerpt.text)
    except FormatError as error:
        line = None if excerpt.lines_above is None or error.line is None else excerpt.lines_above + error.line
        which = f". That is dump #{name.rpartition('#')[2]} of several; add # and a number to the path to open another"
        raise FormatError(f"{error}{'' if is_alone else which}", line) from None
    snapshot.name = name
    return snapshot


def _chosen(graphs: Sequence[T], number: int) -> T:
    if not 1 <= number <= len(graphs):
        raise FormatError(f"it has no graph #{number}, but {wording.count(len(graphs), 'graph')}, counted from 1")
    return graphs[number - 1]


def _is_json(text: str) -> bool:
    # Log lines above a dump often start with a bracket too. A line break cannot be inside a JSON string.
    return bool(_JSON_START.match(text)) and "digraph dot {\n" not in text


def _read_bytes(file: Path) -> bytes:
    is_input = str(file) == "-"
    too_big = FormatError(f"it holds more than {wording.size(limits.MAX_BYTES)}, which is the limit")
    try:
        with open(sys.stdin.fileno() if is_input else file, "rb", closefd=not is_input) as raw:
            if os.fstat(raw.fileno()).st_size > limits.MAX_BYTES:
                raise too_big
            data = (gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == _GZIP_MAGIC else raw).read(limits.MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise FormatError("its gzip data is cut off or damaged") from None
    except OSError as error:
        raise FormatError((error.strerror or str(error)).lower()) from None
    if len(data) > limits.MAX_BYTES:
        raise too_big
    return data


def _decoded(data: bytes) -> str:
    text = data.decode(json.detect_encoding(data), errors="replace")
    return re.sub(r"\r+\n?", "\n", text) if "\r" in text else text


def write_atomically(path: Path, text: str) -> None:
    """Write the text, gzipped if the suffix is .gz. If this fails, an existing file is left untouched."""
    data = text.encode(errors="backslashreplace")
    target = path.resolve()
    scratch = target.with_name(f".cudagraph-{secrets.token_hex(4)}.tmp")
    try:
        with scratch.open("xb") as file:
            file.write(gzip.compress(data, 6, mtime=0) if path.suffix.lower() == ".gz" else data)
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            scratch.chmod(target.stat().st_mode)
        scratch.replace(target)
    except OSError as error:
        raise InspectorError(f"Cannot write {path}: {(error.strerror or str(error)).lower()}.") from None
    finally:
        if scratch.exists():
            scratch.unlink()
