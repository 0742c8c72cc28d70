"""`cudagraph-inspector show FILE -o OUT` draws or lists a saved graph."""

import argparse
import contextlib
import os
import sys

from ...errors import OptionError
from ...model import wording
from ...render.layout import engine


def run(args: argparse.Namespace) -> int:
    if args.output and any(form in args.output.lower() for form in (".svg", ".html")):
        # Graphviz starts up while the rest is imported and the file is read.
        engine.start()
    from ...model.trace import Trace
    from ...render import export, text
    from ...watching.jobs.verdict import open_files

    if args.output:
        export.form_of(args.output)
        refuse_to_replace(args.output, *args.files)
    snapshot = open_files(args.files)
    if not args.output:
        if args.format == "json":
            print(export.export(snapshot, "json"))
        else:
            print(snapshot if isinstance(snapshot, Trace) else text.listing(snapshot))
        return 0
    export.save(snapshot, args.output, _progress if sys.stderr.isatty() else None)
    for line in (*snapshot.notes, f"Wrote {args.output}"):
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
