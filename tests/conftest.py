import contextlib
import gc
import signal
import sys
from pathlib import Path

import pytest
from cuda.bindings import driver as cuda

import cudagraph_inspector as cgi
from cudagraph_inspector.driver.api import STICKY_CODES
from cudagraph_inspector.emulator import capture, contexts, handles, streams
from cudagraph_inspector.examples import toy
from support import settings
from support.browser import browser, expect, page, url_for  # noqa: F401
from support.notebook import Notebook
from support.scripts import watched  # noqa: F401


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run on a real GPU instead of the emulated device")
    parser.addoption("--quick", action="store_true", help="leave out the tests of torch, CuPy and Triton")
    parser.addoption("--libraries", action="store_true", help="run those tests, as is the default")
    parser.addoption("--driver", type=int, help="the emulated driver's version, such as 12040; implies --quick")
    parser.addoption("--resume", type=Path, help="leave out the tests that this file lists, and add each that begins")


def pytest_configure(config):
    # A shell's background job ignores interrupts, and the tests that send one would then prove nothing.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    settings.on_gpu = config.getoption("--gpu")
    settings.driver_version = config.getoption("--driver")
    if not settings.on_gpu:
        cgi.emulator.install(driver_version=settings.driver_version)
    if (toy.start() == "emulated") == settings.on_gpu:
        raise pytest.UsageError("--gpu was given, but there is no GPU. `cudagraph-inspector doctor` says why.")


def pytest_report_header(config):
    return f"device: {toy.start()}"


def pytest_runtest_protocol(item):
    if begun := item.config.getoption("--resume"):
        with begun.open("a") as file:
            print(item.nodeid, file=file)


def pytest_collection_modifyitems(config, items):
    if (begun := config.getoption("--resume")) and begun.exists():
        done = set(begun.read_text().splitlines())
        items[:] = [item for item in items if item.nodeid not in done]
    has_libraries = not config.getoption("--quick") and not settings.driver_version
    unmet = {
        "gpu": None if settings.on_gpu else "needs a GPU (--gpu)",
        "emulator": "needs the emulated device" if settings.on_gpu else None,
        "libraries": None if has_libraries else "needs torch and CuPy (left out by --quick)",
    }
    for item in items:
        for marker, reason in unmet.items():
            if reason and item.get_closest_marker(marker):
                item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(autouse=True)
def nothing_would_crash_the_driver():
    yield
    assert cgi.emulator.take_crashes() == []


@pytest.fixture(autouse=True)
def device_still_works():
    """A fault is sticky, and a capture that was left open refuses other work. Either would fail every later test."""
    yield
    if settings.on_gpu:
        if int(error := cuda.cuCtxSynchronize()[0]) in STICKY_CODES:
            pytest.exit(f"The last test left CUDA unusable ({error.name}). Run the rest in a new process.")
        return
    with handles.lock:
        left = ["a capture open"] if capture.active else []
        for unfinished in capture.active[:]:
            with contextlib.suppress(handles.CallError):
                unfinished.end()
        for context in contexts.machine.primary.values():
            streams.wait(streams.pending(context.all_streams))
            if context.fault:
                left.append(f"the sticky error {context.fault.name}")
            context.fault = None
    if left:
        # The runtime keeps the error too, and torch would report it at its next launch.
        if contexts.machine.runtime:
            contexts.machine.runtime.cudaGetLastError()
        pytest.fail(f"This test left {' and '.join(left)}.")


@pytest.fixture(autouse=True)
def quick_collections(request):
    """Many tests collect garbage, which would go through the libraries' millions of objects each time."""
    if len(sys.modules) > getattr(request.config, "modules_frozen", 0) + 50:
        request.config.modules_frozen = len(sys.modules)
        gc.collect()
        gc.freeze()


@pytest.fixture
def nb():
    """An IPython shell with the extension loaded, and arrays x (ones) and y (zeros)."""
    notebook = Notebook()
    yield notebook
    notebook.close()
    gc.collect(1)


@pytest.fixture
def torch(nb):
    """Makes `x` a tensor."""
    module = pytest.importorskip("torch")
    # A capture that fails leaves its stream current.
    module.cuda.set_stream(module.cuda.default_stream())
    nb.run("import torch\nx = torch.ones(256, device='cuda')")
    # cuBLAS sets itself up on each thread's first product, which a capture cannot record.
    nb.run("(lambda a: (a @ a).sum().backward())(torch.ones(2, 2, device='cuda', requires_grad=True))")
    return module


@pytest.fixture
def cupy(nb):
    """Adds the array `u`."""
    module = pytest.importorskip("cupy")
    nb.run("import cupy as cp\nu = cp.ones(256, 'f4')")
    return module
