"""Two ranks that would hang in their third step. docs/jobs.md diagnoses them; give `--mended` for the cure.

cudagraph-inspector run --emulate --devices 2 -o job.html torchrun --nproc-per-node 2 two_rank_hang.py
"""

import os
import sys

import torch
import torch.distributed as dist

SIZES = (64, 8)
# Each request gives the number of tokens on rank 0 and on rank 1 in one step.
REQUESTS = ((5, 7), (40, 33), (50, 1))


def serve(is_mended: bool) -> None:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    hidden, graphs = torch.zeros(max(SIZES), 4096, device="cuda"), {}
    dist.all_reduce(hidden)
    for size in SIZES:
        graphs[size] = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graphs[size]):
            dist.all_reduce(hidden[:size])
    for request in REQUESTS:
        tokens = torch.tensor(request[dist.get_rank()], device="cuda")
        if is_mended:
            dist.all_reduce(tokens, dist.ReduceOp.MAX)
        hidden.fill_(1)
        graphs[min(size for size in SIZES if size >= tokens)].replay()
        print(f"rank {dist.get_rank()}: {hidden[0, 0].item()}")
    # A living graph holds the group's communicator.
    graphs.clear()
    dist.destroy_process_group()


if __name__ == "__main__":
    serve("--mended" in sys.argv)
