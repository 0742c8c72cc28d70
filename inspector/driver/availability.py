"""Checks that there is a GPU to capture on, and explains why if there is none."""

import sys
from typing import NamedTuple

from .api import check, cuda, label

# cuFuncGetParamInfo, which gives the layout of kernel arguments, came with 12.4.
OLDEST_DRIVER = 12040
_NO_DEVICE = 100


class Obstacle(NamedTuple):
    """A reason why nothing can be captured, and its fix."""

    reason: str
    fix: str


def obstacle() -> Obstacle | None:
    """Initialize CUDA. Return what prevents a capture on this machine, or None if nothing does."""
    if cuda is None:
        if sys.platform == "darwin":
            return Obstacle("macOS has no CUDA", "Capture on a machine with an NVIDIA GPU; saved graphs open here.")
        return Obstacle("cuda-bindings is not installed", "Run: pip install 'cuda-bindings>=12.9,<14'")
    try:
        code = int(cuda.cuInit(0)[0])
    except (RuntimeError, OSError):
        return Obstacle(
            "no NVIDIA driver was found",
            "Install one (in a container, start it with --gpus all), or try the emulator: cudagraph-inspector demo",
        )
    if code == _NO_DEVICE or (not code and not device_count()):
        return Obstacle("the driver sees no GPU", "Check nvidia-smi and CUDA_VISIBLE_DEVICES.")
    if code:
        return Obstacle(f"the driver did not start ({label(code)})", "Check nvidia-smi, then restart this process.")
    if driver_version() < OLDEST_DRIVER:
        return Obstacle(f"the driver is for CUDA {version_text(driver_version())}", "Update it to 12.4 or later.")
    return None


def driver_version() -> int:
    return check(cuda.cuDriverGetVersion())


def version_text(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def device_count() -> int:
    return check(cuda.cuDeviceGetCount())


def device_name(ordinal: int) -> str:
    return check(cuda.cuDeviceGetName(256, check(cuda.cuDeviceGet(ordinal)))).partition(b"\0")[0].decode().strip()
