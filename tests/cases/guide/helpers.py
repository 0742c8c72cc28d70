"""Helpers for the scripts that retell the silent faults of NVIDIA's guide."""

import torch


def number(value, **options):
    return torch.full((1,), float(value), device="cuda", **options)


def hold_up():
    """Keeps the current stream busy, so that a race is lost."""
    torch.cuda._sleep(400_000_000)
