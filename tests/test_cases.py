"""The cells in cases/, each of which once went wrong. A case holds when its last cell passes.

`## name` starts a case and `--` a cell. An earlier cell may fail, and `error` is then its exception.
"""

from pathlib import Path

import pytest

pytestmark = pytest.mark.libraries

FOLDER = Path(__file__).parent / "cases"
CASES = {
    f"{path.stem}: {case.partition(chr(10))[0]}": case.partition("\n")[2]
    for path in sorted(FOLDER.glob("*.cells"))
    for case in f"\n{path.read_text()}".split("\n## ")[1:]
}


@pytest.mark.filterwarnings("ignore:.*cannot rewind", "ignore:It overwrote")
@pytest.mark.parametrize("name", CASES)
def test_a_case_holds(nb, torch, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for library in ("transformers", "cupy"):
        if library in CASES[name]:
            pytest.importorskip(library)
    if "cuBLAS workspace" in name and torch.__version__ < "2.14":
        pytest.skip("older releases do not free a workspace with its graph")
    if "freed cuBLAS workspace" in name and torch.__version__ >= "2.16":
        pytest.skip("each graph now has its workspace in its own pool")
    if "TorchScript" in name and not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")
    # Freeing this plain array, by assigning to its name, would break a capture.
    nb.run("del y")
    nb.run((FOLDER / "prelude.txt").read_text())
    *earlier, last = f"\n{CASES[name]}".split("\n--\n")
    for cell in earlier:
        nb.shell.user_ns["error"] = nb.attempt(cell)
    nb.run(last)
