"""Programs for several emulated devices, which forked.py runs. Each is given its rank and the number of ranks."""

import copy
import functools
import os
import signal
import time
from pathlib import Path

import psutil
import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.testing import assert_close

import cudagraph_inspector as cgi

OPS = dist.ReduceOp


def captured(step, stream=None):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        result = step()
    return graph, result


def same(found, expected):
    assert_close(found.cpu(), expected, rtol=0, atol=0)


def every_collective(rank, size):
    data = torch.randint(-3, 4, (size, size, 5), generator=torch.Generator().manual_seed(0))
    floats = (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.float8_e4m3fn, torch.float8_e5m2)
    results = {OPS.SUM: data.sum(0), OPS.PRODUCT: data.prod(0), OPS.MIN: data.amin(0), OPS.MAX: data.amax(0)}
    for dtype in (torch.int8, torch.int32, torch.int64, *floats):
        for op, expected in {**results, OPS.AVG: data.sum(0) / size}.items():
            if op != OPS.AVG or dtype not in floats:
                dist.all_reduce(mine := data[rank].to(dtype).cuda(), op)
                same(mine.cpu().double(), expected.to(dtype).double())
    dist.all_reduce(flags := (data[rank] > 2).cuda())
    same(flags, (data > 2).any(0))

    data, last = data.float(), size - 1
    mine, part = data[rank].cuda(), torch.zeros(5, device="cuda")
    for op, expected in ((OPS.AVG, data.mean(0)), (dist._make_nccl_premul_sum(0.5), data.sum(0) / 2)):
        dist.all_reduce(result := mine.clone(), op)
        assert_close(result.cpu(), expected)
    dist.broadcast(result := mine.clone(), last)
    same(result, data[last])
    dist.reduce(result := mine.clone(), last)
    same(result, data.sum(0) if rank == last else data[rank])
    dist.all_gather(parts := [torch.empty_like(mine) for _ in range(size)], mine)
    same(torch.stack(parts), data)
    dist.reduce_scatter(part, list(mine))
    same(part, data.sum(0)[rank])
    dist.all_to_all_single(result, mine)
    same(result, data[:, rank])
    dist.all_to_all_single(
        result := part.new_empty(size * rank),
        mine[0, : size * last // 2].new_full((size * last // 2,), rank),
        [rank] * size,
        list(range(size)),
    )
    same(result, torch.arange(float(size)).repeat_interleave(rank))
    dist.gather(-mine, parts if rank == last else None, last)
    same(torch.stack(parts), -data if rank == last else data)
    dist.scatter(part, list(mine) if rank == last else None, last)
    same(part, data[last, rank])
    dist.all_gather_object(names := [None] * size, f"rank {rank}")
    assert names == [f"rank {each}" for each in range(size)]
    dist.barrier()

    # Two messages to each neighbour in one group arrive in their order, eagerly and in a graph.
    ahead, behind, inbox = (rank + 1) % size, (rank - 1) % size, torch.zeros(2, 5, device="cuda")

    def ring():
        sends = [dist.P2POp(dist.isend, row, ahead) for row in mine[:2]]
        for work in dist.batch_isend_irecv(sends + [dist.P2POp(dist.irecv, row, behind) for row in inbox]):
            work.wait()

    ring()
    same(inbox, data[behind, :2])
    graph, _ = captured(ring)
    mine.neg_(), graph.replay()
    same(inbox, -data[behind, :2])
    graph.reset()
    if rank in (0, last):
        dist.send(mine, last) if rank == 0 else dist.recv(mine, 0)
        same(mine, -data[0])

    pair = dist.new_group([0, last])
    if rank in (0, last):
        dist.all_reduce(total := data[rank].cuda(), group=pair)
        same(total, data[0] + data[last])
    assert not psutil.Process().net_connections("inet")


def split_groups(rank, size, backend):
    device = torch.device("cuda", rank)
    dist.init_process_group(backend, f"file://{Path.cwd()}/store", rank=rank, world_size=size, device_id=device)
    group = dist.split_group(split_ranks=[[0, 2], [1]])
    dist.all_reduce(total := torch.tensor([10.0**rank], device=device), group=group)
    assert total.item() == (10 if rank == 1 else 101)


def mlp():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 4))


