"""`cudagraph-inspector demo` opens the tour in JupyterLab, or writes its first graph to a file."""

import argparse
import contextlib
import importlib.util
import io
import json
import os
import sys
import tempfile
from importlib import resources
from pathlib import Path

from ...errors import InspectorError, OptionError
from ...render import export, labels

_FOLDER = Path("cudagraph-tour")
_EXAMPLES = resources.files("cudagraph_inspector.examples")


def run(args: argparse.Namespace) -> int:
    if args.headless:
        return _write_first_graph(args.output or "tour.html")
    if args.output:
        raise OptionError("-o goes with --headless; without that, the demo opens in JupyterLab.")
    if importlib.util.find_spec("jupyterlab") is None:
        raise OptionError("The demo needs JupyterLab: run `pip install jupyterlab`, or use --headless -o tour.html.")
    try:
        _FOLDER.mkdir(exist_ok=True)
        for notebook in (file for file in _EXAMPLES.iterdir() if file.name.endswith(".ipynb")):
            # A copy from an earlier visit may have the user's own edits.
            if not (_FOLDER / notebook.name).exists():
                (_FOLDER / notebook.name).write_bytes(notebook.read_bytes())
    except OSError as error:
        raise InspectorError(
            f"Cannot copy the tour to {_FOLDER}: {error.strerror}. Run it in another folder."
        ) from None
    print(f"Opening {_FOLDER / 'tour.ipynb'}. Choose Run > Run All Cells; Ctrl-C here ends it.", flush=True)
    if all(map(importlib.util.find_spec, ("torch", "transformers"))):
        print(f"The PyTorch tour is beside it: {_FOLDER / 'pytorch.ipynb'}.", flush=True)
    else:
        print("For the PyTorch tour beside it, install the `torch` extra: pip install -e '.[lab,torch]'", flush=True)
    # Containers run as root, which Jupyter refuses unless told.
    command = [sys.executable, "-m", "jupyterlab", "--allow-root", str(_FOLDER / "tour.ipynb")]
    return os.execv(sys.executable, command)


def _write_first_graph(output: str) -> int:
    """Run the tour's own cells, up to its first %%cudagraph."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    export.form_of(output)
    cells = json.loads(_EXAMPLES.joinpath("tour.ipynb").read_text(encoding="utf-8"))["cells"]
    with tempfile.TemporaryDirectory() as folder:
        shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}), ipython_dir=folder)
        for source in ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"):
            with contextlib.redirect_stdout(io.StringIO()):
                error = shell.run_cell(source).error_in_exec
            if error:
                raise InspectorError(f"The tour could not run: {error}")
            if source.startswith("%%cudagraph"):
                snapshot = shell.user_ns[source.split()[1]].snapshot
                break
    snapshot.save(output)
    print(f"Wrote {output}: {labels.summary(snapshot)}")
    return 0
