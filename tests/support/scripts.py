"""Run a script under a watch, in this process."""

import gc
import runpy
import sys
import textwrap

import pytest

import cudagraph_inspector as cgi


@pytest.fixture
def watched(torch, monkeypatch, capsys, tmp_path):
    """Takes a path, or a program's text. Gives what it printed, and the watch."""

    def run(script, *arguments, verify=False, probes=(), **names):
        if isinstance(path := script, str):
            path = tmp_path / f"script{len(list(tmp_path.glob('*.py')))}.py"
            path.write_text(f"import torch\n{textwrap.dedent(script)}")
        monkeypatch.setattr(sys, "argv", [str(path), *arguments])
        monkeypatch.syspath_prepend(path.parent)
        monkeypatch.chdir(tmp_path)
        for variable in ("GAIN", "KEEP"):
            monkeypatch.setenv(variable, "")
        torch.cuda.synchronize()
        with cgi.watch(verify=verify, probes=probes) as watch:
            runpy.run_path(str(path), names, "__main__")
        for name in ("wrapper", "settings"):
            sys.modules.pop(name, None)
        gc.collect()
        return capsys.readouterr().out, watch

    return run