def train(rank, size, way):
    """The whole step is in a graph, and the reference is one model on the CPU."""
    reference, mesh = mlp(), init_device_mesh("cuda", (size,))
    batches, x = torch.randn(14 if way == "ddp" else 5, size, 2, 8), torch.zeros(2, 8).cuda()
    torch.cuda.synchronize()
    torch.cuda.set_stream(side := torch.cuda.Stream())
    model = copy.deepcopy(reference).cuda()
    if way == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(model)
    elif way == "fsdp":
        fully_shard(model[0], mesh=mesh), fully_shard(model, mesh=mesh)
    else:
        parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
        batches = batches[:, :1].expand_as(batches)
    ours, theirs = (torch.optim.SGD(each.parameters(), 0.1) for each in (model, reference))

    def step(model, optimiser, x):
        optimiser.zero_grad(), model(x).square().mean().backward(), optimiser.step()

    graph = None
    for number, batch in enumerate(batches):
        x.copy_(batch[rank]), step(reference, theirs, batch.flatten(0, 1))
        if number == len(batches) - 3:
            graph, _ = captured(lambda: step(model, ours, x), side)
        graph.replay() if graph else step(model, ours, x)
    for found, expected in zip(model.parameters(), reference.parameters(), strict=True):
        assert_close((found if way == "ddp" else found.full_tensor()).cpu(), expected)
    graph.reset()


def train_watched(rank, size, *ways):
    with cgi.watch() as watch:
        for way in ways:
            train(rank, size, way)
    assert len(watch.graphs) == len(ways) and not [each for each in watch.findings if each.severity != "info"], (
        watch.findings
    )


def look_at_a_graph(rank, size):
    total = torch.ones(8, device="cuda")

    def step():
        dist.all_reduce(total), dist.broadcast(total, 0)

    step()
    with cgi.watch() as watch:
        graph, _ = captured(step)
        snapshot = watch.graphs[0].snapshot
    kinds = ["event_wait", "kernel", "event_record", "kernel", "event_record"]
    assert [node["kind"] for node in snapshot.nodes] == kinds
    assert sorted(snapshot.graph.edges) == [(0, 1), (1, 2), (1, 3), (2, 3), (3, 4)]
    assert [node["symbol"] for node in snapshot.nodes[1::2]] == [
        "_Z39ncclDevKernel_AllReduce_Sum_f32_RING_LL24ncclDevKernelArgsStorageILm4096EE",
        "_Z31ncclDevKernel_Broadcast_RING_LL24ncclDevKernelArgsStorageILm4096EE",
    ]
    with pytest.raises(RuntimeError, match="emulated device refused to destroy.*a graph"):
        dist.destroy_process_group()
    graph.reset()


def in_other_orders(rank, size):
    """What a GPU runs side by side does not wait in line here either."""
    groups, totals = [dist.new_group(), dist.new_group()], torch.ones(2, 4, device="cuda")

    def step(order):
        for work in [dist.all_reduce(totals[each], group=groups[each], async_op=True) for each in order]:
            work.wait()

    step([0, 1])
    step([rank, 1 - rank])
    graph, _ = captured(lambda: step([rank, 1 - rank]))
    # It takes longer than a deadlock does to be found.
    time.sleep(2 * rank)
    graph.replay()
    same(totals, torch.full((2, 4), 8.0))
    graph.reset()


