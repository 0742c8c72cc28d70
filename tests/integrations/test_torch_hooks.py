"""The hooks on torch's operators change nothing, and tell only what is so. These run on a GPU too."""

import itertools
import os
import sys
import threading
import time
import warnings
from unittest import mock

import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.integrations import cupti
from cudagraph_inspector.watching.watcher import WATCHER
from support import driver
from support.notebook import run_python

pytestmark = pytest.mark.libraries


@pytest.fixture
def hooks(torch):
    from cudagraph_inspector.integrations.pytorch import hooks

    return hooks


@pytest.fixture
def no_other_graphs():
    """Some tests count what a watch looks at, and it rightly looks at the memory of any graph that is still alive."""
    for record in list(WATCHER.hub.graphs.values()):
        WATCHER.captures.reset(record.owner and record.owner.graph())
    WATCHER.hub.drop_destroyed_graphs()


@pytest.fixture
def library(torch):
    with torch.library._scoped_library("images", "FRAGMENT") as made:
        yield made


def captured(torch, function, **options):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), **options):
        return graph, function()


def rules(watch):
    return [each.rule for each in watch.findings]


def test_a_sample_of_torchs_own_tests_gives_the_same_with_the_hooks(torch):
    pytest.importorskip("expecttest")
    script = """
        from support.hooked_or_not import differences
        for device, entries in (("cpu", 60), ("cuda", 10)):
            count, differing = differences(device, entries, samples=1)
            assert count > 4 * entries and not differing, (count, differing[:3])
    """
    run_python(script)


@pytest.mark.parametrize("on_host", [False, True])
def test_subclasses_are_constructed_as_ever(torch, hooks, on_host):
    import numpy as np
    from torch.nn.attention.bias import causal_lower_right

    class Mine(torch.Tensor):
        pass

    class Own(torch.Tensor):
        def __new__(cls, *given):
            return torch.Tensor.__new__(cls, *given)

    def made():
        leaf = torch.ones(2, device="cuda", requires_grad=True)
        arguments = [(), (0, 3), ([1.0, 2.0],), (np.arange(3.0),), (leaf,), (torch.ones(2).storage(),)]
        tensors = [kind(*each) for kind in (Mine, Own, torch.Tensor) for each in arguments]
        return [(type(each), each.tolist(), each._is_view(), each.requires_grad) for each in tensors]

    with warnings.catch_warnings(action="ignore"):
        expected = made()
        with hooks.listening(lambda operator, given, call, on_gpu: call(), on_host):
            assert made() == expected and causal_lower_right(3, 6).seq_len_kv == 6
            torch.compiler.reset()
            assert type(torch.compile(lambda t: Own(t) + 1, backend="eager", fullgraph=True)(torch.ones(2))) is Own


def test_an_exception_survives_the_freeing_of_a_temporary(torch):
    """Also after the watch, since torch's reports of waits cannot be switched off."""
    x = torch.ones(3, device="cuda")

    def raises_as_ever():
        with pytest.raises(RuntimeError, match="is invalid for input"):
            (x * 2).view(7)
        with pytest.raises(KeyError):
            x * 2 + {}["missing"]
        with pytest.raises(torch.OutOfMemoryError):
            (x * 2).repeat(1 << 45)

    with cgi.watch():
        raises_as_ever()
    raises_as_ever()


def test_asking_for_segments_costs_python_no_reference(torch):
    from cudagraph_inspector.integrations.pytorch import LIBRARY

    pool = next(each for each in iter(torch.cuda.graph_pool_handle, None) if max(each) > 1000)
    graph, _ = captured(torch, lambda: torch.ones(4, device="cuda"), pool=pool)
    spare = [*pool, True] * 1000
    before = list(map(sys.getrefcount, spare[:3]))
    assert all([each.pool for each in LIBRARY.segments([pool])] == [pool] for _ in range(500))
    assert all(now > then - 250 for now, then in zip(map(sys.getrefcount, spare[:3]), before, strict=True))


def test_a_watch_leaves_the_cpu_alone_until_a_graph_uses_host_memory(torch, hooks, no_other_graphs):
    x, pinned, heard = torch.ones(4, device="cuda"), torch.ones(4).pin_memory(), []

    def hears_the_cpu():
        heard.clear()
        pinned.mul_(1)
        return bool(heard)

    def listener(operator, given, call, on_gpu):
        heard.append(operator.name)
        return call()

    # The kernels stay for as long as another thread may be inside one, and an earlier test may have left one.
    with mock.patch.object(hooks, "_may_be_in_use", bool):
        with hooks.listening(listener):
            assert hears_the_cpu()
        with cgi.watch() as watch, hooks.listening(listener, on_host=False):
            assert not hears_the_cpu()
            graph, _ = captured(torch, lambda: x * 2)
            graph.replay()
            assert not hears_the_cpu()
            upload, _ = captured(torch, lambda: x.copy_(pinned, non_blocking=True))
            upload.replay()
            assert hears_the_cpu() and "unordered-replay" in rules(watch)
    torch.cuda.synchronize()


