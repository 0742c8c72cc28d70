"""What the benchmarks share. Each prints ratios measured in one run, beside their targets."""

import statistics
import time
from collections.abc import Callable


def medians(
    *jobs: Callable[[], object], rounds: int = 7, clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """Seconds for each job. They take turns, so that a slow spell of the machine hits all alike."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds):
        for job, taken in zip(jobs, times, strict=True):
            start = clock()
            job()
            taken.append(clock() - start)
    return [statistics.median(taken) for taken in times]


def report(what: str, ratio: float, at_most: float | None = None, at_least: float | None = None) -> None:
    met = (at_most is None or ratio <= at_most) and (at_least is None or ratio >= at_least)
    target = ", ".join(f"at {word} {limit}" for word, limit in (("least", at_least), ("most", at_most)) if limit)
    print(f"{what}: {ratio:.2f}" + f" ({target}: {'met' if met else 'MISSED'})" * bool(target), flush=True)
