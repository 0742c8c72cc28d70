"""skipped: a mutated input"""

import torch
import torch._inductor.config

from cases.compiled.helpers import graphed, repeat, settings

x = torch.ones(4, 4, device="cuda")


@graphed
def remember(token, history):
    history.add_(token)  # <- graph-skipped `remember` `history` 1 kernel mark_static_address


history = x.clone()
if not BAD:
    torch._dynamo.mark_static_address(history)
# The compile cache of torch 2.11 would serve the function as it was before the mark.
with settings(force_disable_caches=not BAD and torch.__version__ < "2.14"):
    repeat(remember, x, history)