def disagree(rank, size):
    x = torch.ones(8, device="cuda")
    calls = {
        "all_reduce of 8 float32 \\(sum\\).*all_reduce of 4 float32": lambda on: dist.all_reduce(
            x[: 8 >> rank], group=on
        ),
        "8 float32.*8 int32": lambda on: dist.all_reduce(x.view(torch.int32) if rank else x, group=on),
        "\\(sum\\).*\\(max\\)": lambda on: dist.all_reduce(x, OPS.MAX if rank else OPS.SUM, on),
        "from rank 0.*from rank 1": lambda on: dist.broadcast(x, rank, on),
        "all_reduce.*broadcast": lambda on: dist.broadcast(x, 0, on) if rank else dist.all_reduce(x, group=on),
        "send of 8.*recv of 4": lambda on: dist.recv(x[:4], 0, on) if rank else dist.send(x, 1, on),
        "for ever: rank 0 .* recv .* rank 1 .* recv": lambda on: dist.recv(x, 1 - rank, on),
        "for ever: rank 0 .* all_reduce .* rank 1 .* all_reduce": lambda on: dist.all_reduce(
            x, group=on if rank else other
        ),
    }
    for words, call in calls.items():
        group, other = dist.new_group(), dist.new_group()
        for each in (group, other):
            dist.all_reduce(x, OPS.MAX, each)
        with pytest.raises(RuntimeError, match=f"emulated device.*{words}"):
            call(group), torch.cuda.synchronize()
        dist.destroy_process_group(group), dist.destroy_process_group(other)
        same(x, torch.ones(8))

    dist.all_reduce(x, OPS.MAX)
    graphs = [captured(functools.partial(dist.all_reduce, x[:count]))[0] for count in (8, 2)]
    with pytest.raises(
        RuntimeError, match="emulated device.*rank 0 called all_reduce of 8.*rank 1 called all_reduce of 2"
    ):
        graphs[rank].replay(), x.cpu()
    graphs.clear()


def wait_in_a_circle(rank, size):
    x, pairs = torch.ones(4, device="cuda"), [sorted([each, (each + 1) % size]) for each in range(size)]
    groups = [dist.new_group(pair) for pair in pairs]
    for pair, group in zip(pairs, groups, strict=True):
        if rank in pair:
            dist.all_reduce(x, group=group)
    with pytest.raises(RuntimeError, match="emulated device.*for ever") as raised:
        dist.all_reduce(x, group=groups[rank]), x.cpu()
    assert all(f"the job's rank {each}" in str(raised.value) for each in range(size))
    # This runs in a thread of torch's own.
    dist.distributed_c10d._abort_process_group()
    torch.cuda.synchronize()


def lose_a_rank(rank, size, how):
    print(" ".join(each.laddr for each in psutil.Process().net_connections("unix") if each.laddr), flush=True)
    x = torch.ones(8, device="cuda")
    if how != "before its first call":
        dist.all_reduce(x), torch.cuda.synchronize()
    if rank == 1:
        if how == "destroys its group":
            return
        # A worker outlives its parent, as a DataLoader's does for a while.
        if how == "is killed" and not os.fork():
            while not Path("told").exists():
                time.sleep(0.05)
            os._exit(0)
        os.kill(os.getpid(), signal.SIGINT if how == "is interrupted" else signal.SIGKILL)
        time.sleep(60)
    try:
        dist.all_reduce(x), torch.cuda.synchronize()
    finally:
        Path("told").touch()


def share_a_device(rank, size):
    dist.all_reduce(torch.ones(8, device="cuda:0"))


def compute_on_each_device(rank, size):
    data = torch.randn(4, 6)
    first, second = data.cuda(0), data.cuda(1)
    assert (torch.cuda.device_count(), torch.cuda.current_device()) == (4, 0)
    torch.cuda._sleep(200_000_000)
    # A kernel makes this copy, behind other work, and the second device has to wait for it.
    same(torch.empty(6, 4, device="cuda:1").copy_(first.T), data.T)
    same((second @ second.T).to("cuda:2"), data @ data.T)
    same(torch.linalg.cholesky(torch.eye(2, device="cuda:1")).add(second[0, 0]), torch.eye(2) + data[0, 0])
    assert not torch.equal(torch.rand(4, device="cuda:1"), torch.rand(4, device="cuda:1"))
    with pytest.raises(RuntimeError, match="same device"):
        first + second
    free = [torch.cuda.mem_get_info(each)[0] for each in (0, 1)]
    large = torch.empty(1 << 26, dtype=torch.uint8, device="cuda:1")
    assert [torch.cuda.mem_get_info(each)[0] for each in (0, 1)] == [free[0], free[1] - large.nbytes]

    reference = mlp()
    model = copy.deepcopy(reference)
    model[0].cuda(0), model[2].cuda(1)
    x = torch.randn(2, 8)
    model[2](model[:2](x.cuda(0)).cuda(1)).sum().backward(), reference(x).sum().backward()
    assert_close(model[0].weight.grad.cpu(), reference[0].weight.grad)
    with cgi.capture(lambda: second * 2, device=1, replay=1) as graph:
        same(graph.output, data * 2)
        assert graph.verify().ok and not graph.validate()


