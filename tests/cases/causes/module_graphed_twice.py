# says: another graph
# A module is graphed again after a change, but its forward is still the one that replays the first graph.
import sys

import torch

FIXED = "fixed" in sys.argv


class Trainer:
    def __init__(self):
        self.net = torch.nn.Linear(4, 4).cuda()

    def capture(self, batch):
        self.graphed = torch.cuda.make_graphed_callables(self.net, (batch,))  # <-

    def invalidate(self):
        self.graphed = None
        if FIXED:
            del self.net.forward


trainer, batch = Trainer(), torch.ones(2, 4, device="cuda")
trainer.capture(batch)
trainer.graphed(batch).sum().backward()
trainer.invalidate()
trainer.capture(batch)  # <-
trainer.graphed(batch).sum().backward()
print("DONE")
