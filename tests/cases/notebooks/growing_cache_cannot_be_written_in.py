"""a growing cache cannot be written in place"""

import torch
from transformers import DynamicCache

from cases.notebooks.helpers import language_model, names, said

model, ids = language_model(), torch.randint(0, 256, (1, 8)).cuda()
past, token = DynamicCache(config=model.config), ids[:, :1].clone()
model(ids, past_key_values=past)

# %%
# %%cudagraph g --quiet
out = model(token, past_key_values=past)

# %%
names(said(g), "StaticCache")
