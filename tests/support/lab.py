"""A real JupyterLab on this machine, and a browser page that drives a notebook in it."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import time
import urllib.request

from support import settings

_NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


@contextlib.contextmanager
def jupyter_lab(folder):
    """Yields a function from a notebook's cells to the URL that opens it."""
    for name, values in _SETTINGS.items():
        path = folder / "settings/@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    token, base = secrets.token_hex(16), f"http://127.0.0.1:{port}"
    places = (
        "JUPYTER_CONFIG_DIR",
        "JUPYTER_DATA_DIR",
        "JUPYTER_RUNTIME_DIR",
        "JUPYTERLAB_WORKSPACES_DIR",
        "IPYTHONDIR",
    )
    environment = {
        **os.environ,
        **{key: str(folder / key) for key in places},
        "JUPYTERLAB_SETTINGS_DIR": str(folder / "settings"),
    }
    environment["PYTHONPATH"] = os.pathsep.join(
        [os.path.dirname(os.path.dirname(__file__)), os.environ.get("PYTHONPATH", "")]
    )
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}"]
    command += [
        f"--IdentityProvider.token={token}",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly",
    ]

    def url_for(cells):
        name = secrets.token_hex(4)
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        blank = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
        saved = [{**blank, "id": f"cell-{index}", "source": cell} for index, cell in enumerate(cells)]
        notebook = {"nbformat": 4, "nbformat_minor": 5, "metadata": {"kernelspec": kernel}, "cells": saved}
        (folder / f"{name}.ipynb").write_text(json.dumps(notebook))
        return f"{base}/lab/workspaces/{name}/tree/{name}.ipynb?token={token}"

    with (
        open(folder / "server.log", "w") as log,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log) as server,
    ):
        try:
            while not answers(f"{base}/api/status?token={token}"):
                assert server.poll() is None, (folder / "server.log").read_text()
                time.sleep(0.2)
            yield url_for
        finally:
            server.terminate()
            try:
                server.wait(30)
            except subprocess.TimeoutExpired:
                server.kill()


def answers(url):
    try:
        return _NO_PROXY.open(url, timeout=5).status == 200
    except OSError:
        return False


def first_cell(rest):
    device = "" if settings.on_gpu else "cgi.emulator.install()\n"
    start = "from cudagraph_inspector.examples import toy\ntoy.start()\n"
    return f"%load_ext cudagraph_inspector\nimport cudagraph_inspector as cgi\n{device}{start}{rest}"


class LabPage:
    def __init__(self, page, url):
        self.page = page
        page.goto(url)
        self.wait_for_kernel()
        page.evaluate("window.jupyterapp.shell.collapseLeft()")

    def wait_for_kernel(self):
        self.page.wait_for_function("""() => {
            const kernel = window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel;
            return kernel?.connectionStatus === "connected" && kernel.status === "idle";
        }""")

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, args]) => { await window.jupyterapp.commands.execute(name, args); }", [name, arguments]
        )

    def run(self, *indices):
        """Returns the last of those cells."""
        for index in indices:
            self.page.evaluate(
                "index => { window.jupyterapp.shell.currentWidget.content.activeCellIndex = index; }", index
            )
            self.command("notebook:run-cell")
        return self.page.locator(".jp-Notebook .jp-Cell").nth(indices[-1])

    def panel(self, index):
        """Run the cell, and wait until its picture is painted."""
        panel = self.run(index).locator(".cgi-panel")
        panel.locator(".cgi-viewer[data-painted]").wait_for(state="attached")
        return panel
