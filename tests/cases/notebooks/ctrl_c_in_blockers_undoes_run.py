"""Ctrl-C in blockers undoes the run"""

import signal

import torch

import cudagraph_inspector as cgi

w, a = torch.zeros(4).cuda(), torch.ones(2000, 2000).cuda()
(a @ a).sum().item()
signal.signal(signal.SIGVTALRM, lambda *_: signal.raise_signal(signal.SIGINT))


def step():
    w.add_(1)
    a @ a
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)


try:
    cgi.blockers(step)
except KeyboardInterrupt:
    pass
signal.setitimer(signal.ITIMER_VIRTUAL, 0)
assert w.tolist() == [0] * 4, w
