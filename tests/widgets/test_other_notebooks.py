"""The panel under VS Code's own widget manager, and in marimo."""

import importlib.resources
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import cudagraph_inspector as cgi
from support.browser import keep, paper_of, press
from support.lab import answers, first_cell
from support.notebook import SETUP
from support.recordings import FOLDER

pytestmark = pytest.mark.browser
FROM_NPM = ["@vscode/jupyter-ipywidgets8@1.0.9", "requirejs@2.3.8"]
# JupyterLab and the manager each bring this library.
TWO_COPIES = "^Yjs was already imported"
CELL = "%%cudagraph g\nz = toy.scale(x, 2.0)\ntoy.add(z, y, out=y);"


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    if not shutil.which("npm"):
        pytest.skip("needs npm on PATH")
    folder = tmp_path_factory.mktemp("npm")
    subprocess.run(["npm", "pack", "--silent", *FROM_NPM], cwd=folder, check=True, capture_output=True)
    for archive in folder.glob("*.tgz"):
        subprocess.run(["tar", "xzf", archive], cwd=folder, check=True)
    return {
        "require.js": folder / "package/require.js",
        "ipywidgets.js": folder / "package/dist/ipywidgets.js",
        "anywidget.js": importlib.resources.files("anywidget") / "nbextension/index.js",
    }


@pytest.fixture
def vscode(page, url_for, scripts):
    """Starts the host, and gives a function that runs a cell and returns its output."""

    def run(code):
        page.evaluate("code => host.run(code)", code)
        return page.locator(".cell").nth(page.locator(".cell").count() - 1)

    def start(can_load_anywidget):
        page.route("**/host/*", lambda route: route.fulfill(path=scripts[route.request.url.rpartition("/")[2]]))
        page.goto(re.sub(r"/tree/.*\?", "?", url_for([])))
        page.wait_for_function("window.jupyterapp")
        page.evaluate("async () => { await jupyterapp.restored; }")
        host = (Path(__file__).parents[1] / "support/vscode_host.js").read_text()
        page.evaluate(host, {"canLoadAnywidget": can_load_anywidget})
        run(first_cell(SETUP))
        return run

    yield start
    page.evaluate("host.stop()")


@pytest.mark.expects_errors(TWO_COPIES)
def test_under_vs_codes_manager_every_message_answers_a_request_and_is_small(page, vscode, expect):
    run = vscode(can_load_anywidget=True)
    panel = run(CELL)
    said = panel.locator(".cgi-said")
    panel.locator("[data-id=n1]").click()
    expect(panel.locator(".cgi-pane")).to_contain_text("toy.add(z, y, out=y)")
    expect(panel.locator(".cgi-still")).to_be_hidden()
    expect(panel.locator("iframe")).to_have_count(0)
    panel.locator("input[type=number]").fill("100000000")
    press(panel, "Replay")
    expect(said).to_contain_text("Running for")
    press(panel, "Stop")
    expect(said).to_contain_text("Stopped")
    press(panel, "Verify")
    expect(said).to_contain_text(re.compile(r"equals the cell.*the code of In \[2\] as it last ran"))
    run("x = Array(256)")
    expect(panel.locator(".cgi-check")).to_contain_text("stale")
    keep(panel, "vscode")
    assert paper_of(panel.locator(".cgi-stage")) < 50

    refused = run(CELL.replace(" g", " g --update", 1) + "\ny.zero()")
    press(refused, "Verify")
    expect(refused.locator(".cgi-said")).to_contain_text("Nothing ran: Verify would use the code of In [2]")

    # The names make both the table of kernels and the snapshot too large for one message.
    run("from support.graphs import chain\nhuge = chain([f'k{n}' + 'x' * 20_000 for n in range(300)])")
    large = run("%cudagraph huge")
    large.locator(".node.fold").first.click()
    expect(large.locator("[data-id=n0]")).to_be_visible()
    with page.expect_download() as download:
        press(large, "Snapshot (.json)")
    assert download.value.path().stat().st_size > 6e6 and len(cgi.load(download.value.path()).nodes) == 300
    seen = page.evaluate("host.seen")
    assert seen["strays"] == [] and seen["largest"] < 5e6


@pytest.mark.expects_errors(f"{TWO_COPIES}|anywidget|The CDN is refused")
def test_where_the_widget_cannot_load_the_offline_page_stands_in(page, vscode, expect):
    output = vscode(can_load_anywidget=False)(f"%cudagraph {FOLDER / 'torch_train_step.verbose.dot.gz'}")
    expect(output).to_contain_text("The live panel is not loaded")
    frame = output.frame_locator("iframe")
    frame.locator("[data-painted] .node.fold", has_text="optimizer").click()
    expect(frame.locator(".cgi-name")).to_contain_text("optimizer")
    keep(page, "vscode-refused")


MARIMO = """
import marimo
app = marimo.App(width="full")

@app.cell
def _():
{start}
    x, y = toy.Array(256, 1.0), toy.Array(256, 0.0)
    g = cgi.capture(lambda: toy.add(toy.scale(x, 2.0), y, out=y), name="g")
    g
    return cgi, g, y

@app.cell
def _(cgi):
    cgi.load({dump!r})
    return

@app.cell
def _():
    import marimo as mo
    again = mo.ui.run_button(label="Replay from code")
    again
    return (again,)

@app.cell
def _(again, g, y):
    again.value and g.replay(2) and f"y is {{y.numpy()[0]}}"
    return
"""


@pytest.fixture
def marimo_url(tmp_path, monkeypatch):
    pytest.importorskip("marimo")
    start = "\n".join(f"    {line}" for line in first_cell("").splitlines()[1:])
    (tmp_path / "notebook.py").write_text(MARIMO.format(start=start, dump=str(FOLDER / "torch_mlp.verbose.dot.gz")))
    (tmp_path / ".marimo.toml").write_text("[runtime]\nauto_instantiate = true\n[display]\ntheme = 'dark'\n")
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = ["--headless", "--no-token", "--skip-update-check", "--host", "127.0.0.1", "--port", str(port)]
    command = [sys.executable, "-m", "marimo", "edit", *options, "notebook.py"]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as server:
        try:
            while not answers(f"http://127.0.0.1:{port}/health"):
                assert server.poll() is None
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def test_in_marimo_a_live_graph_has_its_panel_and_a_file_its_page(marimo_url, page, expect):
    page.route(lambda url: not url.startswith(marimo_url), lambda route: route.fulfill(body=""))
    page.goto(marimo_url)
    panel = page.locator(".cgi-panel")
    panel.locator("[data-id=n1]").click()
    expect(panel.locator(".cgi-name")).to_have_text("add")
    press(panel, "Replay")
    expect(panel.locator(".cgi-said")).to_contain_text("Replayed once")
    press(panel, "Verify")
    expect(panel.locator(".cgi-said")).to_contain_text("equals the cell")
    page.get_by_role("button", name="Replay from code").click()
    expect(page.get_by_text("y is 6.0")).to_be_visible()
    expect(panel.locator(".cgi-title")).to_contain_text(re.compile(r"replayed 3×.* at \d\d:"))
    frame = page.frame_locator("iframe[title='Offline page']")
    frame.locator("[data-painted] [data-id=n0]").click()
    expect(frame.locator(".cgi-name")).to_contain_text("gemm")
    panel.scroll_into_view_if_needed()
    keep(page, "marimo")
    assert paper_of(panel.locator(".cgi-stage")) < 50
