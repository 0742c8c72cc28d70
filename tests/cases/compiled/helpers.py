"""Helpers for the torch.compile scripts. The functions are few, so that the compile cache serves most scripts."""

import functools

import torch
import torch._inductor.config
from torch import nn


def settings(*args, **kwargs):
    return torch._inductor.config.patch(*args, **kwargs)


graphed = functools.partial(torch.compile, mode="reduce-overhead")


def double(t):
    return t * 2


def repeat(function, *arguments, times=4):
    for _ in range(times):
        function(*arguments)


class Shift(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.zeros(4, 4, device="cuda"))

    def forward(self, t):
        return t - self.centre


def linear():
    return nn.Linear(4, 4, bias=False).cuda()
