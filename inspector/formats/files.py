"""Opening a file by what is in it, whatever it is called, and writing one whole or not at all."""

import gzip
import json
import os
import re
import secrets
import sys
import zlib
from pathlib import Path
from typing import Any

from ..errors import FormatError, InspectorError
from ..model import wording
from ..model.snapshot import Snapshot
from ..model.trace import Trace
from . import limits, trace_json
from .dump import looks_like_dot, read_dump
from .snapshot_json import parse, snapshot_from

_GZIP_MAGIC = b"\x1f\x8b"
_JSON_START = re.compile(r"\s*[{\[]")


def load(path: str | os.PathLike[str]) -> Snapshot | Any:
    """Open a saved snapshot, or a dump from cudaGraphDebugDotPrint. It needs no GPU. A saved watch gives a `Trace`."""
    return open_file(path)


def open_file(path: str | os.PathLike[str]) -> Snapshot | Trace:
    file = Path(os.path.expanduser(path))
    try:
        text = _decoded(_read_bytes(file))
        if not text.strip():
            raise FormatError("it is empty", 1)
        if _is_json(text):
            document = parse(text)
            is_trace = isinstance(document, dict) and document.get("format") == trace_json.FORMAT
            return trace_json.read_trace(document) if is_trace else snapshot_from(document)
        if not looks_like_dot(text):
            raise FormatError("it is neither a snapshot (JSON) nor a dump from cudaGraphDebugDotPrint (DOT)", 1)
        snapshot = read_dump(text)
    except FormatError as error:
        where = f", line {error.line}" if error.line else ""
        raise FormatError(wording.printable(f"Cannot read {file}{where}: {error}."), error.line) from None
    snapshot.name = re.sub(r"(\.(verbose|plain|dot|gv|gz|txt|log))+$", "", file.name, flags=re.IGNORECASE) or file.name
    return snapshot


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
    """A suffix of .gz compresses. If this fails, a file that was already there is untouched."""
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
