"""Each silent fault of NVIDIA's guide (see test_known_faults.py), in our own words, under a watch.

The scripts are in cases/guide. Each sets `right`, which says whether the values were those of the eager code.
"""

import gc
import runpy

import pytest

import cudagraph_inspector as cgi
from support import cases

pytestmark = pytest.mark.libraries

SCRIPTS = cases.by_title("guide")


def watched(path, **names):
    pytest.importorskip("torch").cuda.synchronize()
    with cgi.watch() as watch:
        is_right = runpy.run_path(str(path), names)["right"]
    gc.collect()
    assert not watch.trace.notes
    return is_right, watch.findings


@pytest.mark.parametrize("name", [name for name in SCRIPTS if not name.startswith("right: ")])
def test_a_fault_is_named_at_its_line_and_its_remedy_is_clean(name):
    script = SCRIPTS[name]
    marked = {(mark.rule, mark.line) for mark in cases.marks(script)}
    is_right, findings = watched(script, BAD=True)
    assert marked and marked <= {(each.rule, each.line) for each in findings}, findings
    assert not is_right and {each.file for each in findings} == {str(script)}
    assert watched(script, BAD=False) == (True, [])


@pytest.mark.parametrize("name", [name for name in SCRIPTS if name.startswith("right: ")])
def test_a_right_program_is_clean(name):
    assert watched(SCRIPTS[name]) == (True, [])
