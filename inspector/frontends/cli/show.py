"""`cudagraph-inspector show FILE -o OUT`"""

import argparse
import contextlib
import os
import sys

from ...errors import OptionError
from ...model import wording
from ...render.layout import engine


def run(given: argparse.Namespace) -> int:
    if given.output and any(form in given.output.lower() for form in (".svg", ".html")):
        # Graphviz starts up while the rest is imported and the file is read.
        engine.start()
    from ...model.trace import Trace
    from ...render import export, text
    from ...watching.jobs.verdict import open_files

    if given.output:
        export.form_of(given.output)
        refuse_to_replace(given.output, *given.files)
    snapshot = open_files(given.files)
    if not given.output:
        if given.format == "json":
            print(export.export(snapshot, "json"))
        else:
            print(snapshot if isinstance(snapshot, Trace) else text.listing(snapshot))
        return 0
    export.save(snapshot, given.output, _progress if sys.stderr.isatty() else None)
    for line in (*snapshot.notes, f"Wrote {given.output}"):
        print(wording.printable(line), file=sys.stderr)
    return 0


def refuse_to_replace(output: str, *inputs: str) -> None:
    from ...model.formats.files import file_and_choice

    for source, _ in map(file_and_choice, inputs):
        with contextlib.suppress(OSError):
            read = os.fstat(sys.stdin.fileno()) if str(source) == "-" else source.stat()
            if os.path.samestat(read, os.stat(os.path.expanduser(output))):
                raise OptionError(f"Writing {output} would replace the file being read. Choose another name.")


def _progress(done: int, total: int) -> None:
    print(f"\rDrawing folds: {done:,} of {total:,} nodes", end="\n" if done == total else "", file=sys.stderr)
