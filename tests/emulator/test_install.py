"""Where the emulated device cannot carry a library, it says why and what to do, and toy arrays still work."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.notebook import run_python

pytestmark = pytest.mark.emulator

TOY_STILL_WORKS = """
from cudagraph_inspector.examples import toy
toy.start()
x = toy.Array(8, 2.0)
assert cgi.capture(lambda: toy.scale(x, 3.0), replay=1).output.numpy()[0] == 6
"""


def warnings_of(code):
    return run_python(
        f"import warnings\nwarnings.showwarning = lambda text, *_: print(text)\n{code}{TOY_STILL_WORKS}", False
    )


@pytest.mark.libraries
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_installed_too_late(library):
    pytest.importorskip(library)
    assert f"before `import {library}`" in warnings_of(f"import {library}\ncgi.emulator.install()")


@pytest.mark.libraries
@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import platform; platform.machine = lambda: 'aarch64'; cgi.emulator.install()", "x86-64 Linux"),
        ("cgi.emulator.install(driver_version=12040)", "leave driver_version out"),
    ],
)
def test_on_another_machine(code, words):
    pytest.importorskip("torch")
    assert words in warnings_of(f"{code}\nimport torch")


@pytest.mark.parametrize(("cuda", "words"), [("None", "is not a build for CUDA"), ("'12.8'", "is built for CUDA 12")])
def test_with_another_build_of_torch(tmp_path, cuda, words):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text("")
    (tmp_path / "torch/version.py").write_text(f"from typing import Optional\ncuda: Optional[str] = {cuda}\n")
    printed = warnings_of(
        f"sys.path.insert(0, {str(tmp_path)!r}); cgi.emulator.install(); import ctypes, torch\n"
        "print(hasattr(ctypes.CDLL(None), 'cudaMalloc')); del sys.modules['torch']"
    )
    assert words in printed and "pip install" in printed and printed.endswith("False\n")


def test_asking_whether_it_is_installed_is_safe_on_windows():
    printed = run_python(
        """
        import ctypes, mmap, os, numpy, subprocess, tempfile, wrapt, importlib.metadata, logging
        def no_process_library(name, *options, **more):
            raise TypeError("LoadLibrary() argument 1 must be str, not None")
        sys.platform, ctypes.CDLL = "win32", no_process_library
        del mmap.MAP_PRIVATE, mmap.MAP_ANONYMOUS, mmap.PROT_READ, os.RTLD_NOLOAD, os.register_at_fork
        print(cgi.emulator.is_installed())
        try:
            cgi.emulator.install()
        except cgi.InspectorError as error:
            print(error)
        """,
        device=False,
    )
    assert printed.startswith("False\nThe emulated device needs Linux")


@pytest.mark.parametrize("version", [12040, 12070])
def test_every_tool_works_on_the_oldest_drivers(version):
    printed = run_python(
        f"""
        cgi.emulator.install(driver_version={version})
        from cuda.bindings import driver as cuda
        from cudagraph_inspector.examples import toy
        from support.driver import raw_capture
        toy.start()
        x = toy.Array(8, 2.0)
        graph = cgi.capture(lambda: toy.scale(x, 3.0), warmup=1, replay=3)
        assert graph.update().ok and graph.verify().ok and graph.find_nan() is None and graph.profile(2).node_us
        assert cgi.adopt(raw_capture(x.zero)).replay().seconds > 0
        print(graph.replay(2).timed, cuda.cuDriverGetVersion()[1], int(cuda.cuGetProcAddress(b"cuInit", 12080, 0)[0]))
        """,
        device=False,
    )
    assert printed.split() == ["2", str(version), "1"]


def test_a_test_that_spoils_the_device_fails_alone(tmp_path):
    (tmp_path / "test_spoiling.py").write_text("""
from cuda.bindings import driver as cuda
from cudagraph_inspector.examples import toy

def test_fault():
    toy.launch("fill", cuda.CUdeviceptr(1 << 40), 1.0, 8)

def test_open_capture():
    toy.check(cuda.cuStreamBeginCapture(toy.new_stream(), cuda.CUstreamCaptureMode(0)))

def test_innocent():
    assert toy.Array(8, 2.0).numpy()[0] == 2
""")
    command = [sys.executable, "-m", "pytest", "-p", "conftest", "-q", "--tb=line"]
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    printed = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    assert "3 passed, 2 errors" in printed and "sticky error ILLEGAL_ADDRESS" in printed and "a capture open" in printed