def test_a_programs_own_override_of_a_kernel_comes_and_goes_freely(torch):
    x, calls = torch.ones(4, device="cuda"), []

    def override(library):
        former = torch.library.get_kernel("aten::neg", "CUDA")
        with warnings.catch_warnings(action="ignore"):
            kernel = lambda keys, t: calls.append(1) or former.call_boxed(keys, t)  # noqa: E731
            library.impl("neg", kernel, "CUDA", with_keyset=True, allow_override=True)

    with torch.library._scoped_library("aten", "IMPL") as library:
        with cgi.watch() as watch:
            override(library)
            graph, y = captured(torch, lambda: x * 2)
            with torch.cuda.stream(torch.cuda.Stream()):
                graph.replay()
            y.neg()
        torch.cuda.synchronize()
        assert rules(watch) == ["unordered-replay"] and x.neg()[0].item() == -1 and len(calls) == 2
        later = cgi.watch()
    with later:
        assert x.neg()[0].item() == -1 and len(calls) == 2


@pytest.mark.parametrize("on_host", [False, True])
def test_an_operator_that_blocks_lets_other_threads_run(torch, hooks, on_host):
    """Each of these runs compiled code for as long as it takes another thread to count once."""
    large, ticks, stop = torch.ones(1 << 24), [], threading.Event()

    def count():
        while not stop.wait(0.0002):
            ticks.append(None)

    def listener(operator, given, call, on_gpu):
        before, result = len(ticks), call()
        overlapped.update([operator.name] * (len(ticks) > before + 2))
        return result

    overlapped, thread = set(), threading.Thread(target=count)
    with hooks.listening(listener, on_host):
        thread.start()
        for _ in range(50):
            if not {"aten.nonzero", "aten.equal"} <= overlapped:
                large.nonzero(), large.equal(large.clone())
        stop.set(), thread.join()
    assert {"aten.nonzero", "aten.equal"} <= overlapped


def test_a_composite_kernel_is_reached_through_the_dispatcher(torch, hooks):
    """As copy_ is on a GPU, where the emulator has no kernel of its own in between."""
    target, source = torch.zeros(4), torch.ones(4, device="cuda")
    hooks._call_composite(hooks.Operator("aten::copy_", False).handle, None, target, source)
    assert target.tolist() == [1] * 4


@pytest.mark.gpu
@pytest.mark.parametrize("waiting", ["x.item()", "x.cpu()", "x.nonzero()", "x.copy_(torch.ones(1))"])
def test_a_wait_for_the_gpu_lets_other_threads_run(torch, waiting):
    x, ticks, stop = torch.ones(1, device="cuda"), [], threading.Event()
    thread = threading.Thread(target=lambda: [ticks.append(time.sleep(0.001)) for _ in iter(stop.is_set, True)])
    with cgi.watch():
        thread.start()
        torch.cuda._sleep(1_000_000_000)
        before, _ = len(ticks), eval(waiting, {"x": x, "torch": torch})
        during = len(ticks) - before
        stop.set(), thread.join()
    assert during > 20


@pytest.mark.parametrize("name", ["resize_image", "empty_frame", "this_is_it", "looks_like", "new_frame", "fill_"])
def test_an_operators_name_hides_no_race_even_if_it_is_defined_under_the_watch(torch, library, name):
    x, side = torch.ones(4, device="cuda"), torch.cuda.Stream()
    with cgi.watch() as watch:
        library.define(f"{name}(Tensor self) -> ()")
        # Like an extension's kernel, it goes through none of torch's operators.
        library.impl(name, lambda tensor: None, "CUDA")
        graph, y = captured(torch, lambda: x * 2)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            graph.replay()
        torch.zeros_like(y), y.new_empty(3), y.record_stream(side)
        assert not watch.findings
        getattr(torch.ops.images, name)(y)
    torch.cuda.synchronize()
    assert rules(watch) == ["unordered-replay"] and name in watch.findings[0].message


@pytest.mark.parametrize(
    ("work", "races"),
    [("x.sum()", False), ("whole[:4].zero_()", False), ("x.zero_()", True), ("y.sum()", True)]
    + [("whole.zero_()", True), ("whole[::4].zero_()", True), ("torch._foreach_zero_([whole])", True)],
)
def test_only_an_access_that_can_go_wrong_is_looked_at(torch, no_other_graphs, work, races):
    whole = torch.ones(8, device="cuda")
    x = whole[4:]
    with cgi.watch() as watch:
        graph, y = captured(torch, lambda x=x: x * 2)
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.replay()
        with mock.patch.object(WATCHER.work, "touching", wraps=WATCHER.work.touching) as touching:
            eval(work, {"torch": torch, "x": x, "y": y, "whole": whole})
    torch.cuda.synchronize()
    assert rules(watch) == ["unordered-replay"] * races and touching.called == races


