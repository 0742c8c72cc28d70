"""A real browser against a real JupyterLab, and against the exported page."""

import dataclasses
import itertools
import json
import re
from pathlib import Path

import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.frontends.cli import main
from support import settings
from support.browser import banner, edit, keep, paper_of, press, set_theme
from support.graphs import chain
from support.lab import LabPage, first_cell
from support.notebook import SETUP
from support.ranks import Rank, all_reduce
from support.recordings import FOLDER, saved_llama

pytestmark = pytest.mark.browser
HOSTILE = "<img src=x onerror=window.pwned=1></text></script>&lt;"


STEP = """%%cudagraph step
toy.wait(side, cgi.stream())
hidden = toy.scale(x, gain)
toy.relu(x, out=gate, stream=side)
toy.add(hidden, bias, out=hidden)
toy.wait(cgi.stream(), side)
y = toy.add(hidden, gate)
gate.zero()"""


def test_the_whole_path(page, url_for, expect):
    cells = [
        first_cell(SETUP + "gain, gate, bias, latch = 2.0, Array(256), Array(256, 1.0), driver.Gate()"),
        STEP,
        "x = Array(256, 5.0)",
        "print('y is', y.numpy()[0])",
        "%%cudagraph hang\ny.zero()\nlatch.wait()",
        "latch.open()",
        "%%cudagraph\nx.zero()\nprint(x)",
        "%%cudagraph bad\nx.zero()\ntoy.launch('fill', driver.WILD_ADDRESS, 1.0, 256)\ny.zero()",
    ]
    lab = LabPage(page, url_for(cells))
    lab.run(0)
    panel = lab.panel(1)
    said = panel.locator(".cgi-said")
    expect(panel.locator(".cgi-title")).to_contain_text("5 nodes (4 kernels, 1 memset) · not replayed yet")
    assert ("emulated" in panel.locator(".cgi-title").inner_text()) != settings.on_gpu
    expect(page.locator(".cgi-still")).to_be_hidden()

    panel.locator("[data-id=n2]").click()
    expect(panel.locator(".cgi-pane")).to_contain_text("line 5toy.add(hidden, bias, out=hidden)")
    press(panel, "Replay")
    expect(said).to_contain_text("Replayed once")
    panel.locator("input[type=number]").fill("50")
    press(panel, "Replay")
    expect(said).to_contain_text(re.compile(r"Replayed 50 times: [\d.,]+ .?s each"))
    expect(lab.run(3)).to_contain_text("y is 4.0")

    lab.run(2)
    expect(panel.locator(".cgi-title")).to_contain_text("stale")
    press(panel, "Validity")
    expect(said).to_contain_text("1 warning. The graph instantiates.")
    panel.locator(".cgi-finding", has_text="rebound-variable").click()
    expect(panel.locator(".node.selected.warning")).to_have_attribute("data-id", "n0")
    press(panel, "Buffers")
    panel.locator("tr", has_text="gate").click()
    expect(panel.locator(".node.lit")).to_have_count(3)
    set_theme(lab, expect, "Dark")
    keep(panel, "dark")
    set_theme(lab, expect, "Light")

    press(panel, "Exec update")
    expect(said).to_contain_text("Updated in place")
    press(panel, "Replay")
    expect(said).to_contain_text("Replayed 50 times")
    expect(lab.run(3)).to_contain_text("y is 16.0")

    hung = lab.panel(4)
    press(hung, "Replay")
    expect(hung.locator(".cgi-said")).to_contain_text("0 of 1 replay done, in node 1 (memory operation, line 3)")
    press(hung, "Stop")
    expect(hung.locator(".cgi-said")).to_contain_text("Stopped")
    lab.run(5)

    expect(lab.panel(6).locator(".broken")).to_contain_text("line 3  print(x)")
    keep(page.locator(".jp-Cell").nth(6), "failed-capture")

    bad = lab.panel(7)
    press(bad, "Replay")
    expect(bad.locator(".cgi-said.cgi-error")).to_contain_text(
        re.compile("node 1 .*line 3.*ILLEGAL_ADDRESS, 700.*restart")
    )
    expect(bad.locator(".node.selected.error")).to_have_attribute("data-id", "n1")
    keep(bad, "fault")
    with page.expect_download() as download:
        press(bad, "Snapshot (.json)")
    assert [finding.rule for finding in cgi.load(download.value.path()).validate()] == ["context-lost"]

    lab.command("docmanager:save")
    page.evaluate("() => window.jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    expect(panel.locator(".cgi-check")).to_be_hidden()
    assert "shut down" in banner(panel)
    page.reload()
    still = page.locator(".cgi-still img").first
    expect(still).to_be_visible()
    assert still.evaluate("image => image.naturalWidth") > 300
    expect(page.get_by_text("Run the cell again for the live panel").first).to_be_visible()
    expect(page.get_by_text("model not found").first).to_be_attached()
    expect(page.get_by_text("model not found").filter(visible=True)).to_have_count(0)
    keep(page, "reopened")
    assert paper_of(still) > 200
    set_theme(lab, expect, "Dark")
    assert paper_of(still) < 50
    keep(page, "reopened-dark")
    set_theme(lab, expect, "Light")


def test_the_debuggers_buttons_and_the_diff(page, url_for, expect):
    cell = "%%cudagraph net\ntoy.scale(x, 3.0, out=y)\nz = toy.scale(y, gain)\nif extra: y.zero()\nz.zero()"
    setup = "gain, extra = float('inf'), 0\nx.copy_(np.random.default_rng(0).normal(size=256).astype('f4'))"
    lab = LabPage(page, url_for([first_cell(SETUP + setup), cell, "gain, extra = 0.5, 1"]))
    lab.run(0)
    panel = lab.panel(1)
    said = panel.locator(".cgi-said")
    press(panel, "Verify")
    expect(said).to_contain_text("The graph equals the cell")
    press(panel, "First NaN")
    expect(said).to_contain_text("node 1 (scale, line 3) put 256 Infs into z")
    expect(panel.locator(".node.selected")).to_have_attribute("data-id", "n1")
    press(panel, "Show the values there")
    expect(panel.locator(".cgi-values.cgi-error")).to_contain_text("256 Inf")
    keep(panel, "nan")
    press(panel, "Replay")
    expect(said).to_contain_text("Replayed once")

    press(panel, "Step")
    expect(panel.locator(".node.done")).to_have_attribute("data-id", "n0")
    expect(panel.locator(".node.next")).to_have_attribute("data-id", "n1")
    expect(panel.locator(".cgi-values").first).to_contain_text(re.compile(r"y float32\[256\]min -\d.* 0 NaN"))
    keep(panel, "step")
    expect(panel.get_by_role("button", name="Next node")).to_be_visible()
    panel.locator("[data-id=n1]").click()
    press(panel, "Show values")
    expect(panel.locator(".cgi-values").first).to_contain_text("z float32")
    press(panel, "Run to here")
    expect(panel.locator(".cgi-values.cgi-error")).to_contain_text("256 Inf")

    press(panel, "Profile")
    expect(panel.locator(".node.timed.critical")).to_have_count(3)
    expect(panel.locator("td", has_text="scale")).to_be_visible()
    assert ("mean nothing" in said.inner_text()) != settings.on_gpu
    keep(panel, "profile")
    with page.expect_download() as download:
        press(panel, "Trace")
    assert "traceEvents" in download.value.path().read_text()

    lab.run(2)
    press(panel, "Exec update")
    expect(panel.locator(".node.added")).to_contain_text("memset")
    expect(panel.locator(".cgi-nodes tr")).to_have_count(2)
    panel.locator(".cgi-nodes tr", has_text="inf → 0.5").click()
    expect(panel.locator(".node.selected.changed")).to_be_visible()
    press(panel, "Next")
    expect(panel.locator(".node.selected.added")).to_be_visible()
    keep(panel, "changes")
    panel.locator(".node.changed").click()
    expect(panel.locator(".cgi-pane")).to_contain_text("argument factor: inf → 0.5")
    keep(panel, "diff")
    press(panel, "Instantiate the new graph")
    expect(panel.locator(".cgi-title")).to_contain_text("4 nodes")
    expect(panel.locator(".node.added")).to_have_count(0)


def test_panels_stay_true_through_code_edits_a_busy_cell_a_fault_and_a_restart(page, url_for, expect):
    cells = [
        first_cell(SETUP + "import os, time"),
        "%%cudagraph g\nz = toy.add(x, y, out=y);",
        "%cudagraph g",
        "g.replay(2);",
        "while not os.path.exists('go'): time.sleep(0.05)",
        "%%cudagraph bad\ntoy.launch('fill', driver.WILD_ADDRESS, 1.0, 256);",
    ]
    lab = LabPage(page, url_for(cells))
    lab.run(0)
    one, two = lab.panel(1), lab.panel(2)
    press(two, "Replay")
    expect(one.locator(".cgi-title")).to_contain_text(re.compile("replayed 1×.*no errors"))
    lab.run(3)
    for panel in (one, two):
        expect(panel.locator(".cgi-title")).to_contain_text(re.compile("replayed 3×.*no errors"))

    page.evaluate("() => { jupyterapp.shell.currentWidget.content.activeCellIndex = 4; }")
    page.evaluate("() => { jupyterapp.commands.execute('notebook:run-cell'); }")
    page.wait_for_function("jupyterapp.shell.currentWidget.sessionContext.session.kernel.status === 'busy'")
    for _ in range(3):
        press(one, "Replay")
    expect(one).to_have_class(re.compile("cgi-waiting"))
    keep(one, "waiting")
    page.evaluate("jupyterapp.serviceManager.contents.save('go', {type: 'file', format: 'text', content: ''})")
    expect(one.locator(".cgi-said")).to_contain_text("Replayed once")
    one.locator("input[type=number]").fill("")
    one.locator("input[type=number]").press_sequentially("2.7")
    press(one, "Replay")
    expect(one.locator(".cgi-said")).to_contain_text("not 2.7")
    expect(one.locator(".cgi-title")).to_contain_text("replayed 4×")

    edit(page, 1, "%%cudagraph g\nx.zero()")
    press(one, "Verify")
    expect(one.locator(".cgi-said")).to_contain_text(
        "Verify would use the code of In [2], and the cell has been edited"
    )
    lab.command("docmanager:save")
    page.reload()
    lab.wait_for_kernel()
    expect(one.locator("[data-painted]")).to_be_visible()
    press(one, "Exec update")
    expect(one.locator(".cgi-said")).to_contain_text(
        "Exec update would use the code of In [2], and the cell has been edited"
    )

    two.locator("input[type=number]").fill("100000000")
    press(two, "Replay")
    expect(two.locator(".cgi-said")).to_contain_text("Running")
    page.evaluate("jupyterapp.shell.currentWidget.content.widgets[2].model.outputs.clear()")
    expect(one.locator(".cgi-title")).not_to_contain_text("replayed 4×")
    two = lab.panel(2)

    bad = lab.panel(5)
    press(bad, "Replay")
    for panel in (one, two, bad):
        expect(panel.locator(".cgi-finding.cgi-error")).to_contain_text("context-lost")

    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    lab.wait_for_kernel()
    lab.run(0)
    expect(one.locator(".cgi-check")).to_be_hidden()
    assert "Run the cell again" in banner(one)
    keep(one, "restarted")
    expect(lab.panel(1).locator(".cgi-check")).to_be_visible()


def test_on_a_laptop_the_picture_comes_first_and_nothing_moves(page, url_for, expect):
    page.set_viewport_size({"width": 1366, "height": 768})
    cell = "%%cudagraph g\nz = toy.scale(x, time.perf_counter())\ntoy.add(z, y, out=y);"
    both = f"%cudagraph {FOLDER / 'llama_80_layers_train.verbose.dot.gz'}\n%cudagraph g"
    lab = LabPage(page, url_for([first_cell(SETUP + "import time"), cell, "x = Array(256)", both]))
    lab.run(0)
    panel = lab.panel(1)
    said = panel.locator(".cgi-said")

    def places():
        top = panel.bounding_box()["y"]
        boxes = (each.bounding_box() for each in panel.locator(".cgi-leading button, .cgi-opener, .cgi-body").all())
        return [(round(box["x"]), round(box["y"] - top)) for box in boxes]

    before = places()
    assert before[-1][1] < 130 and panel.bounding_box()["height"] < 620
    expect(panel.locator(".cgi-button:visible")).to_have_text(["Replay", "Exec update", "Validity"])
    press(panel, "Validity")
    expect(panel.locator(".cgi-said.cgi-good")).to_be_visible()
    press(panel, "Deep")
    expect(panel.locator(".cgi-finding.cgi-warning .cgi-code")).to_have_text(
        "In [2], line 2z = toy.scale(x, time.perf_counter())"
    )
    press(panel, "Replay")
    expect(said).to_contain_text("Replayed once")
    expect(panel.locator(".cgi-finding.cgi-warning")).to_contain_text("diverges-from-cell")
    assert places() == before
    panel.scroll_into_view_if_needed()
    press(panel, "Compare with eager")
    keep(page, "laptop")
    lab.run(2)
    expect(panel.locator(".cgi-said.cgi-stale")).to_contain_text("Earlier: Replayed once")
    expect(panel.locator(".cgi-finding.cgi-stale")).to_contain_text("diverges-from-cell")
    assert places() == before

    dump, again = (lab.run(3).locator(".cgi-panel").first, page.locator(".cgi-panel").last)
    expect(again.locator(".cgi-finding", has_text="rebound-variable")).to_have_count(1)
    stage = dump.locator("[data-painted] .cgi-stage").bounding_box()
    last = dump.locator(".node", has_text="optimizer").bounding_box()
    assert last["y"] + last["height"] < stage["y"] + stage["height"], "a phase is off screen"
    dump.get_by_label("Search").fill("optimizer")
    expect(dump.locator(".node.lit")).to_contain_text("optimizer (inferred)")
    expect(dump.get_by_text("Only the structure was checked")).to_be_hidden()
    dump.get_by_text("not checked (1)").click()
    expect(dump.get_by_text("Only the structure was checked")).to_be_visible()
    keep(page, "laptop-dump")


def test_nothing_runs_off_or_covers_another_in_a_narrow_window(page, url_for, expect):
    lab = LabPage(page, url_for([first_cell(SETUP + "gain, gate, bias = 2.0, Array(256), Array(256)"), STEP]))
    lab.run(0)
    panel = lab.panel(1)
    press(panel, "Profile")
    expect(panel.get_by_role("button", name="Time", exact=True)).to_be_visible()

    def is_inside(box):
        edge = panel.bounding_box()
        return edge["x"] <= box["x"] + 1 and box["x"] + box["width"] <= edge["x"] + edge["width"] + 1

    for width in (1000, 800, 700, 560):
        page.set_viewport_size({"width": width, "height": 1300})
        page.wait_for_function("document.querySelector('.cgi-panel').getBoundingClientRect().right < innerWidth")
        for opener in panel.locator(".cgi-opener").all():
            opener.click()
            assert is_inside(panel.locator(".cgi-items:visible").bounding_box())
            keep(panel, f"narrow-{width}-{opener.inner_text()}")
            opener.click()
        boxes = [each.bounding_box() for each in panel.locator("button:visible, input:visible").all()]
        assert all(map(is_inside, boxes))
        for a, b in itertools.combinations(boxes, 2):
            sides = (("x", "width"), ("y", "height"))
            assert any(min(a[at] + a[size], b[at] + b[size]) - max(a[at], b[at]) < 1 for at, size in sides)


def explore_llama(page, panel, expect):
    """The same clicks and keys in the notebook and on the exported page."""
    expect(panel.locator(".heading", has_text=re.compile(r"×32 attention.* showing layers\[0\]"))).to_be_visible()
    assert panel.locator(".node").count() <= 25
    search = panel.get_by_label("Search")
    search.press_sequentially("layer 17")
    expect(panel.locator(".cgi-nodes tr")).to_have_count(41)
    expect(panel.locator(".cluster.lit")).to_have_count(1)
    expect(panel.locator(".node.lit")).to_have_count(0)
    keep(panel, "results")
    search.fill("layer 17 attention")
    expect(panel.locator(".cgi-nodes tr")).to_contain_text(["attention (cuDNN)layer 17"])
    search.fill("layer 17")
    panel.locator(".cgi-nodes tr", has_text="718").click()
    expect(panel.locator(".heading", has_text="layers[17]")).to_be_visible()
    press(panel, "Details")
    expect(panel.locator(".cgi-pane")).to_contain_text("inputs fromnot known")
    expect(panel.locator(".node.producer")).to_have_count(0)
    search.fill("model.model.layers[17].mlp.up_proj.weight")
    search.press("Enter")
    expect(panel.locator(".node.selected")).to_contain_text("gemm (cuBLAS)")
    expect(panel.locator(".cgi-pane")).to_contain_text("layers[17].mlp.up_proj.weight  bfloat16[")
    expect(panel.locator(".node.selected")).to_be_in_viewport()
    number = int(panel.locator(".node.selected").get_attribute("data-id")[1:])
    panel.locator(".cgi-stage").press("n")
    expect(panel.locator(".node.selected")).to_have_attribute("data-id", f"n{number + 1}")

    press(panel, "Reset")
    expect(panel.locator("[data-id=n21]")).to_be_attached()
    panel.locator(".cgi-stage").press("f")
    panel.locator(".stepper").last.click()
    expect(panel.locator("[data-id=n62]")).to_be_attached()
    expect(panel.get_by_label("Repetition", exact=True)).to_have_value("1")
    arrow = panel.locator(".stepper").last.bounding_box()
    page.mouse.click(arrow["x"] + 5, arrow["y"] + 5, click_count=4)
    panel.get_by_title("Next repetition").click(click_count=3, delay=20)
    expect(panel.get_by_label("Repetition", exact=True)).to_have_value("8")
    panel.get_by_label("Repetition", exact=True).fill("17")
    panel.get_by_label("Repetition", exact=True).press("Enter")
    expect(panel.locator(f"[data-id=n{21 + 17 * 41}]")).to_be_attached()
    press(panel, "Reset")
    panel.locator(".node.fold").first.click()
    expect(panel.locator("[data-id=n0]")).to_contain_text("gather")
    expect(panel.locator("[data-id=n0]")).to_be_in_viewport(ratio=0.99)

    before = panel.locator("[data-id=n0]").bounding_box()
    page.mouse.move(before["x"] + 5, before["y"] + 5)
    page.mouse.down()
    page.mouse.move(before["x"] + 45, before["y"] + 35, steps=3)
    page.mouse.up()
    assert panel.locator("[data-id=n0]").bounding_box()["x"] == pytest.approx(before["x"] + 40, abs=1)
    press(panel, "+")
    assert panel.locator("[data-id=n0]").bounding_box()["width"] == pytest.approx(before["width"] * 1.25, abs=1)

    press(panel, "Kernels")
    expect(panel.locator("td").first).to_have_text("mul")
    panel.locator("th", has_text="kernel").click()
    expect(panel.locator("td").first).to_have_text("add")


def test_a_real_graph_in_the_notebook(page, url_for, expect):
    lab = LabPage(page, url_for([first_cell(f"llama = cgi.load({str(saved_llama())!r})"), "%cudagraph llama"]))
    lab.run(0)
    panel = lab.panel(1)
    panel.locator("[data-id=n21]").click()
    expect(panel.locator(".cgi-pane")).to_contain_text("q_proj")
    keep(panel, "llama")
    explore_llama(page, panel, expect)


def test_the_exported_page_works_offline(page, expect, tmp_path):
    cgi.load(saved_llama()).save(tmp_path / "llama.html")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.context.set_offline(True)
    page.goto((tmp_path / "llama.html").as_uri())
    explore_llama(page, page.locator(".cgi-viewer[data-painted]"), expect)
    keep(page, "page")
    assert requests == [(tmp_path / "llama.html").as_uri()]


def test_the_last_fold_of_a_tall_page_opens_in_sight(page, expect, tmp_path):
    chain([*(f"k{n}" for n in range(600))]).save(tmp_path / "page.html")
    page.set_viewport_size({"width": 1000, "height": 400})
    page.goto((tmp_path / "page.html").as_uri())
    page.locator("[data-painted] .cgi-stage").press("f")
    page.locator(".node.fold").last.click()
    expect(page.locator(".heading").first).to_be_in_viewport(ratio=0.99)
    expect(page.locator(".node").first).to_be_in_viewport(ratio=0.99)


def test_the_exported_page_closes_folds_and_keeps_its_place_in_the_address(page, expect, tmp_path):
    cgi.load(saved_llama()).save(tmp_path / "llama.html")
    page.goto((tmp_path / "llama.html").as_uri())
    nodes, picture = page.locator("[data-painted] .node"), page.locator(".cgi-sheet svg")
    expect(nodes).to_have_count(17)
    whole = int(picture.get_attribute("height"))
    page.locator(".heading", has_text="×32").click()
    expect(nodes).to_have_count(4)
    assert int(picture.get_attribute("height")) < whole / 2
    keep(page, "closed")
    nodes.first.click()
    page.locator("[data-id=n0]").click()
    page.reload()
    expect(page.locator(".node.selected")).to_contain_text("gather")
    page.go_back()
    expect(nodes).to_have_count(4)
    page.locator(".node", has_text="×32").click()
    expect(nodes).to_have_count(17)
    page.goto((tmp_path / "llama.html").as_uri() + "#page=constructor&selected=n99999&closed=%22")
    expect(nodes).to_have_count(17)


def test_users_text_stays_text_on_the_page(page, expect, tmp_path):
    snapshot = chain([HOSTILE], name=HOSTILE, source={2: HOSTILE}, notes=[HOSTILE])
    snapshot.nodes[0]["line"] = 2
    snapshot.save(tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    page.locator("[data-painted] [data-id=n0]").click()
    expect(page.locator(".cgi-name")).to_have_text(HOSTILE)
    assert page.locator("img").count() == 0 and page.evaluate("window.pwned") is None


@pytest.mark.libraries
def test_a_torch_cell_is_captured_replayed_and_verified(page, url_for, expect):
    pytest.importorskip("torch")
    setup = """import torch
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 4)).cuda()
opt = torch.optim.AdamW(model.parameters(), 0.01, fused=True, capturable=True)
x = torch.randn(16, 32).cuda()"""
    step = "%%cudagraph step --warmup 2\nopt.zero_grad()\nloss = model(x).square().mean()\nloss.backward()\nopt.step()"
    blocked = "%%cudagraph\nout = model(x)\ntop = out.max().item()\nlarge = out[out > top / 2]"
    cells = [first_cell(setup), step, "print('loss', loss.item())", "x = torch.randn(16, 32).cuda()", blocked]
    lab = LabPage(page, url_for(cells))
    lab.run(0)
    panel, losses = lab.panel(1), []
    said = panel.locator(".cgi-said")
    for count, words in (("1", "Replayed once"), ("10", "Replayed 10 times")):
        panel.locator("input[type=number]").fill(count)
        press(panel, "Replay")
        expect(said).to_contain_text(words)
        losses.append(float(lab.run(2).locator(".jp-OutputArea-output").inner_text().split()[1]))
    assert 0 < losses[1] < losses[0] / 2
    press(panel, "Verify")
    expect(said).to_contain_text("The graph equals the cell")

    press(panel, "Memory")
    panel.locator(".cgi-plot .cgi-peak").click()
    expect(panel.locator(".node.selected")).to_be_visible()
    expect(panel.locator(".cgi-plot .cgi-peak.cgi-chosen")).to_be_visible()
    panel.locator(".cgi-pane td").first.click()
    expect(panel.locator(".cgi-matches")).to_contain_text("1 of ")
    keep(panel, "memory")
    press(panel, "Deep")
    expect(said).to_contain_text("put its state back: no errors or warnings")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    press(panel, "Copy as code")
    expect(panel.locator("pre")).to_contain_text("torch.cuda.graph(")
    page.evaluate("async () => { while (!await navigator.clipboard.readText()) await new Promise(setTimeout); }")
    assert "loss.backward()" in page.evaluate("navigator.clipboard.readText()")

    lab.run(3)
    press(panel, "Validity")
    panel.locator(".cgi-finding", has_text="rebound-variable").click()
    expect(panel.locator(".node.selected.warning").first).to_contain_text("gemm")
    keep(page.locator(".jp-Cell").nth(1), "panel")
    press(panel, "Verify")
    expect(said).to_contain_text("The graph's output differs from eager. loss differs after run 1")

    failed = lab.panel(4)
    press(failed, "List all blockers")
    expect(failed.locator(".cgi-said")).to_contain_text("2 blockers")
    keep(failed, "blockers")


def test_a_watch_opens_and_compares_its_graphs(page, url_for, expect, tmp_path):
    kept = Path(__file__).parents[1] / "snapshots" / "watch-version-1.json"
    cgi.load(kept).save(tmp_path / "watch.html")
    page.goto((tmp_path / "watch.html").as_uri())
    for name, opened in (("watch-page", ".cgi-opened section"), ("watch-panel", ".cgi-panel .cgi-graph")):
        if name == "watch-panel":
            lab = LabPage(page, url_for([first_cell(SETUP), f"%cudagraph {kept}"]))
            lab.run(0, 1)
        overview = page.locator(".cgi-overview")
        expect(overview.locator(".cgi-finding").first).to_contain_text("was overwritten by the replay of")
        overview.get_by_role("button", name="and 2 more like it").click()
        press(overview, "self.graphs[8]")
        expect(page.locator(opened)).to_contain_text("gelu")
        overview.get_by_role("button", name="Compare").first.click()
        expect(page.locator(opened).last).to_contain_text("self.graphs[4]")
        expect(page.locator(opened).last.locator(".node").first).to_be_visible()
        keep(page, name)


@pytest.mark.libraries
def test_the_serving_tour_draws_its_fault_and_keeps_it_when_reopened(page, url_for, expect):
    pytest.importorskip("torch")
    page.set_viewport_size({"width": 1366, "height": 768})
    lab = run_tour(page, url_for, "serving")
    overview = page.locator(".cgi-overview")
    expect(overview.locator(".cgi-check")).to_have_text("stopped")
    expect(overview.locator(".cgi-course text")).to_have_text(["write", "overwrite", "read"])
    expect(overview.locator(".cgi-lanes").first.locator("> *")).to_have_count(4)
    expect(overview.locator(".cgi-code", has_text="self.graphs[size].replay()")).to_contain_text("In [3], line 16")
    expect(page.locator(".cgi-still")).to_be_hidden()
    overview.scroll_into_view_if_needed()
    keep(page, "timeline")
    overview.locator(".cgi-finding").click()
    opened = page.locator(".cgi-panel .cgi-graph")
    expect(opened.locator(".cgi-title")).to_contain_text(re.compile(r"graphs\[8\].*1 error"))
    expect(opened.locator("button", has_text="Close")).to_have_count(0)
    expect(page.locator(".cgi-finding")).to_have_count(1)
    lab.command("docmanager:save")
    page.evaluate("() => window.jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    page.reload()
    expect(page.locator(".cgi-still")).to_contain_text("error pool-overwrite")


def run_tour(page, url_for, name):
    cells = json.loads((Path(__file__).parents[2] / "examples" / f"{name}.ipynb").read_text())["cells"]
    lab = LabPage(page, url_for(["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]))
    lab.command("notebook:run-all-cells")
    return lab


def test_after_run_all_the_tour_shows_the_warnings_that_it_promises(page, url_for, expect):
    page.set_viewport_size({"width": 1366, "height": 768})
    run_tour(page, url_for, "tour")
    first, warned = (page.locator(".cgi-panel").nth(at) for at in (0, 2))
    expect(warned.locator(".cgi-finding.cgi-warning .cgi-rule")).to_have_text(["frozen-value", "rebound-variable"])
    expect(warned.locator(".cgi-check")).to_have_text("2 warnings")
    warned.scroll_into_view_if_needed()
    keep(page, "tour-warned")
    press(warned, "Exec update")
    expect(warned.locator(".cgi-said.cgi-good")).to_contain_text("Updated in place")
    expect(warned.locator(".cgi-finding.cgi-warning")).to_have_count(0)
    press(first, "Step")
    first.get_by_role("button", name="Next node").click(click_count=3, delay=10)
    expect(first.locator(".node.done")).to_have_count(4)
    first.locator("[data-id=n4]").click()
    expect(first.locator(".cgi-pane")).to_contain_text("inputs fromnot known")
    keep(page, "tour")


def test_a_jobs_page_marks_where_its_ranks_part_and_diffs_their_graphs(page, expect, tmp_path):
    names, files = ("self.graphs[8]", "self.graphs[4]"), []
    for number in range(4):
        rank, trace = Rank(number, 4), cgi.load(Path(__file__).parents[1] / "snapshots" / "watch-version-1.json")
        for size, name in enumerate(names, 1):
            rank.capture(name, all_reduce(size, range(4)))
        trace.ranks = [rank.replay(names[0], 5).replay(names[number == 2]).log]
        trace.events = [dataclasses.replace(each, origin=each.origin._replace(rank=number)) for each in trace.events]
        trace.save(path := tmp_path / f"{number}.json"), files.append(str(path))
    assert main(["show", *files, "-o", str(tmp_path / "job.html")]) == 0
    page.goto((tmp_path / "job.html").as_uri())
    expect(page.locator(".cgi-ranks th:first-child")).to_have_text(["4 ranks", "rank 2", "ranks 0, 1 and 3"])
    expect(page.locator("td.cgi-parting")).to_have_text(list(names[::-1]))
    press(page.locator(".cgi-ranks"), "Diff the two graphs")
    expect(page.locator(".cgi-opened h2")).to_have_text(" → ".join(names))
    keep(page, "job-page")
