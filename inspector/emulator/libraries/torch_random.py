"""Random numbers that follow the CUDA generator's seed and offset. They are not the numbers that a GPU draws."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from .. import memory
from ..work import Kernel

# at::PhiloxCudaState holds the seed and the offset or pointers to them, the offset inside the graph, and a captured
# flag.
_PHILOX = struct.Struct("<QQQ?")


@dataclass(frozen=True)
class State:
    """A CUDA generator's state. In a graph, `seed` and `offset` are addresses that torch fills before each replay."""

    seed: int
    offset: int
    offset_in_graph: int | None = None

    def generator(self) -> "PhiloxGenerator":
        if self.offset_in_graph is None:
            return generator_at(self.seed, self.offset)
        seed, offset = (int(memory.device_bytes(at, 8).view("<u8")[0]) for at in (self.seed, self.offset))
        return generator_at(seed, offset + self.offset_in_graph)


class PhiloxGenerator(torch.Generator):
    """A CPU generator that remembers the Philox state it stands for, which attention passes on to its backward pass."""

    philox: tuple[int, int]


def generator_at(seed: int, offset: int) -> PhiloxGenerator:
    generator = PhiloxGenerator()
    generator.philox = (seed % 2**64, offset % 2**64)
    generator.manual_seed(zlib.crc32(struct.pack("<QQ", *generator.philox)))
    return generator


def _draws(op: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in op.tags and "backward" not in op.name()


def state_before(op: Any, args: Any, kwargs: dict[str, Any]) -> State | None:
    """Return the generator's state before a random operator runs outside a capture, and None for any other call."""
    if not _draws(op) or torch._C._cuda_isCurrentStreamCapturing():
        return None
    given = (arg for arg in (*args, *kwargs.values()) if isinstance(arg, torch.Generator))
    devices = (arg.device for arg in tree_leaves((args, kwargs)) if isinstance(arg, torch.Tensor) and arg.is_cuda)
    index = getattr(next(devices, kwargs.get("device")), "index", None)
    generator = (
        next(given, None) or torch.cuda.default_generators[torch.cuda.current_device() if index is None else index]
    )
    return State(generator.initial_seed(), generator.get_offset()) if generator.device.type == "cuda" else None


def captured_state(op: Any, kernels: list[Kernel]) -> State | None:
    """Return a captured random operator's state, read from its kernels' arguments."""
    if not _draws(op):
        return None
    for kernel in kernels:
        # A state that is an argument by itself is preferred, because a struct's padding may hold an older one.
        own = [raw for raw in kernel.arguments if len(raw) == 32]
        if states := [*_states_in(own)] or [*_states_in(kernel.arguments)]:
            return max(states, key=lambda state: state.offset_in_graph or 0)
    # The operator draws nothing this time, as in attention without dropout.
    return State(0, 0)


def _states_in(arguments: list[bytes]) -> Iterator[State]:
    for raw in arguments:
        for start in range(0, len(raw) - _PHILOX.size + 1, 8):
            seed, offset, in_graph, _ = _PHILOX.unpack_from(raw, start)
            is_captured = raw[start + _PHILOX.size - 1] == 1 and in_graph % 4 == 0 and in_graph < 2**40
            if is_captured and seed != offset and memory.allocations.at(seed) and memory.allocations.at(offset):
                yield State(seed, offset, in_graph)
