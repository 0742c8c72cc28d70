"""a library's cache survives Verify and Profile"""

import torch
from transformers import DynamicCache

from cases.notebooks.helpers import language_model

model, ids = language_model(), torch.randint(0, 256, (1, 8)).cuda()
past, token = DynamicCache(config=model.config), ids[:, :1].clone()
model(ids, past_key_values=past)

# %%
# %%cudagraph g --quiet --replay
out = model(token, past_key_values=past)

# %%
length = past.get_seq_length()
g.verify(), g.profile(2)
assert past.get_seq_length() == length