def compute_with_cupy(rank, size):
    import cupy
    from cupy.cuda import nccl

    with cupy.cuda.Device(1):
        there = cupy.arange(4.0) + 1
    here = cupy.zeros(4)
    here.data.copy_from_device(there.data, there.nbytes)
    assert (here + there).get().tolist() == [2, 4, 6, 8]
    assert (here.device.id, there.device.id) == (0, 1)

    # One thread drives both ranks, and then waits for a collective that it gave to only one.
    ranks = list(zip(nccl.NcclCommunicator.initAll(2), (here, there), strict=True))

    def all_reduce(ranks):
        nccl.groupStart()
        for each, array in ranks:
            each.allReduce(array.data.ptr, array.data.ptr, 4, nccl.NCCL_FLOAT64, nccl.NCCL_SUM, 0)
        nccl.groupEnd()
        return [array.get().tolist() for _, array in ranks]

    assert all_reduce(ranks) == [[2, 4, 6, 8]] * 2
    with pytest.raises(RuntimeError, match="emulated device.*rank 0 of 2 is in all_reduce of 4 float64"):
        all_reduce(ranks[:1])
    ranks[0][0].abort()

    def step():
        with there.device:
            return there * 2

    (finding,) = [each for each in cgi.capture(step).validate() if each.rule == "empty-graph"]
    assert "cuda:1, where `there` is, but the capture is on cuda:0" in finding.message, finding


def capture_on_the_wrong_device(rank, size):
    here, there = torch.ones(4, device="cuda:0"), torch.ones(4, device="cuda:1")
    with cgi.watch() as watch:
        graphs = [torch.cuda.CUDAGraph() for _ in range(5)]
        with torch.cuda.graph(graphs[0]):
            there * 2
        with torch.cuda.graph(graphs[1]):
            here.add_(1)
            there.add_(1)
        with torch.cuda.device(1), torch.cuda.graph(graphs[2], stream=torch.cuda.Stream()):
            there.add_(1)
        # The second device's stream is forked from the capture, so its work is recorded.
        forked = torch.cuda.Stream(1)
        with torch.cuda.graph(graphs[3]):
            forked.wait_stream(origin := torch.cuda.current_stream())
            with torch.cuda.stream(forked):
                there.add_(1)
            origin.wait_stream(forked)
        graphs[2].replay(), torch.cuda.synchronize(1), graphs[3].replay(), torch.cuda.synchronize(0)
        same(there, torch.full((4,), 4.0))
        with pytest.raises(RuntimeError), torch.cuda.graph(graphs[4]):
            there.repeat(1 << 20)
    assert [each.rule for each in watch.findings] == ["empty-graph", "escaped-work", "escaped-work"], watch.findings
    for finding, line in zip(watch.findings, ["there * 2", "there.add_(1)", "there.repeat(1 << 20)"], strict=True):
        assert f"(`{line}`) works on cuda:1, where `there` is, but the capture is on cuda:0" in finding.message
        assert "torch.cuda.device(1)" in finding.help


def capture_a_function_on_the_wrong_device(rank, size):
    there = torch.ones(4, device="cuda:1")
    with pytest.raises(cgi.CaptureError, match="cuda:1, where `there` is, but the capture is on cuda:0"):
        cgi.capture(lambda: there.add_(1))
    here = there.cuda(0)
    with pytest.raises(cgi.CaptureError, match="works on cuda:1, but the capture is on cuda:0"):
        cgi.capture(lambda: here.cuda(1))
    same(there, torch.ones(4))
