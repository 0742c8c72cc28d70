"""The verdicts on the order of replays, against brute force on seeded random programs."""

import itertools
import random

import networkx as nx
import pytest

from cudagraph_inspector.model import events as e
from cudagraph_inspector.model.addresses import AddressRange, AddressSet
from cudagraph_inspector.model.shadow import Shadow

CELLS, STREAMS = range(1, 9), (0, 1, 2)


def spans(cells):
    return AddressSet(AddressRange(16 * cell, 16) for cell in cells)


@pytest.mark.parametrize("seed", range(40))
def test_a_read_is_spoiled_exactly_when_the_memory_holds_another_graphs_value(seed):
    """The brute force plays an allocator, and then writes the name of each writer into each cell."""
    chance, shadow, free, values, graphs = random.Random(seed), Shadow(), set(CELLS), {}, []
    memory, has_value, verdicts, numbers, anywhere = {}, set(), set(), itertools.count(), e.Origin()

    def capture():
        graph, own = e.GraphId(next(numbers), "g"), chance.sample(sorted(free), min(3, len(free)))
        reads = chance.sample(sorted(values), min(chance.randint(0, 2), len(values)))
        history = e.GraphHistory(graph, e.GraphMemory(spans(own), spans(own), spans(own), [], [], []))
        shadow.see(e.Captured(anywhere, graph, history))
        values[own[0]] = e.OutputValue(str(own[0]), "", AddressRange(16 * own[0], 16), history)
        free.discard(own[0])
        graphs.append((graph, own, reads))

    def check(cells):
        spoiled = {cell for cell in cells if cell in has_value and memory[cell] != values[cell].producer.id}
        assert {cell for cell in cells if shadow.overwriter_of(values[cell])} == spoiled
        verdicts.add(bool(spoiled))

    capture(), capture(), capture()
    for step in range(90):
        if step % 30 == 20:
            capture()
            shadow.see(e.Destroyed(anywhere, graphs.pop(chance.randrange(len(graphs)))[0]))
        graph, own, reads = chance.choice(graphs)
        check(reads)
        shadow.see(e.Replayed(anywhere, graph))
        memory |= dict.fromkeys(own, graph)
        has_value.add(own[0])
        if chance.random() < 0.2:
            cell = chance.choice(sorted(values))
            shadow.see(e.OperatorRan(anywhere, "op", [e.Access(values[cell].range, False, True, False)]))
            memory[cell] = values[cell].producer.id
            has_value.add(cell)
        if chance.random() < 0.5:
            check(sorted(values))
    assert False in verdicts


def test_ranges_added_one_at_a_time_make_the_same_set():
    chance, ranges, grown = random.Random(0), [], AddressSet()
    for _ in range(60):
        ranges.append(AddressRange(chance.randrange(200), chance.randint(1, 6)))
        grown.add(ranges[-1])
        assert grown.ranges == AddressSet(ranges).ranges


@pytest.mark.parametrize("seed", range(40))
def test_work_races_exactly_when_no_path_of_waits_orders_it(seed):
    """The brute force keeps the whole graph of what happens before what."""
    chance, order, before, steps = random.Random(seed), Shadow(), nx.DiGraph(), itertools.count()
    kinds = [(chance.sample(CELLS, 2), chance.randint(0, 2), True) for _ in range(3)]
    for key, (used, count, _) in enumerate(kinds):
        memory = e.GraphMemory(spans(used), spans(used[:count]), spans([]), [], [], [])
        order.see(e.Captured(e.Origin(), graph := e.GraphId(key, str(key)), e.GraphHistory(graph, memory)))
    kinds += [([cell], chance.randint(0, 1), False) for cell in chance.sample(CELLS, 4)]
    last, events, done, verdicts = {}, {}, [], set()

    def step(stream, *after):
        before.add_node(node := next(steps))
        before.add_edges_from((each, node) for each in (last.get(stream), last.get(None), *after) if each is not None)
        last[stream] = node
        return node

    for _ in range(120):
        action, stream, event = chance.random(), chance.choice([*STREAMS, *STREAMS, None]), chance.randrange(3)
        if action < 0.15 and stream is not None:
            order.see(e.EventRecorded(e.Origin(stream=stream), event))
            events[event] = step(stream)
        elif action < 0.4:
            order.see(e.EventAwaited(e.Origin(stream=stream), event))
            step(stream, events.get(event))
        elif action < 0.5:
            order.see(e.Synchronized(e.Origin(stream=stream)))
            step(None, *map(last.get, STREAMS if stream is None else [stream]))
        else:
            used, count, is_replay = kinds[key := chance.randrange(0 if stream is not None else 3, 7)]
            node, origin = step(stream), e.Origin(stream=stream)
            expected = {
                (str(other), on)
                for earlier, other, on in done
                if other != key and (is_replay or kinds[other][2]) and not nx.has_path(before, earlier, node)
                if {*used[:count]} & {*kinds[other][0]} or {*used} & {*kinds[other][0][: kinds[other][1]]}
            }
            access = e.Access(AddressRange(16 * used[0], 16), True, bool(count), True, None)
            launch = (
                e.Replayed(origin, e.GraphId(key, str(key))) if is_replay else e.OperatorRan(origin, str(key), [access])
            )
            found = order.clocks.races_of(launch)
            order.see(launch)
            assert {(work.what.split("`")[1], work.origin.stream) for work, _ in found} == expected
            done.append((node, key, stream))
            verdicts.add(bool(found))
    assert False in verdicts and len(done) > 30
