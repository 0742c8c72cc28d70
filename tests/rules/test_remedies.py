"""Each rule's remedy is applied, and must give a clean program with the right values.

A notebook in cases/remedies has the title `rule: words`, and its finding has those words in its help.
`typed(new)` runs the very code that the help gave after "as in".
"""

import re

import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector import rules
from support import cases

pytestmark = [pytest.mark.libraries, pytest.mark.filterwarnings("ignore")]

CASES = cases.by_title("remedies")
# The tests of these need a compiler, ranks or a process of their own, and apply the remedy too.
ELSEWHERE = {
    "test_compile.py": {"graph-skipped", "never-replayed", "re-recorded"},
    "test_job_ranks.py": {"holds-communicator", "rank-mismatch"},
    "test_causes.py": {"cuda-error", "pool-waste", "recaptured"},
    "test_scripts.py": {"batch-mismatch", "stale-padding"},
    "test_serving.py": {"stale-input"},
    "test_watched_faults.py": {"diverges-from-cell", "pool-overwrite", "unordered-replay"},
    "test_verdict.py": {"nothing-checked"},
}
# These say where to look, and not what to change.
WITHOUT_REMEDY = {"watch-failed", "not-finite"}


@pytest.fixture(scope="module", autouse=True)
def hooks_stay():
    """Putting the hooks in would take longer than most cases."""
    with cgi.watch():
        yield


def findings_of(nb, case, **names):
    nb.shell.user_ns.update(names, g=None, right=None)
    found, errors = [], []
    with cgi.watch(verify="# verify" in case.read_text()) as watch:
        for cell in cases.cells(case):
            errors.append(error := nb.attempt(cell))
            found += getattr(error, "findings", [])
            found += nb["g"].validate() if isinstance(nb["g"], cgi.LiveGraph) and not error and names["BAD"] else []
    return [*found, *watch.trace.report], list(filter(None, errors))


@pytest.mark.parametrize("title", CASES)
def test_a_remedy_mends_the_program(nb, torch, title):
    rule, words = title.split(": ", 1)
    for library in {"cupy", "warp"}.intersection(CASES[title].read_text().split()):
        pytest.importorskip(library)
    found, errors = findings_of(nb, CASES[title], BAD=True)
    helps = [finding.help for finding in found if finding.rule == rule and words in finding.help]
    assert helps, (found, errors)
    code = re.search(r"as in (\S+\(new\)|\S+ = new)", helps[0])

    def typed(new):
        exec(code[1], nb.shell.user_ns, {"new": new})

    found, errors = findings_of(nb, CASES[title], BAD=False, typed=typed)
    found += nb["g"].validate() if isinstance(nb["g"], cgi.LiveGraph) else []
    assert not errors and nb["right"], nb.printed
    assert not [finding for finding in found if finding.severity != "info" or finding.rule == rule]


def test_no_rule_is_left_out():
    tested = WITHOUT_REMEDY.union(*ELSEWHERE.values(), (title.partition(":")[0] for title in CASES))
    assert {module.RULE.name for module in rules.all_rules()} <= tested
