"""A release of torch or CuPy may drop any private name. The program then goes on, and nothing passes as checked."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.notebook import run_python

INTEGRATIONS = Path(__file__).parents[2] / "inspector" / "integrations"
PROGRAM = """
model, x = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU()).cuda(), torch.ones(2, 4).cuda()
optimizer, side = torch.optim.SGD(model.parameters(), lr=0), torch.cuda.Stream()
def step():
    model(x).sum().backward()
    optimizer.step()
    return x * 2
with torch.cuda.stream(side):
    step()
torch.cuda.synchronize()
def outcome():
    with cgi.watch() as watch:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
            y = step()
        graph.replay()
        total = y.sum().item()
    with cgi.capture(step, replay=1) as own:
        report = own.validate()
        said = [[f"{each.rule} {each.message}" for each in found] for found in (watch.findings, report.faults)]
        return total + own.output.sum().item(), *said, str(report.gaps)
"""


def test_only_one_module_has_torchs_private_names():
    def private_attributes(path):
        found = (each for each in ast.walk(ast.parse(path.read_text())) if isinstance(each, ast.Attribute))
        return {
            ast.unparse(each)
            for each in found
            if each.attr.startswith("_") and not each.attr.endswith("__") and each.attr not in ours
            if ast.unparse(each.value) not in ("self", "sys", "ctypes")
        }

    ours = ("_replace", "_b_needsfree_")
    paths = [path for path in INTEGRATIONS.rglob("*.py") if path.name != "private.py"]
    assert {path.name: found for path in paths if (found := private_attributes(path))} == {}
    assert private_attributes(INTEGRATIONS / "pytorch" / "private.py")


@pytest.mark.libraries
def test_without_any_one_name_of_torchs_the_program_goes_on_and_does_not_pass():
    """torch needs them itself, so each is hidden only while the inspector looks for it."""
    pytest.importorskip("torch")
    script = f"""
        import importlib, json, pkgutil, torch, warnings
        from unittest import mock
        from cudagraph_inspector import integrations
        from cudagraph_inspector.integrations.pytorch import LIBRARY, private
        exec({PROGRAM!r})
        warnings.simplefilter("ignore")
        resolve, make_module = pkgutil.resolve_name, torch.nn.Module.__init__
        losses = {{path.replace(":", "."): loss for path, loss in private.NAMES.losses.items()}}
        for name in private.MODULE_PARTS + private.MODULE_HOOKS:
            losses[f"torch.nn.Module.{{name}}"] = private.VALUES
        def make_without(module):
            make_module(module)
            vars(module).pop(name.removeprefix("torch.nn.Module."), None)
        for name, loss in [("nothing", None), *losses.items()]:
            with (
                mock.patch("pkgutil.resolve_name", lambda path: resolve(path + "X" * (path.replace(":", ".") == name))),
                mock.patch("torch.nn.Module.__init__", make_without),
            ):
                LIBRARY.private_names = importlib.reload(private).NAMES
            listed = [each.name for each in integrations.missing_names()]
            print(json.dumps([name, loss and loss.breaks_watch, listed, *outcome()]))
    """
    rows = [json.loads(line) for line in run_python(script).splitlines() if line.startswith("[")]
    assert len(rows) > 50
    for name, breaks_watch, listed, total, watch_said, capture_said, gaps in rows:
        assert total == 32, name
        assert listed == ([] if breaks_watch is None else [name])
        for said in (watch_said, capture_said):
            assert [each.startswith("watch-failed") and name in each for each in said] == [True] * bool(breaks_watch)
        assert (f"has no `{name}`" in gaps) == (breaks_watch is not None), name


@pytest.mark.libraries
@pytest.mark.parametrize(
    ("library", "name"), [("torch", "torch._C._cuda_memoryStats"), ("cupy", "cupy.cuda.stream._BaseStream")]
)
def test_doctor_names_what_is_missing(tmp_path, library, name):
    pytest.importorskip(library)
    (tmp_path / "sitecustomize.py").write_text(
        f"import wrapt\nwrapt.register_post_import_hook(lambda {library}: exec('del {name}'), '{library}')"
    )
    code = f"from cudagraph_inspector.frontends.cli import doctor, main; doctor.NAMES = [{library!r}]; exit(main())"
    command = [sys.executable, "-c", code, "doctor", "--format", "json"]
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": str(tmp_path)}, capture_output=True, text=True)
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert done.returncode == 1 and name in checks[library]["found"]
    assert [each for each, check in checks.items() if check["status"] == "broken"] == [library]
