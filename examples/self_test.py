"""The checks of `cudagraph-inspector doctor`. Each is a small program that uses a feature as you would.

To add one, write a function that asserts what should happen, and put `@check` on it with the modules that it needs.
Each runs in a process of its own, from a copy of this file, so that it counts as the user's code:

    python self_test.py NAME [--emulate]
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

import cudagraph_inspector as cgi


class Check(NamedTuple):
    function: Callable[[], None]
    needs: tuple[str, ...]


CHECKS: dict[str, Check] = {}


def check(*needs: str) -> Callable[[Callable[[], None]], None]:
    def register(function: Callable[[], None]) -> None:
        CHECKS[function.__name__.replace("_", "-")] = Check(function, needs)

    return register


@check("torch")
def torch_capture() -> None:
    import torch

    x = torch.ones(4, 4, device="cuda")
    with cgi.capture(lambda: (x @ x).relu() + 1, warmup=1) as graph:
        x.fill_(2)
        graph.replay()
        assert graph.output.tolist() == [[17] * 4] * 4


@check("cupy")
def cupy_capture() -> None:
    import cupy

    x = cupy.ones(4, "f4")
    with cgi.capture(lambda: x * 2 + 1, warmup=1) as graph:
        x.fill(2)
        graph.replay()
        assert graph.output.tolist() == [5] * 4


@check("warp")
def warp_capture() -> None:
    import warp as wp

    source, target = wp.ones(4, device="cuda"), wp.zeros(4, device="cuda")
    with cgi.watch() as watch:
        with wp.ScopedCapture("cuda") as capture:
            wp.copy(target, source)
        source.fill_(2)
        wp.capture_launch(capture.graph)
    assert target.numpy().tolist() == [2] * 4 and watch.summary().replays == 1


@check("cuda.core")
def cuda_core_capture() -> None:
    from cuda.core import Device

    with cgi.watch() as watch:
        device = Device()
        device.set_current()
        stream = device.create_stream()
        source, target = device.allocate(64, stream=stream), device.allocate(64, stream=stream)
        builder = stream.create_graph_builder().begin_building()
        target.copy_from(source, stream=builder)
        builder.end_building().complete().launch(stream)
        stream.sync()
    assert watch.summary().replays == 1


if __name__ == "__main__":
    if "--emulate" in sys.argv:
        cgi.emulator.install()
    CHECKS[sys.argv[1]].function()
    assert not cgi.emulator.take_crashes()
