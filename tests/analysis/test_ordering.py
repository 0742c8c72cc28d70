"""Random multi-stream programs, against answers found by comparing all pairs."""

import itertools

import networkx as nx
from cuda.bindings import driver as cuda
from hypothesis import given, settings
from hypothesis import strategies as st

import cudagraph_inspector as cgi
from cudagraph_inspector.analysis.ordering import Ordering
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import Array, check
from support import driver
from support.graphs import kernel, snapshot_of

STREAMS, SHARED, WORDS = 3, 2, 8
stream_numbers, buffers = st.integers(0, STREAMS - 1), st.integers(0, SHARED)
steps = st.one_of(
    st.tuples(st.just("wait"), stream_numbers, stream_numbers),
    st.tuples(
        st.sampled_from(["memset", "copy", "kernel"]), stream_numbers, buffers, st.integers(0, 3), st.integers(1, 4)
    ),
)


@settings(max_examples=150)
@given(st.lists(steps, max_size=14), stream_numbers)
def test_races_and_uses_after_free_match_brute_force(program, freeing_stream):
    arrays, sinks, touches = [Array(WORDS) for _ in range(SHARED)], Array(len(program) * WORDS + 1), []

    def body():
        streams = [cgi.stream(), *map(driver.side_stream, range(STREAMS - 1))]
        addresses = [each.address for each in arrays] + [int(check(cuda.cuMemAllocAsync(4 * WORDS, streams[0])))]
        for side in streams[1:]:
            toy.wait(side, streams[0])
        for action, number, *rest in program:
            if action == "wait":
                toy.wait(streams[number], streams[rest[0]])
                continue
            (buffer, start, count), stream = rest, streams[number]
            address = addresses[buffer] + 4 * start
            if action == "memset":
                check(cuda.cuMemsetD32Async(address, 0, count, stream))
            elif action == "copy":
                check(cuda.cuMemcpyDtoDAsync(sinks.address + 4 * WORDS * len(touches), address, 4 * count, stream))
            else:
                toy.launch("fill", cuda.CUdeviceptr(address), 0.0, 1, stream=stream)
            touches.append(
                (buffer, set(range(start, start + (1 if action == "kernel" else count))), action == "memset")
            )
        check(cuda.cuMemFreeAsync(addresses[-1], streams[freeing_stream]))
        for side in streams[1:]:
            toy.wait(streams[0], side)

    with cgi.capture(body) as graph:
        report, reach, free = graph.validate(), nx.transitive_closure_dag(graph.graph), len(touches) + 1
    races = {
        (a, b)
        for (a, first), (b, second) in itertools.combinations(enumerate(touches, 1), 2)
        if first[0] == second[0] and first[1] & second[1] and (first[2] or second[2]) and not reach.has_edge(a, b)
    }
    late = {(n, free) for n, touch in enumerate(touches, 1) if touch[0] == SHARED and not reach.has_edge(n, free)}
    assert {each.nodes for each in report if each.rule == "unordered-access"} == races
    assert {each.nodes for each in report if each.rule == "use-after-free"} == late


@settings(max_examples=300)
@given(st.permutations(range(12)), st.sets(st.tuples(st.integers(0, 11), st.integers(1, 4)), max_size=30))
def test_precedes_is_reachability(numbering, hops):
    edges = [(numbering[start], numbering[start + length]) for start, length in hops if start + length < 12]
    snapshot = snapshot_of([kernel("k") for _ in numbering], edges)
    ordering, pairs = Ordering(snapshot), itertools.product(numbering, repeat=2)
    assert {pair for pair in pairs if ordering.precedes(*pair)} == set(nx.transitive_closure_dag(snapshot.graph).edges)


def test_nodes_inside_child_graphs_are_ordered_by_their_holders():
    x, side = Array(4), driver.side_stream()

    def body(fork):
        toy.wait(side, cgi.stream())
        driver.add_child(cgi.stream(), x.zero)
        driver.add_child(side if fork else cgi.stream(), x.zero)
        toy.wait(cgi.stream(), side)

    with cgi.capture(lambda: body(False)) as ordered, cgi.capture(lambda: body(True)) as forked:
        assert ordered.validate() == [] and [each.nodes for each in forked.validate()] == [(1, 3)]
