"""a library counts in Python"""

import torch
from transformers import StaticCache

from cases.notebooks.helpers import language_model, names, said

model, ids = language_model("Mistral", sliding_window=16), torch.randint(0, 256, (1, 8)).cuda()
cache, token = StaticCache(config=model.config, max_cache_len=64), ids[:, :1].clone()
model(ids, past_key_values=cache)

# %%
# %%cudagraph g --quiet --warmup 1
out = model(token, past_key_values=cache)

# %%
names(said(g), "cache.layers[0]")
