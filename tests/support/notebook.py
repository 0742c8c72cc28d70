"""Run cells in a real IPython shell, here or in a child process."""

import subprocess
import sys
import textwrap
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

import cudagraph_inspector as cgi
from support import settings

SETUP = """
import ctypes
import numpy as np
from cuda.bindings import driver as cuda
import cudagraph_inspector as cgi
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import Array, check
from support import driver
x, y = Array(256, 1.0), Array(256, 0.0)
side = driver.side_stream()
"""


class Notebook:
    def __init__(self, setup=SETUP):
        self.shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
        self.shell.extension_manager.load_extension("cudagraph_inspector")
        self.run(setup)

    def attempt(self, source, cell_id=None):
        """The cell's exception, or None. What it printed is in `self.printed`."""
        with capture_output(display=False) as output:
            self.result = self.shell.run_cell(textwrap.dedent(source).strip("\n"), store_history=True, cell_id=cell_id)
        self.printed = output.stdout + output.stderr
        return self.result.error_before_exec or self.result.error_in_exec

    def run(self, source, cell_id=None):
        if error := self.attempt(source, cell_id):
            raise AssertionError(self.printed) from error
        return self.result.result

    def capture(self, body, options=""):
        self.run(f"%%cudagraph g --quiet {options}\n" + textwrap.dedent(body).strip("\n") + "\npass")
        return self["g"]

    def fail_capture(self, body, options=""):
        error = self.attempt(f"%%cudagraph g --quiet {options}\n" + textwrap.dedent(body).strip("\n"))
        assert isinstance(error, cgi.CaptureError), self.printed
        return error

    def __getitem__(self, name):
        return self.shell.user_ns[name]

    def value(self, name):
        return float(self[name].numpy()[0])

    @property
    def _screen(self):
        return self.shell.magics_manager.registry["CudaGraphMagics"]._screen

    @property
    def panel(self):
        """The latest one, once it has finished drawing."""
        panel = list(self._screen._panels.values())[-1]
        panel.canvas.wait()
        return panel

    def close(self):
        for key in list(self._screen._panels):
            self._screen.forget(key)
        for value in list(self.shell.user_ns.values()):
            if issubclass(type(value), cgi.LiveGraph):
                value.close()
        self.shell.reset(new_session=False)


def said_after(panel, label, **fields):
    """Press that button, and give the result as it is drawn."""
    panel.press(label, **fields)
    return said(panel)


def said(panel):
    return panel.parts()["result"]["sentence"]


def problems(graph):
    """The rules of a graph's errors and warnings."""
    return sorted(finding.rule for finding in graph.validate() if finding.severity != "info")


def finding(graph, rule):
    (found,) = [each for each in graph.validate() if each.rule == rule]
    return found


def run_python(code, device=True, interrupted=False):
    """Run code in a new process, where a fault can do no harm, and return what it printed."""
    prelude = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})\nimport cudagraph_inspector as cgi\n"
    if device:
        prelude += "" if settings.on_gpu else f"cgi.emulator.install(driver_version={settings.driver_version})\n"
        prelude += "from cudagraph_inspector.examples import toy; toy.start()\n" + SETUP
    epilogue = "\nassert not cgi.emulator.take_crashes()" if device else ""
    command = [sys.executable, "-c", prelude + textwrap.dedent(code) + epilogue]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    # An interrupt may land in any finalizer.
    assert done.returncode == 0 and (interrupted or "Exception ignored" not in done.stderr), done.stdout + done.stderr
    return done.stdout
