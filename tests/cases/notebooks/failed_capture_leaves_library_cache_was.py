"""a failed capture leaves a library's cache as it was"""

import torch
from transformers import DynamicCache

import cudagraph_inspector as cgi
from cases.notebooks.helpers import language_model

model, ids = language_model(), torch.randint(0, 256, (1, 8)).cuda()
past, token = DynamicCache(config=model.config), ids[:, :1].clone()
model(ids, past_key_values=past)

# %%
# %%cudagraph g --quiet
chosen = model(token, past_key_values=past).logits.argmax(-1).item()

# %%
assert isinstance(error, cgi.CaptureError) and past.get_seq_length() == 8
