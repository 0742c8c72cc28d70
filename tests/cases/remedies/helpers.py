"""Helpers for the notebooks that apply a remedy."""

import torch


def number(value, **options):
    return torch.full((1,), float(value), device="cuda", **options)


def first(array):
    return float(array.numpy()[0])
