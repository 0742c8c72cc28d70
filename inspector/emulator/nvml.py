"""A stand-in for NVML, which torch and serving engines ask about the devices before they start CUDA."""

import ctypes
import uuid

from . import contexts, hardware, memory
from .calls.device import c_string
from .contexts import machine
from .entry_points import Int, Out, OutInt, Uint, entry
from .handles import CallError, require

# nvmlReturn_t
_INVALID_ARGUMENT, _NOT_SUPPORTED, _NOT_FOUND, _INSUFFICIENT_SIZE = 2, 3, 6, 7
_P2P_STATUS_OK = 0


def _device(handle: int) -> int:
    """Return a handle's device index. A handle is the index plus one, so that none is null."""
    require(0 < handle <= machine.device_count, _INVALID_ARGUMENT)
    return handle - 1


def _uuid(device: int) -> str:
    """Return the device's UUID, with the same bytes that cuDeviceGetUuid gives."""
    return f"GPU-{uuid.UUID(bytes=bytes(8) + (device + 1).to_bytes(8, 'little'))}"


def _write_text(text: str, out: int, length: int) -> None:
    require(len(text) < length, _INSUFFICIENT_SIZE)
    ctypes.memmove(out, c_string(text), len(text) + 1)


@entry("nvmlInit", "nvmlInitWithFlags", "nvmlShutdown")
def _needs_no_setup() -> None:
    pass


@entry()
def nvmlSystemGetCudaDriverVersion(out: OutInt) -> None:
    out.set(machine.driver_version)


@entry()
def nvmlDeviceGetCount(out: OutInt) -> None:
    out.set(machine.device_count)


@entry()
def nvmlDeviceGetHandleByIndex(index: Uint, out: Out) -> None:
    out.set(_device(index + 1) + 1)


@entry()
def nvmlDeviceGetHandleByUUID(wanted: bytes, out: Out) -> None:
    uuids = [_uuid(device).encode() for device in range(machine.device_count)]
    require(wanted in uuids, _NOT_FOUND)
    out.set(uuids.index(wanted) + 1)


@entry()
def nvmlDeviceGetIndex(handle: int, out: OutInt) -> None:
    out.set(_device(handle))


@entry()
def nvmlDeviceGetName(handle: int, out: int, length: Uint) -> None:
    _device(handle)
    _write_text(contexts.DEVICE_NAME, out, length)


@entry()
def nvmlDeviceGetUUID(handle: int, out: int, length: Uint) -> None:
    _write_text(_uuid(_device(handle)), out, length)


@entry()
def nvmlDeviceGetCudaComputeCapability(handle: int, major: OutInt, minor: OutInt) -> None:
    _device(handle)
    major.set(hardware.LIMITS["major"].value)
    minor.set(0)


def _total_free_used(handle: int) -> tuple[int, int, int]:
    """Return the total, free and used bytes.

    Each process has its own emulated devices, so other processes do not count.
    """
    used = memory.bytes_in_use(_device(handle))
    return memory.CAPACITY_BYTES, memory.CAPACITY_BYTES - used, used


@entry()
def nvmlDeviceGetMemoryInfo(handle: int, out: Out) -> None:
    out.fill(_total_free_used(handle))


@entry()
def nvmlDeviceGetMemoryInfo_v2(handle: int, out: int) -> None:
    """Fill the v2 struct, which begins with its version and has the reserved bytes after the total."""
    total, free, used = _total_free_used(handle)
    Out(out + 8).fill([total, 0, free, used])


@entry()
def nvmlDeviceGetP2PStatus(first: int, second: int, capability: Int, out: OutInt) -> None:
    require(_device(first) != _device(second), _INVALID_ARGUMENT)
    out.set(_P2P_STATUS_OK)


# torch requires these functions once NVML is present, and copes with a refusal.
@entry(
    "nvmlDeviceGetComputeRunningProcesses",
    "nvmlDeviceGetGpuFabricInfoV",
    "nvmlDeviceGetHandleByPciBusId",
    "nvmlDeviceGetNvLinkRemoteDeviceType",
    "nvmlDeviceGetNvLinkRemotePciInfo",
)
def _not_supported() -> None:
    raise CallError(_NOT_SUPPORTED)
