"""The scripts in cases/causes retell public reports. Each shows its fault, and is mended when given `fixed`.

`# says:` has words of the finding, `# <-` marks the lines that it may stand at, and `# advice:` names an `info` rule.
"""

import re
from pathlib import Path

import pytest

from support import forked_scripts

pytestmark = pytest.mark.libraries

SCRIPTS = sorted(Path(__file__).parents[1].glob("cases/causes/*.py"))


@pytest.fixture(scope="module")
def run():
    pytest.importorskip("torch")
    with forked_scripts.launcher() as run:
        yield run


def header(text, key):
    found = re.search(rf"^# {key}:(.*)", text, re.MULTILINE)
    return found[1].split() if found else []


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.stem)
def test_the_cause_is_named_and_the_mended_form_is_clean(run, path, tmp_path):
    text = path.read_text()
    for module in header(text, "needs"):
        pytest.importorskip(module)

    def counted(findings):
        return [found for found in findings if found.severity != "info" or found.rule in header(text, "advice")]

    if words := header(text, "says"):
        marked = {number for number, line in enumerate(text.splitlines(), 1) if line.endswith("# <-")}
        printed, findings = run(tmp_path, path)
        named = [found for found in counted(findings) if all(word in found.message + found.help for word in words)]
        assert marked & {at.line for found in named for at in found.stack if at.file == str(path)}, printed
        assert "RIGHT" not in printed or "\n# lucky" in text
    printed, findings = run(tmp_path, path, "fixed")
    assert re.search("RIGHT|DONE", printed) and not counted(findings), printed
