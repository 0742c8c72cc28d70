"""each batch has a new state object, whose length the capturing helper may replace with a bound"""

import types

import torch

cache, graphs = torch.arange(8.0).cuda(), {}


def forward(state):
    is_real = torch.arange(state.longest, device="cuda") < state.lengths[:, None]  # <- frozen-value longest
    return (cache[: state.longest] * is_real).sum(1)


def with_bound(state):
    state.longest = len(cache)
    return capture(state)


def with_margin(state):
    state.longest = state.longest + 1
    return capture(state)


def capture(state):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        return graph, state, forward(state)


def decode(lengths):
    state = types.SimpleNamespace(lengths=torch.tensor(lengths).cuda(), longest=max(lengths))
    if len(lengths) not in graphs:
        graphs[len(lengths)] = (with_margin if BAD else with_bound)(state)
    graph, static, out = graphs[len(lengths)]
    static.lengths.copy_(state.lengths)
    graph.replay()
    return out.tolist()


print([decode(lengths) for lengths in ([1, 2], [3, 6], [7, 2])])
