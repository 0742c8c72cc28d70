"""What the inspector assumes of the driver, and no GPU has yet been asked. `--gpu` answers each question.

Each runs in a process of its own, since the answer may be a crash. The emulated device shows only what it assumes.
"""

import pytest

from support.notebook import run_python


@pytest.mark.parametrize("operand", ["Array(16 << 20)", "np.ones(16 << 20, 'f4')"], ids=["device", "host"])
@pytest.mark.parametrize(
    "action", ["cuGraphInstantiate(graph, 0)", "cuGraphClone(graph)", "cuGraphExecUpdate(old, graph)"]
)
def test_a_graph_whose_copy_operand_is_freed_can_be_handled_without_a_crash(operand, action):
    printed = run_python(f"""
        source = {operand}
        graph = driver.raw_capture(lambda stream: x.copy_(source, stream))
        old = check(cuda.cuGraphInstantiate(graph, 0))
        del source
        cuda.{action}
        print(int(cuda.cuCtxSynchronize()[0]))
    """)
    assert printed == "0\n"


def test_a_graph_can_be_cloned_during_its_capture():
    printed = run_python("""
        def body(stream):
            x.zero(stream)
            clone = check(cuda.cuGraphClone(check(cuda.cuStreamGetCaptureInfo(stream))[2]))
            print(check(cuda.cuGraphGetNodes(clone, 0))[1])
            y.zero(stream)
        print(check(cuda.cuGraphGetNodes(driver.raw_capture(body), 0))[1])
    """)
    assert printed.split() == ["1", "2"]


def test_a_context_can_be_pushed_after_a_sticky_fault():
    printed = run_python("""
        context = check(cuda.cuCtxGetCurrent())
        toy.launch("fill", driver.WILD_ADDRESS, 1.0, 256)
        print(int(cuda.cuCtxSynchronize()[0]), int(cuda.cuCtxPushCurrent(context)[0]))
    """)
    assert printed.split() == ["700", "0"]


def test_another_contexts_memory_has_no_device_pointer():
    printed = run_python("""
        from cudagraph_inspector.driver import memory
        with driver.new_context():
            print(memory.is_reachable(x.address))
        print(memory.is_reachable(x.address))
    """)
    assert printed.split() == ["False", "True"]


def test_a_captured_and_a_cloned_node_tell_their_cluster_size():
    printed = run_python("""
        from cudagraph_inspector.driver import graphs
        from cudagraph_inspector.driver.walk import GraphWalk
        def body():
            driver.fill_with(x, 1.0, cluster=2)
            x.fill(2.0)
        with cgi.capture(body) as graph:
            for nodes in (graph.graph, GraphWalk(graphs.clone(driver.handle_of(graph))).graph):
                sizes = [attributes["cluster"] for _, attributes in nodes.nodes(data="attributes")]
                print(*(max(size) > 1 and size for size in sizes))
    """)
    assert printed.splitlines() == ["(2, 1, 1) False"] * 2


@pytest.mark.libraries
def test_a_blocking_capture_stream_kills_a_data_loaders_pinning_thread():
    pytest.importorskip("torch")
    printed = run_python("""
        import time, torch
        class Slow(torch.utils.data.Dataset):
            def __len__(self): return 4
            def __getitem__(self, index): time.sleep(0.4 * bool(index)); return torch.ones(1 << (14 + index))
        workers = {'num_workers': 1, 'multiprocessing_context': 'fork'}
        batches = iter(torch.utils.data.DataLoader(Slow(), **workers, pin_memory=True, prefetch_factor=4))
        next(batches)
        stream, ones = torch.cuda.ExternalStream(int(check(cuda.cuStreamCreate(0)))), torch.ones(4).cuda()
        with torch.cuda.graph(torch.cuda.CUDAGraph(), capture_error_mode="relaxed"):
            stream.wait_stream(torch.cuda.current_stream())
            ones.add_(1)
            time.sleep(2)
            torch.cuda.current_stream().wait_stream(stream)
        try:
            print(len(list(batches)))
        except RuntimeError as error:
            print("pin memory thread" in str(error))
    """)
    assert printed == "True\n"
