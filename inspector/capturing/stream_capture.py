"""Begin a stream capture, and end it whatever happens."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..driver import graphs, streams
from ..driver.api import CudaError
from . import captures
from .bound_stream import BoundStream


@dataclass
class CaptureOutcome:
    """The outcome of a capture: its `graph` or the driver's error `code`. Both may be None if the code raised."""

    graph: int | None = None
    code: int | None = None


@contextlib.contextmanager
def stream_capture(bound: BoundStream, mode: str, generators: list[Any]) -> Iterator[CaptureOutcome]:
    """Capture the block. The yielded result is filled in when the block ends. `generators` are the user's own."""
    outcome = CaptureOutcome()
    with captures.announced(), captures.no_garbage_collection():
        bound.prepare_capture()
        try:
            _begin(bound, mode, generators)
            with contextlib.ExitStack() as pools:
                for setup in bound.setups:
                    pools.enter_context(setup.allocating())
                yield outcome
        except BaseException:
            _end(bound, outcome)
            if outcome.graph is not None:
                graphs.destroy(outcome.graph)
            outcome.graph = None
            raise
        else:
            _end(bound, outcome)


def _begin(bound: BoundStream, mode: str, generators: list[Any]) -> None:
    if not any(setup.begin(bound.origin, mode, generators) for setup in bound.setups):
        streams.begin_capture(bound.origin, mode)
    if bound.origin != bound.stream:
        streams.follow(bound.stream, bound.origin)


def _end(bound: BoundStream, outcome: CaptureOutcome) -> None:
    origin = bound.origin
    if origin != bound.stream and streams.is_recording(bound.stream):
        # If this fails, so does ending the capture, which then says why.
        with contextlib.suppress(CudaError):
            streams.follow(origin, bound.stream)
    try:
        outcome.graph = streams.end_capture(origin)
    except CudaError as error:
        outcome.code = error.code
    try:
        for setup in bound.setups:
            setup.end(origin, lambda: streams.begin_capture(origin, "relaxed"))
    finally:
        if streams.is_capturing(origin):
            with contextlib.suppress(CudaError):
                graphs.destroy(streams.end_capture(origin))
