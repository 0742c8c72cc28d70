"""torch.distributed on the emulated device.

NCCL is told the job's processes, so that it notices one that dies early.
"""

from collections.abc import Callable
from typing import Any

import torch.distributed as dist
import wrapt

from ..handles import lock
from ..nccl import joining, network

_KEY = "emulated-nccl/{}"


def install() -> None:
    if dist.is_available() and hasattr(dist.distributed_c10d, "_update_default_pg"):
        wrapt.wrap_function_wrapper(dist.distributed_c10d, "_update_default_pg", _announce)
        joining.job_addresses = _addresses
    wrapt.register_post_import_hook(_refuse_symmetric_memory, "torch.distributed._symmetric_memory")


def _refuse_symmetric_memory(module: Any) -> None:
    """Refuse symmetric memory, which needs memory shared between processes. torch would otherwise crash."""

    def refuse(*args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("The emulated device has no symmetric memory. Use NCCL's collectives, or a GPU.")

    module._SymmetricMemory.empty_strided_p2p = staticmethod(refuse)


def _announce(wrapped: Callable[..., None], instance: None, args: Any, kwargs: Any) -> None:
    wrapped(*args, **kwargs)
    if store := _store():
        with lock:
            address = network.get().address
            network.get().place_in_job = dist.group.WORLD.rank(), dist.group.WORLD.size()
        store.set(_KEY.format(dist.group.WORLD.rank()), address)


def _store() -> Any:
    """Return the store of the default NCCL group. It is never cached, since that would keep its port open."""
    world = dist.group.WORLD
    has_nccl = world is not None and "nccl" in dist.distributed_c10d._world.pg_backend_config.get(world, "")
    return world.get_group_store() if has_nccl else None


def _addresses() -> list[str]:
    try:
        if store := _store():
            keys = [_KEY.format(rank) for rank in range(dist.group.WORLD.size())]
            return [store.get(key).decode() for key in keys] if store.check(keys) else []
    except dist.DistError:
        # The process that served the store has exited.
        pass
    return []
