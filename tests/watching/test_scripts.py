"""The scripts in cases/harm, watch and serving. Each shows its fault with no argument, and is mended by `fixed`.

`# says:` has words of the finding, `# <-` marks the lines that it may stand at, and `# run:` has flags for the watch.
"""

import re
from pathlib import Path

import pytest

pytestmark = [pytest.mark.libraries, pytest.mark.filterwarnings("ignore:The AccumulateGrad")]

SCRIPTS = [
    path
    for folder in ("harm", "watch", "serving")
    for path in sorted(Path(__file__).parents[1].glob(f"cases/{folder}/*.py"))
]


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.stem)
def test_a_fault_is_named_and_the_right_form_is_clean(watched, path):
    text = path.read_text()
    if says := re.search("# says:(.*)", text):
        marked = {number for number, line in enumerate(text.splitlines(), 1) if line.endswith("# <-")}
        printed, watch = watched(path, verify="--verify" in text)
        named = [finding for finding in watch.findings.faults if says[1].strip() in finding.message + finding.help]
        assert "WRONG" in printed and marked & {place.line for f in named for place in f.stack}, watch.findings
    printed, watch = watched(path, "fixed", verify="--verify" in text)
    assert "RIGHT" in printed and not watch.findings.faults, printed
