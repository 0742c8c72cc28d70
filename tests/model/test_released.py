"""What 850614a offered, and what it saved, keeps working. The files in snapshots/released were made by that commit."""

import gzip
import inspect
import json
import operator
from pathlib import Path

import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector import rules
from cudagraph_inspector.frontends import cli
from cudagraph_inspector.frontends.magic import arguments
from cudagraph_inspector.model.formats.snapshot_json import write_snapshot
from support.graphs import is_contained

FOLDER = Path(__file__).parents[1] / "snapshots/released"
SURFACE = json.loads((FOLDER / "surface.json").read_text())


def described(parameter):
    stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
    is_plain = isinstance(parameter.default, int | str | float | tuple | None)
    default = "" if parameter.default is parameter.empty else f"={parameter.default!r}" if is_plain else "=…"
    return f"{stars}{parameter.name}{default}" + (" (keyword)" if parameter.kind == parameter.KEYWORD_ONLY else "")


@pytest.mark.parametrize(("name", "released"), SURFACE["names"].items(), ids=SURFACE["names"])
def test_a_public_name_keeps_its_parameters(name, released):
    thing = operator.attrgetter(name)(cgi)
    if released is not None:
        now = [described(each) for each in inspect.signature(thing).parameters.values()]
        assert now[: len(released)] == released and all("=" in each for each in now[len(released) :])


def test_flags_options_and_rules_stay():
    parsers = {**cli._parser()._subparsers._group_actions[0].choices, "%%cudagraph": arguments.parser}
    for command, flags in SURFACE["flags"].items():
        assert set(flags) <= set(parsers[command]._option_string_actions)
    assert SURFACE["rules"].items() <= {(module.RULE.name, module.RULE.severity) for module in rules.all_rules()}
    options = "name warmup replay mode stream device retain ops eager"
    assert set(options.split()) <= set(cgi.CaptureOptions.__annotations__)


@pytest.mark.parametrize("name", ["torch-capture", "diff", "broken-capture", "nested-dump"])
def test_a_released_snapshot_opens_whole(name, tmp_path):
    path = FOLDER / f"{name}.json.gz"
    saved, snapshot = json.loads(gzip.decompress(path.read_bytes())), cgi.load(path)
    assert saved["nodes"] and is_contained(saved, json.loads(write_snapshot(snapshot)))
    snapshot.save(tmp_path / "page.html")
    assert 'class="node ' in (tmp_path / "page.html").read_text()


def test_a_saved_graph_gets_todays_structural_rules_beside_its_saved_findings(nb, tmp_path):
    nb.run("gain = 2.0")
    graph = nb.capture("t = check(cuda.cuMemAllocAsync(1024, cgi.stream()))\ntoy.scale(x, gain, out=y)")
    nb.run("gain = 3.0")
    document, path = json.loads(write_snapshot(graph.snapshot)), tmp_path / "old.json"
    both = [each["rule"] for each in document["findings"]]
    for findings in (
        document["findings"],
        [each for each in document["findings"] if each["rule"] != "unfreed-allocation"],
    ):
        path.write_text(json.dumps({**document, "findings": findings}))
        assert sorted(each.rule for each in cgi.load(path).validate()) == sorted(both)
    assert {"frozen-value", "unfreed-allocation"} <= set(both)
