"""Helpers for the notebooks that once went wrong."""

import time

import torch
from torch import nn


def said(thing, **how):
    """The errors and warnings of a graph, a watch or a CaptureError, as one text."""
    findings = thing.findings if isinstance(thing, Exception) else thing.validate(**how)
    return "\n".join(f"{f.rule} line {f.line}: {f.message} {f.help}" for f in findings if f.severity != "info")


def names(text, *words):
    assert text and all(word in text for word in words), text or "nothing was found"


def wait_for(condition):
    """The driver runs a user object's destructor on a thread of its own, at a time of its choosing."""
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)


def mlp():
    return nn.Sequential(nn.Linear(16, 32), nn.Dropout(0.1), nn.Linear(32, 4)).cuda()


def adamw(model, **options):
    return torch.optim.AdamW(model.parameters(), 1e-3, capturable=True, **options)


def language_model(family="Llama", **options):
    import transformers

    config = getattr(transformers, f"{family}Config")(
        vocab_size=256, hidden_size=64, intermediate_size=128, num_hidden_layers=1, num_attention_heads=4, num_key_value_heads=2, **options
    )
    return getattr(transformers, f"{family}ForCausalLM")(config).cuda().eval().requires_grad_(False)
