"""How the walk, the checks, the diff and the debugger grow. On the emulated device only the growth means anything."""

import functools
import gc
import tracemalloc

from common import medians, report

import cudagraph_inspector as cgi
from cudagraph_inspector.driver.walk import GraphWalk
from cudagraph_inspector.examples import toy
from cudagraph_inspector.graphs.checker import Checker
from cudagraph_inspector.rules import touches

BUFFERS = 1000


def forked_graph(nodes: int, arrays: list[toy.Array], edits: int = 0) -> cgi.LiveGraph:
    """Two streams that fork and join every eight nodes; one node in four is a known write."""
    side = toy.new_stream()

    def block(start: int) -> None:
        toy.wait(side, cgi.stream())
        for offset, stream in ((0, cgi.stream()), (2, side)):
            a, b = (arrays[(start + offset + each) % len(arrays)] for each in range(2))
            a.zero(stream)
            for _ in range(3):
                toy.add(a, b, out=b, stream=stream)
        toy.wait(cgi.stream(), side)

    def body() -> None:
        for index in range(nodes // 8):
            block(4 * index)
            if edits and index % (nodes // 8 // edits) == 1:
                arrays[0].fill(0.0)

    return cgi.capture(body)


def first_validate(graph: cgi.LiveGraph) -> None:
    # Later calls reuse what the first one works out about the structure.
    touches._traffic.clear()
    assert not graph.validate()


def peak_bytes(graph: cgi.LiveGraph) -> int:
    touches._traffic.clear()
    tracemalloc.start()
    first_validate(graph)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main() -> None:
    print("Device:", toy.start())
    arrays = [toy.Array(256, 0.0) for _ in range(BUFFERS)]
    small, large, sparse = (forked_graph(*each) for each in ((1000, arrays[:100]), (10_000, arrays), (2000, arrays)))
    gc.freeze()
    walks = medians(*(lambda graph=graph: GraphWalk(graph._record.handle) for graph in (small, large)))
    report("walk, 10,000 / 1,000 nodes", walks[1] / walks[0], at_most=12)
    checks = medians(lambda: first_validate(small), lambda: first_validate(large))
    report("validate / walk, at 10,000 nodes and 1,000 buffers", checks[1] / walks[1], at_most=1)
    report("validate time, 10,000 / 1,000 nodes", checks[1] / checks[0], at_most=12)
    report("validate memory, 10,000 / 1,000 nodes", peak_bytes(large) / peak_bytes(small), at_most=12)
    edited = [forked_graph(nodes, each, edits=4) for nodes, each in ((1000, arrays[:100]), (10_000, arrays))]
    pairs = [(a.snapshot, b.snapshot) for a, b in zip((small, large), edited, strict=True)]
    diffs = medians(*(lambda pair=pair: cgi.diff(*pair) for pair in pairs))
    report("diff / walking both, at 10,000 nodes", diffs[1] / (2 * walks[1]), at_most=1)
    report("diff, 10,000 / 1,000 nodes", diffs[1] / diffs[0], at_most=12)
    for what, tool in (("stepping", lambda graph: graph.step(10**6)), ("find_nan", lambda graph: graph.find_nan())):
        runs = medians(*(functools.partial(tool, graph) for graph in (small, large)), rounds=3)
        report(f"{what}, 10,000 / 1,000 nodes", runs[1] / runs[0], at_most=12)
    guards = medians(*(Checker(graph._record).refuse_unsafe_launch for graph in (sparse, large)))
    report("check before a replay, 10,000 / 2,000 nodes over 1,000 buffers", guards[1] / guards[0], at_most=1.3)


if __name__ == "__main__":
    main()
