"""The controls that probe and edit a graph, in a real browser."""

import pytest

import cudagraph_inspector as cgi
from support.browser import keep, press
from support.lab import LabPage, first_cell

pytestmark = [pytest.mark.browser, pytest.mark.libraries]
SETUP = """import torch
torch.manual_seed(0)
class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.act = torch.nn.Linear(32, 32), torch.nn.LeakyReLU(0.125)
    def forward(self, h):
        return self.act(self.up(h)) + h
model, gain = torch.nn.Sequential(Block(), torch.nn.Tanh()).cuda().requires_grad_(False), 0.375
x, level = torch.randn(12, 32, device="cuda"), torch.linspace(20.5, 60, 32, device="cuda")"""
STEP = """%%cudagraph step --warmup 1
level -= 1
scaled = x * gain
noisy = scaled * level**0.5
y = model(noisy)"""


def test_probing_and_editing(page, url_for, expect):
    pytest.importorskip("torch")
    cells = [first_cell(SETUP), STEP, "x, gain = torch.ones_like(x), 0.5", "print('scaled is', scaled[0, 0].item())"]
    lab = LabPage(page, url_for(cells))
    lab.run(0)
    panel = lab.panel(1)
    said, pane = panel.locator(".cgi-said"), panel.locator(".cgi-pane")

    def select(text):
        panel.get_by_label("Search").fill(text)
        panel.get_by_label("Search").press("Enter")
        expect(pane.locator(".cgi-kind").first).to_contain_text(text.replace("#", "node "))

    def act(label, words):
        press(panel, label)
        expect(said).to_contain_text(words)

    for node, place in (("#2", "output"), ("#0", "level")):
        select(node)
        act(f"Probe {place}", "Each replay now keeps")
        expect(pane).to_contain_text("No replay yet")
    expect(panel.locator(".probe")).to_have_count(2)
    card = pane.locator(".cgi-probe", has_text="node 2")
    card.get_by_label("Stop").select_option("limit")
    card.get_by_label("Limit").fill("7")
    card.get_by_label("Limit").press("Enter")
    expect(card.get_by_label("Limit")).to_have_value("7")
    panel.locator("input[type=number]").first.fill("10000")
    act("Replay", "stopped replay 1, because its condition holds")
    card.get_by_label("Stop").select_option("nan")
    expect(said).to_contain_text("may now stop")
    act("Replay", "node 2 stopped replay 20, because it is not finite")
    expect(card.locator(".nan")).to_have_count(1)
    expect(card.locator(".range")).to_have_count(20)
    keep(panel, "probes")
    card.get_by_role("button", name="Remove").click()
    expect(panel.locator(".probe")).to_have_count(1)

    select("#3")
    press(panel, "Show values")
    expect(pane.locator(".cgi-values").first).to_contain_text("noisy float32[12, 32]output")
    pixel = "canvas => [...canvas.getContext('2d').getImageData(0, 0, 1, 1).data]"
    assert pane.locator(".cgi-heat-map").first.evaluate(pixel) == [0xE0, 0x40, 0x3F, 0xFF]
    keep(panel, "heat-map")

    panel.locator("input[type=number]").first.fill("1")
    select("#0")
    pane.get_by_label("other").fill("minus")
    pane.locator(".cgi-argument", has_text="other").get_by_role("button").click()
    expect(said).to_contain_text("is not a number")
    pane.get_by_label("other").fill("-100")
    pane.get_by_label("other").press("Enter")
    expect(said).to_contain_text("is -100.0, and was captured as 1")
    expect(pane.locator(".cgi-edited")).to_have_count(1)
    act("Replay", "Replayed once")
    keep(panel, "edited")
    act("Verify", "The graph has been edited")
    expect(panel.locator(".node.apart").first).to_contain_text("Δ")
    expect(panel.locator(".node.equal")).to_contain_text("= eager")
    keep(panel, "verify-colours")

    panel.locator(".cluster[data-id]").last.click(position={"x": 4, "y": 40})
    act("Switch off", "is switched off")
    expect(panel.locator(".node.disabled")).to_have_count(4)
    act("Switch on", "is switched on")
    select("#2")
    expect(pane).to_contain_text("To change exponent, change the code and press Exec update")
    select("#5")
    act("Probe model[0].act", "now keeps model[0].act")
    select("#5")
    act("Unprobe model[0].act", "Removed")
    select("#1")
    act("Switch off", "Node 1 (mul, line 3) is switched off")
    expect(panel.locator(".node.disabled")).to_have_count(1)
    expect(panel.locator("[data-id=n3].affected")).to_have_count(1)
    expect(panel.locator("[data-id=n2].affected")).to_have_count(0)
    press(panel, "Edits")
    expect(pane.locator("li")).to_have_count(2)
    keep(panel, "switched-off")
    press(panel, "Show edits")
    expect(pane).to_contain_text("switched: on → off")
    keep(panel, "edits-diff")
    act("Undo", "Undone: node 1")
    expect(panel.locator(".node.disabled")).to_have_count(0)

    lab.run(2)
    act("Validity", "warning")
    keep(panel, "fix-buttons")
    for rule, line in (("rebound-variable", "x.copy_(new)"), ("frozen-value", "gain.fill_(new)")):
        press(panel.locator(".cgi-finding", has_text=rule), "Fix")
        expect(said).to_contain_text(line)
        expect(panel.locator(".cgi-finding", has_text=rule)).to_have_count(0)
    act("Replay", "Replayed once")
    expect(lab.run(3)).to_contain_text("scaled is 0.5")
    act("Exec update", "dropped 3 edits")


def test_the_page_of_a_watch_has_the_plots(page, expect, tmp_path):
    torch = pytest.importorskip("torch")
    model, x = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Softplus()).cuda(), torch.ones(8, device="cuda")
    with cgi.watch(probes=["*"]) as watch:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            model(x)
        for number in range(100):
            x.fill_(number / 50 if number < 90 else torch.nan)
            graph.replay()
    watch.save(tmp_path / "run.html")
    page.goto((tmp_path / "run.html").as_uri())
    page.locator(".cgi-faults .cgi-finding", has_text="in replay 91").click()
    press(page.locator("body"), "Probes")
    expect(page.locator(".cgi-probe")).to_have_count(3)
    expect(page.locator(".cgi-probe").first.locator(".nan")).to_have_count(5)
    keep(page.locator("body"), "watch-probes")
