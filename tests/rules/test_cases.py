"""The notebooks in cases/notebooks, each of which once went wrong. A case holds when its last cell passes.

An earlier cell may fail, and `error` is then its exception.
"""

import pytest

from support import cases

pytestmark = pytest.mark.libraries

NOTEBOOKS = cases.by_title("notebooks")


@pytest.mark.filterwarnings("ignore:.*cannot rewind", "ignore:It overwrote")
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_case_holds(nb, torch, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for library in ("transformers", "cupy"):
        if library in NOTEBOOKS[name].read_text():
            pytest.importorskip(library)
    if "cuBLAS workspace" in name and torch.__version__ < "2.14":
        pytest.skip("older releases do not free a workspace with its graph")
    if "freed cuBLAS workspace" in name and torch.__version__ >= "2.16":
        pytest.skip("each graph now has its workspace in its own pool")
    if "TorchScript" in name and not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")
    # Freeing this plain array, by assigning to its name, would break a capture.
    nb.run("del y")
    *earlier, last = cases.cells(NOTEBOOKS[name])
    for cell in earlier:
        nb.shell.user_ns["error"] = nb.attempt(cell)
    nb.run(last)
