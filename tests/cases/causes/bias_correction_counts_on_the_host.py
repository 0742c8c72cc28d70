# says: time
# A hand-written Adam works out its bias correction from a Python counter in its state (tracel-ai/burn#5779).
import sys

import torch

FIXED = "fixed" in sys.argv


def new_state():
    return {"time": torch.zeros((), device="cuda") if FIXED else 0, "moment": torch.zeros(4, device="cuda")}


def step(weight, state):
    state["time"] += 1  # <-
    state["moment"].lerp_(weight, 0.1)
    weight -= 0.1 * state["moment"] / (1 - 0.9 ** state["time"])  # <-


weight, expected, state, eager_state = torch.ones(4, device="cuda"), torch.ones(4, device="cuda"), new_state(), new_state()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    step(weight, state)  # <-
for _ in range(4):
    graph.replay()  # <-
    step(expected, eager_state)
print("RIGHT" if torch.allclose(weight, expected) else "WRONG")
