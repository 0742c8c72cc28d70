"""an unchanged input and a dropped model"""

import gc

import torch

from cases.compiled.helpers import Shift, graphed, repeat, settings

x = torch.ones(4, 4, device="cuda")
table = torch.ones(1 << 16, device="cuda")
if not BAD:
    torch._dynamo.mark_static_address(table)
with settings(force_disable_caches=not BAD and torch.__version__ < "2.14"):
    repeat(graphed(lambda rows: rows[:4] * 2), table, times=13)
repeat(graphed(Shift()), x)
del table
gc.collect()
x + 1
