"""Connect the ranks that share a unique id. The process that made the id tells each rank who has joined."""

import itertools
import os
import secrets
from collections.abc import Callable
from typing import Any

from .. import waits
from ..contexts import Context
from . import network
from .communicators import INVALID_ARGUMENT, Communicator, NcclError, name_ranks, stopped

_PREFIX = "emulated"
_boxes = itertools.count()
# This function returns the addresses of all the job's processes, or none until all are known. Real NCCL never has them.
job_addresses: Callable[[], list[str]] = list


def new_id() -> str:
    return f"{_PREFIX} {network.get().address} {secrets.token_hex(8)}"


def _physical_device(ordinal: int) -> str:
    visible = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name]
    return visible[ordinal] if ordinal < len(visible) else str(ordinal)


class Joining:
    """One rank's ncclCommInitRank, which waits for the other ranks."""

    def __init__(self, context: Context, unique_id: str, size: int, rank: int) -> None:
        words = unique_id.split()
        if len(words) != 3 or words[0] != _PREFIX:
            raise NcclError("The emulated device was given an NCCL id that no emulated device made.", INVALID_ARGUMENT)
        if rank not in range(size):
            raise NcclError(f"The emulated device was asked for rank {rank} of {size}.", INVALID_ARGUMENT)
        self._context, self._id, self._size, self._rank, self._root = context, unique_id, size, rank, words[1]
        self._network, self._box = network.get(), f"joined {next(_boxes)}"
        self._reason: str | None = None
        self._job: list[str] = []
        me = {"address": self._network.address, "box": self._box, "device": _physical_device(context.device)}
        self._network.send(self._root, "join", id=unique_id, member={**me, "rank": rank, "size": size})

    @property
    def _members(self) -> list[dict[str, Any]]:
        news = self._network.mail[self._box]
        return news[-1].header["members"] if news else []

    def _candidates(self) -> set[str]:
        return set(self._job) - {member["address"] for member in self._members} - self._network.gone

    def awaited(self) -> list[str]:
        self._job = self._job or job_addresses()
        if self._is_over():
            return []
        known = {self._root, *(member["address"] for member in self._members)}
        return [*known, *(self._candidates() if self._job else ["unknown"])]

    def describe(self) -> str:
        missing = sorted(set(range(self._size)) - {self._rank, *(member["rank"] for member in self._members)})
        return f"{self._network.name_rank(self._rank, self._size)} is in ncclCommInitRank" + (
            f" and waits for {name_ranks(missing)}" if missing else ""
        )

    def fail(self, reason: str) -> None:
        self._reason = reason

    def _is_over(self) -> bool:
        members, gone = self._members, self._network.gone
        if len(members) >= self._size or self._reason or any(member["size"] != self._size for member in members):
            return True
        are_too_few = members and gone.intersection(self._job) and len(members) + len(self._candidates()) < self._size
        if are_too_few or self._root in gone or any(member["address"] in gone for member in members):
            self.fail(f"{self.describe()}, but a rank has exited or died, or is on another machine")
        return bool(self._reason)

    def finish(self) -> Communicator:
        self._network.waits.append(self)
        waits.until(self._is_over)
        self._network.waits.remove(self)
        if self._reason:
            raise NcclError(stopped(self._reason))
        members = sorted(self._members, key=lambda member: member["rank"])
        if [(member["rank"], member["size"]) for member in members] != [
            (rank, self._size) for rank in range(self._size)
        ]:
            claims = ", ".join(f"rank {member['rank']} of {member['size']}" for member in members)
            raise NcclError(stopped(f"they joined as {claims}"))
        for one, other in itertools.combinations(members, 2):
            if one["device"] == other["device"]:
                raise NcclError(
                    f"Duplicate GPU detected: ranks {one['rank']} and {other['rank']} are both on emulated device "
                    f"{one['device']}, which NCCL refuses. Give each rank its own, as with torch.cuda.set_device(rank)."
                )
        return Communicator(self._context, self._id, self._rank, [member["address"] for member in members])
