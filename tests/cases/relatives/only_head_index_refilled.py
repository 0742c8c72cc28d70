"""only the head of an index is refilled"""

import torch

from cases.relatives.helpers import graphed

torch.manual_seed(0)
cache, rows, slots = torch.zeros(17, 2).cuda(), torch.ones(4, 2).cuda(), torch.full((4,), 16).cuda()


def store():
    cache.index_copy_(0, slots // 1, rows)  # <- stale-padding slots cache


graph, _ = graphed(store)
for batch in ([0, 1, 2, 3], [4], [5, 6]):
    slots[: len(batch)] = torch.tensor(batch).cuda()
    if not BAD:
        slots[len(batch) :] = 16
    graph.replay()
print(cache.sum(1).tolist())