def test_an_operators_name_gives_no_cause_and_no_write(torch, library):
    x = torch.ones(4, device="cuda")
    library.define("unique_colours(Tensor a) -> Tensor")
    library.impl("unique_colours", lambda a: a * a.sum().item(), "CUDA")
    library.define("normalise(Tensor running_mean, float momentum) -> Tensor")
    library.impl("normalise", lambda mean, momentum: mean * momentum, "CUDA")
    (blocker,) = cgi.blockers(lambda: torch.ops.images.unique_colours(x))
    assert "waits for the GPU inside" in blocker.message
    with cgi.capture(lambda: torch.ops.images.normalise(x, 0.5)) as graph:
        (node,) = graph.snapshot.nodes
        assert [use.access for use in node["uses"] if use.address == x.data_ptr()] == ["read"]


def test_only_torchs_own_operators_show_their_strings(torch, library, tmp_path):
    x, secrets = torch.ones(4, device="cuda"), ["k7Qm2"]
    library.define("sign(Tensor a, str key, str[] keys) -> Tensor")
    library.impl("sign", lambda a, key, keys: a + 1, "CUDA")

    def step():
        return torch.nn.functional.gelu(torch.ops.images.sign(x, secrets[0], secrets), approximate="tanh")

    with cgi.capture(step) as first, cgi.capture(step) as same:
        secrets[0] = "Zr94p"
        with cgi.capture(step) as second:
            unchanged, changed = str(cgi.diff(first, same)), str(cgi.diff(first, second))
            second.snapshot.save(tmp_path / "graph.json")
            said = changed + str(first.validate(deep=True)) + (tmp_path / "graph.json").read_text()
    assert "operand `key`" in changed and "operand `keys`" in changed and "operand" not in unchanged
    assert "tanh" in said and "k7Qm2" not in said and "Zr94p" not in said


def test_collectives_write_what_their_schemas_only_read(torch):
    """A real group of one rank changes nothing, so the schemas are asked."""
    from cudagraph_inspector.integrations.pytorch.dispatch import Schema

    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("c10d::")]
    schemas = {name[6:]: Schema(torch._C._get_schema(name, "")) for name in names}
    for name, schema in schemas.items():
        outputs = {each for each in schema.names if each.startswith("output") and each in schema.operands}
        is_in_place = name.endswith("_") and "tensors" in schema.names and "barrier" not in name
        assert schema.written({}) == (outputs or ({"tensors"} if is_in_place else set())), name
    assert schemas["allreduce_"].updated == {"tensors"} and not schemas["_allgather_base_"].updated


def test_a_collective_runs_under_a_watch_and_its_write_races(torch, tmp_path):
    script = f"""
        import torch, torch.distributed as dist
        dist.init_process_group("gloo", "file://{tmp_path}/group", rank=0, world_size=1)
        x, pinned, graph = torch.zeros(4).cuda(), torch.ones(4).pin_memory(), torch.cuda.CUDAGraph()
        with cgi.watch() as watch:
            with torch.cuda.graph(graph):
                x.copy_(pinned, non_blocking=True)
            graph.replay()
            dist.all_gather([torch.empty(4)], pinned)
            print(len(watch.findings))
            dist.all_reduce(pinned)
        print(*(each.rule for each in watch.findings), x.sum().item())
        dist.destroy_process_group()
    """
    assert run_python(script).splitlines()[-2:] == ["0", "unordered-replay 4.0"]


def test_the_allocator_is_not_asked_for_statistics_under_cuda_malloc_async(torch):
    from cudagraph_inspector.integrations.pytorch import private

    x = torch.ones(4, device="cuda")
    for backend, is_asked in (("native", True), ("cudaMallocAsync", False)):
        with (
            mock.patch("torch.cuda.get_allocator_backend", return_value=backend),
            mock.patch.object(private, "memory_statistics", wraps=private.memory_statistics) as statistics,
            cgi.capture(lambda: x * 2) as graph,
        ):
            assert statistics.called == is_asked and graph.snapshot.nodes[0]["operator"] == "aten.mul"


