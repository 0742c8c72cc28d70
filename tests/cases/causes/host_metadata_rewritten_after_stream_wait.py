# says: lengths
# lucky
# The host rewrites pinned lengths that the last replay may still read. Only a stream waits for that replay (rtp-llm#1360).
import sys

import torch

FIXED = "fixed" in sys.argv

lengths, total = torch.zeros(4).pin_memory(), torch.zeros(4, device="cuda")
graph, finished = torch.cuda.CUDAGraph(), torch.cuda.Event()
with torch.cuda.graph(graph):
    total += lengths.to("cuda", non_blocking=True)  # <-
for step in range(1, 4):
    if FIXED:
        finished.synchronize()
    else:
        torch.cuda.current_stream().wait_event(finished)
    lengths.fill_(step)  # <-
    graph.replay()  # <-
    finished.record()
print("RIGHT" if total[0] == 6 else "WRONG")
