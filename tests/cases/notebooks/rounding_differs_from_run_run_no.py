"""rounding that differs from run to run is no fault, and a real difference beside it is one"""

import itertools
import warnings

import torch

import cudagraph_inspector as cgi

x = torch.randn(8, 16).cuda()


def noisy(by):
    if not torch.cuda.is_current_stream_capturing():
        return x * (1 + 2e-5 * next(wobble))
    return x * by


warnings.simplefilter("ignore")
wobble = itertools.cycle([0, 0, 0, 1, 1, 1])
good, bad = cgi.capture(lambda: noisy(1 + 3e-5)).verify(), cgi.capture(lambda: noisy(1.001)).verify()
assert good.ok and good.noise and "atomics" in repr(good) and bad.differences and not bad.unstable, (good, bad)
