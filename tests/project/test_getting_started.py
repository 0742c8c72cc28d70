"""Follow docs/getting-started.md in JupyterLab. With SCREENSHOTS=docs/pictures, this also renews its pictures."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.browser import keep, press
from support.lab import LabPage

pytestmark = [pytest.mark.libraries, pytest.mark.emulator]

PAGE = (Path(__file__).parents[2] / "docs/getting-started.md").read_text()
*CELLS, SCRIPT = re.findall(r"```python\n(.*?)\n```", PAGE, re.DOTALL)


@pytest.mark.browser
def test_the_notebook_breaks_and_is_mended(page, url_for, expect):
    pytest.importorskip("torch")
    page.set_viewport_size({"width": 1000, "height": 1150})
    lab = LabPage(page, url_for(CELLS))
    lab.run(0)
    panel = lab.panel(1)
    expect(panel.locator(".cgi-title")).to_contain_text("3 kernels")
    keep(panel, "captured")

    broken = lab.run(2).locator(".jp-OutputArea")
    expect(broken).to_contain_text(re.compile("rebound-variable.*False", re.DOTALL))
    expect(panel.get_by_role("button", name="Fix")).to_be_visible()
    keep(panel, "rebound")

    lab.panel(1)
    expect(lab.run(3).locator(".jp-OutputArea")).to_have_text(re.compile(r"^\[\d+\]:\s*\(True, True\)$"))


def test_the_script_fails_until_it_is_mended(tmp_path):
    pytest.importorskip("torch")
    _, *words = re.search("^cudagraph-inspector run .*", PAGE, re.MULTILINE)[0].split()

    def run(script):
        (tmp_path / "serve.py").write_text(script)
        command = [sys.executable, "-m", "cudagraph_inspector", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    broken = run(SCRIPT)
    assert broken.returncode == 1 and "`x`" in broken.stderr and "serve.py:7" in broken.stderr, broken.stderr
    assert run(SCRIPT.replace("x = torch.ones(8, 4).cuda()", "x.copy_(torch.ones(8, 4))")).returncode == 0


@pytest.mark.browser
def test_the_readmes_cell_shows_its_panel(page, url_for, expect):
    pytest.importorskip("torch")
    (step,) = re.findall(r"```python\n(.*?)\n```", (Path(__file__).parents[2] / "README.md").read_text(), re.DOTALL)
    optimiser = "opt = torch.optim.Adam(model.requires_grad_().parameters(), fused=True, capturable=True)"
    lab = LabPage(page, url_for([f"{CELLS[0]}\n{optimiser}", step, "x = torch.ones_like(x)"]))
    lab.run(0)
    panel = lab.panel(1)
    lab.run(2)
    press(panel, "Validity")
    expect(panel).to_contain_text("was replaced by another array")
    keep(page.locator(".jp-Notebook .jp-Cell").nth(1), "panel")
