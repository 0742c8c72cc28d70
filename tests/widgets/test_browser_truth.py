"""In a real browser, a panel says nothing that is untrue of the code and the graph on screen."""

import gzip
import re

import pytest

import cudagraph_inspector as cgi
from support.browser import edit, keep, press
from support.graphs import tree_of_sums
from support.lab import LabPage, first_cell
from support.recordings import FOLDER

pytestmark = pytest.mark.browser
MODEL = """import time, torch
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 2)).cuda()
x, extra = torch.randn(4, 8).cuda(), []"""
STEP = "%%cudagraph step --warmup 1\nmodel.zero_grad()\nloss = model(x).square().mean()\n{}\nloss.backward()\ny = x * 2"


@pytest.mark.libraries
def test_results_diffs_and_programs_are_those_of_the_code_on_screen(page, url_for, expect):
    pytest.importorskip("torch")
    timed = "%%cudagraph timed\nz = x * time.perf_counter()\nfor _ in extra: z.add_(1)"
    watched = "graph = torch.cuda.CUDAGraph()\nwith torch.cuda.graph(graph): doubled = x * 2"
    cells = [first_cell(MODEL), STEP.format("a = loss.item()\nb = loss.cpu()"), "x = x + 1; extra.append(1)", timed]
    lab = LabPage(page, url_for([*cells, "%cudagraph_watch w", watched, "w.clear()"]))
    lab.run(0)
    panel = lab.panel(1)
    said = panel.locator(".cgi-said")
    press(panel, "List all blockers")
    expect(said).to_contain_text("2 blockers. That was the code of In [2]")
    edit(page, 1, STEP.format(""))
    press(panel, "List all blockers")
    expect(said).to_contain_text("and the cell has been edited")

    lab.panel(1)
    lab.run(2)
    press(panel, "Exec update")
    expect(said).to_contain_text("Updated in place")
    edit(page, 1, STEP.format("loss = loss * 3").replace("--warmup", "--update --warmup"))
    lab.panel(1)
    expect(said).to_contain_text("TOPOLOGY_CHANGED")
    for button in ("Verify", "Copy as code"):
        press(panel, button)
        expect(said).to_contain_text(f"Nothing ran: {button} would use the code of In [3]")
    keep(page.locator(".jp-Cell").nth(1), "refused")
    press(panel, "Instantiate the new graph")
    expect(said).to_contain_text("Instantiated")
    press(panel, "Copy as code")
    expect(panel.locator("pre")).to_contain_text("loss = loss * 3")

    panel = lab.panel(3)
    press(panel, "Deep")
    press(panel, "Show diff")
    expect(panel.locator(".cgi-notes")).to_contain_text("Deep's new capture")
    lab.run(2)
    press(panel, "Exec update")
    expect(panel.locator(".cgi-notes")).to_contain_text("The refused update")
    expect(panel.locator(".node.added")).to_have_count(1)
    keep(panel, "refused-after-deep")

    panel = lab.run(4).locator(".cgi-panel")
    lab.run(5)
    press(panel, "graph")
    press(panel, "Replay")
    expect(panel.locator("tr.cgi-chosen td").nth(3)).to_have_text("1")
    keep(panel, "watch-replayed")
    lab.run(6)
    expect(panel).to_contain_text("No graph has been captured yet")
    expect(panel.locator(".cgi-graph")).to_have_count(0)


def test_parallel_branches_are_all_in_sight_and_a_free_tells_what_it_waits_for(page, expect, tmp_path):
    tree_of_sums(4, lambda at, node: at).save(tmp_path / "branches.html")
    page.goto((tmp_path / "branches.html").as_uri())
    expect(page.locator("[data-painted] .node")).to_have_count(40)
    for box in page.locator(".node").all():
        expect(box).to_be_in_viewport(ratio=0.99)
    page.locator(".mark.loose").first.click()
    expect(page.locator(".cgi-pane")).to_contain_text(re.compile(r"freeafternode \d+ and node \d+"))


def test_a_fold_that_is_no_repeat_has_its_own_details(page, expect, tmp_path):
    cgi.load(FOLDER / "torch_train_step.verbose.dot.gz").save(tmp_path / "step.html")
    page.goto((tmp_path / "step.html").as_uri())
    page.locator("[data-painted] .node:not(.fold)").first.click()
    page.locator(".node.fold", has_text="optimizer").click()
    expect(page.locator(".cgi-name")).to_contain_text("optimizer")


@pytest.mark.parametrize("cut", ["a body", "a node"])
def test_an_incomplete_dump_is_not_green_and_marks_what_it_lacks(page, expect, tmp_path, cut):
    dump = gzip.decompress((FOLDER / "conditional.verbose.dot.gz").read_bytes()).decode()
    if cut == "a body":
        dump = dump[: dump.rindex("subgraph cluster")] + "}\n"
    else:
        dump = re.sub(r'(graph_\d+_node_)2"', r'\g<1>20"', dump)
    (tmp_path / "cut.dot").write_text(dump)
    cgi.load(tmp_path / "cut.dot").save(tmp_path / "cut.json")
    cgi.load(tmp_path / "cut.json").save(tmp_path / "cut.html")
    page.goto((tmp_path / "cut.html").as_uri())
    expect(page.locator(".cgi-title > .cgi-badge.cgi-plain")).to_have_text("partly checked")
    page.locator("[data-painted] .node.incomplete", has_text="missing").first.click()
    expect(page.locator(".cgi-pane")).to_contain_text("not in the dump")
