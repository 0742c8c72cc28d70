"""The verdicts on the order of replays, against brute force on seeded random programs."""

import itertools
import random

import networkx as nx
import pytest

from cudagraph_inspector.analysis.pool_ledger import Member, PoolLedger, Value
from cudagraph_inspector.analysis.stream_order import Footprint, StreamOrder
from cudagraph_inspector.model.addresses import AddressRange, AddressSet
from cudagraph_inspector.model.facts import Work

CELLS, STREAMS = range(1, 9), (0, 1, 2)


def spans(cells):
    return AddressSet(AddressRange(16 * cell, 16) for cell in cells)


@pytest.mark.parametrize("seed", range(40))
def test_a_read_is_spoiled_exactly_when_the_memory_holds_another_graphs_value(seed):
    """The brute force plays an allocator, and then writes the name of each writer into each cell."""
    chance, ledger, free, values, graphs = random.Random(seed), PoolLedger(), set(CELLS), {}, []
    for index in range(4):
        own = chance.sample(sorted(free), min(3, len(free)))
        reads = chance.sample(sorted(values), min(chance.randint(0, 2), len(values)))
        member = Member(f"g{index}", spans(own), [values[cell] for cell in reads])
        values[own[0]] = Value(str(own[0]), AddressRange(16 * own[0], 16), member)
        ledger.add(member, [values[own[0]]])
        free.discard(own[0])
        graphs.append((member, own, reads))
    memory, has_value, verdicts = {}, set(), set()

    def check(cells):
        spoiled = {str(cell) for cell in cells if cell in has_value and memory[cell] is not values[cell].producer}
        assert {each.value for each in ledger.spoiled([values[cell] for cell in cells], Work("read", None))} == spoiled
        verdicts.add(bool(spoiled))

    for _ in range(60):
        member, own, reads = chance.choice(graphs)
        check(reads)
        ledger.replayed(member, Work(member.name, None))
        memory |= dict.fromkeys(own, member)
        has_value.add(own[0])
        if chance.random() < 0.2:
            ledger.refill(values[cell := chance.choice(sorted(values))])
            memory[cell] = values[cell].producer
            has_value.add(cell)
        check(sorted(values))
    assert verdicts == ({True, False} if any(value.rivals for value in values.values()) else {False})


@pytest.mark.parametrize("seed", range(40))
def test_work_races_exactly_when_no_path_of_waits_orders_it(seed):
    """The brute force keeps the whole graph of what happens before what."""
    chance, order, before, steps = random.Random(seed), StreamOrder(), nx.DiGraph(), itertools.count()
    kinds = [(chance.sample(CELLS, 2), chance.randint(0, 2), index < 3) for index in range(7)]
    last, events, done, verdicts = {}, {}, [], set()

    def step(stream, *after):
        before.add_node(node := next(steps))
        before.add_edges_from((each, node) for each in (last.get(stream), last.get(None), *after) if each is not None)
        last[stream] = node
        return node

    for _ in range(120):
        action, stream, event = chance.random(), chance.choice([*STREAMS, *STREAMS, None]), chance.randrange(3)
        if action < 0.15 and stream is not None:
            order.event_recorded(event, stream)
            events[event] = step(stream)
        elif action < 0.4:
            order.event_awaited(event, stream)
            step(stream, events.get(event))
        elif action < 0.5:
            order.synchronized(stream)
            step(None, *map(last.get, STREAMS if stream is None else [stream]))
        else:
            used, count, is_replay = kinds[key := chance.randrange(0 if stream is not None else 3, 7)]
            node, footprint = step(stream), Footprint(spans(used), spans(used[:count]))
            expected = {
                (str(other), on)
                for earlier, other, on in done
                if other != key and (is_replay or kinds[other][2]) and not nx.has_path(before, earlier, node)
                if {*used[:count]} & {*kinds[other][0]} or {*used} & {*kinds[other][0][: kinds[other][1]]}
            }
            found = order.add(key, footprint, Work(str(key), None, stream), is_replay)
            assert {(work.what, work.stream) for work, _ in found} == expected
            done.append((node, key, stream))
            verdicts.add(bool(found))
    assert False in verdicts and len(done) > 30
