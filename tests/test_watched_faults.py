"""Each silent fault of NVIDIA's guide (see test_known_faults.py), in our own words, under a watch.

In each script, `A if BAD else B` is the mistake and its remedy, `# <- rule` marks the line to be named, and `right`
says whether the values were those of the eager code.
"""

import gc
import re
import runpy
from pathlib import Path

import pytest

import cudagraph_inspector as cgi

pytestmark = pytest.mark.libraries

TEXT = (Path(__file__).parent / "cases" / "watched.txt").read_text()
PRELUDE, *CASES = TEXT.split("\n## ")
SCRIPTS = {case.partition("\n")[0]: f"{PRELUDE}\n{case.partition(chr(10))[2]}" for case in CASES}


def watched(script, tmp_path, **names):
    (path := tmp_path / "script.py").write_text(script)
    pytest.importorskip("torch").cuda.synchronize()
    with cgi.watch() as watch:
        is_right = runpy.run_path(str(path), names)["right"]
    gc.collect()
    assert not watch.trace.notes
    return is_right, watch.findings


@pytest.mark.parametrize("name", [name for name in SCRIPTS if not name.startswith("right: ")])
def test_a_fault_is_named_at_its_line_and_its_remedy_is_clean(name, tmp_path):
    script = SCRIPTS[name]
    marked = {(rule, n) for n, text in enumerate(script.splitlines(), 1) for rule in re.findall(r"<- (\S+)", text)}
    is_right, findings = watched(script, tmp_path, BAD=True)
    assert marked and marked <= {(each.rule, each.line) for each in findings}, findings
    assert not is_right and {each.file for each in findings} == {str(tmp_path / "script.py")}
    assert watched(script, tmp_path, BAD=False) == (True, [])


@pytest.mark.parametrize("name", [name for name in SCRIPTS if name.startswith("right: ")])
def test_a_right_program_is_clean(name, tmp_path):
    assert watched(SCRIPTS[name], tmp_path) == (True, [])
