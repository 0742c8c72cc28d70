"""Keep a library's locks from deadlocking with the GIL. locks.c explains the deadlock."""

import ctypes
from pathlib import Path

from .. import loader

_LOCKS = ("pthread_mutex_lock", "pthread_rwlock_rdlock", "pthread_rwlock_wrlock")


def yield_gil_in(library: Path, with_static_variables: bool) -> None:
    runtime = ctypes.CDLL(loader.RUNTIME)
    names = (*_LOCKS, "__cxa_guard_acquire") if with_static_variables else _LOCKS
    for name in names:
        if runtime.emulator_rebind(bytes(library), name.encode(), runtime[f"yielding_{name}"]):
            raise OSError(f"the calls that {library.name} makes to {name} cannot be redirected")
