"""Keep the inspector's own failures from reaching the program that it watches."""

from collections.abc import Callable

from .interrupts import raise_if_from_signal_handler


class Shield:
    """A reusable context that passes an exception to `failed`, unless the program's own signal handler raised it."""

    def __init__(self, failed: Callable[[Exception], object]) -> None:
        self._failed = failed

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        __tracebackhide__ = True
        if not isinstance(error, Exception):
            return False
        raise_if_from_signal_handler(error)
        self._failed(error)
        return True
