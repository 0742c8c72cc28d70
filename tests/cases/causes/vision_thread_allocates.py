# says: thread vision
# The vision encoder runs in its own thread, and needs new memory while the language model is being captured.
import queue
import sys
import threading

import torch

FIXED = "fixed" in sys.argv
requests, answers = queue.Queue(), queue.Queue()


def encode():
    stream, pixels = torch.cuda.Stream(), torch.ones(4, device="cuda")
    answers.put(None)
    requests.get()
    try:
        with torch.cuda.stream(stream):
            answers.put(pixels.repeat(1 << 22).sum().item())  # <-
    except RuntimeError as error:
        answers.put(error)


x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
threading.Thread(target=encode, name="vision").start()
answers.get()
with torch.cuda.graph(graph, capture_error_mode="thread_local" if FIXED else "global"):
    hidden = x * 2
    requests.put("image")
    features = answers.get()
    y = hidden + 1
graph.replay()
print("RIGHT" if features == 1 << 24 and y[0] == 3 else "WRONG")