@pytest.mark.gpu
def test_a_capture_under_cuda_malloc_async_holds():
    script = """
        import os
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "backend:cudaMallocAsync"
        import torch
        x, graph = torch.ones(4).cuda(), torch.cuda.CUDAGraph()
        with cgi.watch() as watch:
            with torch.cuda.graph(graph):
                y = x * 2 + 1
            graph.replay()
        print(torch.cuda.get_allocator_backend(), y.sum().item(), len(watch.graphs), len(watch.findings))
    """
    assert run_python(script).split() == ["cudaMallocAsync", "12.0", "1", "0"]


@pytest.mark.parametrize(("version", "teardown"), [("12.4", "0"), ("12.6", None), ("13.0", None)])
def test_cupti_is_not_torn_down_beside_graphs_on_old_cuda(torch, version, teardown):
    with mock.patch.dict(os.environ), mock.patch("torch.version.cuda", version):
        os.environ.pop("TEARDOWN_CUPTI", None)
        refusing = mock.patch("torch.profiler.profile", side_effect=RuntimeError("begun"))
        with refusing, pytest.raises(RuntimeError, match="begun"), cupti.recording([]):
            pass
        assert os.environ.get("TEARDOWN_CUPTI") == teardown


@pytest.mark.parametrize("is_tensor", [True, False])
def test_scratch_inside_a_struct_is_kept_at_its_size_as_a_doubtful_use(torch, library, is_tensor):
    """The operator borrows as cuDNN does, from the allocator itself, or else it makes a tensor for itself."""
    x, nbytes = torch.ones(8, device="cuda"), 40_960

    def convolve(a):
        result = torch.empty_like(a)
        scratch = torch.empty(nbytes // 4, device="cuda") if is_tensor else torch.UntypedStorage(nbytes, device="cuda")
        driver.launch_struct(scratch.data_ptr() + 1024, scratch.data_ptr())
        return result

    library.define("convolve(Tensor a) -> Tensor")
    library.impl("convolve", convolve, "CUDA")
    with cgi.capture(lambda: torch.ops.images.convolve(x)) as graph:
        (node,) = graph.snapshot.nodes
        uses = [(graph.snapshot.buffers[use.buffer].nbytes, use.certain) for use in node["uses"]]
        assert uses == [(nbytes, False), (nbytes, False), (32, True), (32, True)]
        assert len(graph.snapshot.buffers) == 3


def test_a_convolutions_scratch_counts_whole_against_another_graphs_output(torch):
    image, kernel = torch.randn(1, 4, 32, 32, device="cuda"), torch.randn(4, 4, 3, 3, device="cuda")
    v = torch.ones(2048, device="cuda")
    with torch.backends.cudnn.flags(enabled=False):
        with torch.cuda.stream(side := torch.cuda.Stream()):
            torch.conv2d(image, kernel)
        torch.cuda.synchronize()
        with cgi.watch() as watch:
            first, features = captured(torch, lambda: torch.conv2d(image, kernel), stream=side)
            second, (low, high) = captured(torch, lambda: (v * 2, v * 3), pool=first.pool(), stream=side)
            first.replay(), second.replay(), high.sum()
            assert not watch.findings
            first.replay(), high.sum()
    assert rules(watch) == ["pool-overwrite"]


def test_a_failure_to_note_an_operator_stays_out_of_the_program_and_is_told(torch):
    x = torch.ones(4, device="cuda")
    broken = mock.patch("cudagraph_inspector.integrations.pytorch.operators.operand_texts", side_effect=KeyError("odd"))
    with broken, cgi.capture(lambda: x * 2, replay=1) as graph:
        (finding,) = graph.validate()
        assert graph.output.sum().item() == 8 and finding.rule == "watch-failed" and "KeyError" in finding.message


def test_a_tensor_is_made_under_a_fake_mode_during_a_watch_and_after_it(torch):
    """Inductor does so in a process's first compilation."""
    from torch._subclasses import FakeTensorMode

    with cgi.watch() as watch, FakeTensorMode():
        assert torch.tensor(2.0, device="cuda").is_cuda
    with FakeTensorMode():
        assert torch.tensor(2.0, device="cuda").is_cuda and not watch.findings


def test_an_interrupt_anywhere_in_the_guards_leaves_torchs_modes_enabled(torch):
    x = torch.ones(4, device="cuda")
    with cgi.watch():
        graph, _ = captured(torch, lambda: x * 2)
        guards = WATCHER.hub.graph_of(graph).dependencies.guarded.guards
        guards.changed()
        for moment in itertools.count():
            events = itertools.count()

            def interrupt(frame, event, argument, events=events, moment=moment):
                # Python handles signals as a function starts, and after a call into C.
                if event in ("call", "c_return") and next(events) == moment:
                    raise KeyboardInterrupt

            try:
                sys.setprofile(interrupt)
                guards.changed()
                sys.setprofile(None)
                break
            except KeyboardInterrupt:
                with torch.device("meta"):
                    assert torch.empty(1).is_meta, moment
    assert moment > 10
