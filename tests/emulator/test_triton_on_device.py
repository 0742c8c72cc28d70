"""Triton's kernels and Inductor's give a GPU's values and errors. All but the marked tests run there too."""

import importlib
from concurrent.futures import ThreadPoolExecutor

import pytest

import cudagraph_inspector as cgi

pytestmark = pytest.mark.libraries


@pytest.fixture
def kernels(torch):
    pytest.importorskip("triton")
    return importlib.import_module("support.triton_kernels")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_arithmetic_rounds_as_torch_does(torch, kernels, dtype):
    torch.manual_seed(0)
    a, b = torch.randn(2, 16, 16).to(getattr(torch, dtype))
    out = torch.zeros(7, 16, 16, dtype=a.dtype, device="cuda")
    on_device = a.cuda(), b.cuda()
    with cgi.capture(lambda: kernels.arithmetic[1,](*on_device, out), replay=1) as graph:
        assert graph.snapshot.notes == []
    exact = [a + b, torch.where(a < b, -a, b.abs()) * 1.5, (a.float() / 3).to(a.dtype), (a * 8).int().to(a.dtype), -a]
    assert torch.equal(out[:5].cpu(), torch.stack(exact))
    close = torch.stack([a.float() @ b.float(), a.float().cumsum(1)])
    torch.testing.assert_close(out[5:].cpu().float(), close, rtol=0.03, atol=0.06)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_float8_rounds_to_nearest_and_saturates(torch, kernels, dtype):
    kind = getattr(torch, dtype)
    values = torch.tensor([0, 1.0625, 1.1875, -1.97, 0.3, 0.003, 1e9, -1e9])
    narrow, wide = torch.zeros(8, device="cuda").to(kind), torch.zeros(8, device="cuda")
    kernels.convert[1,](values.cuda(), narrow)
    kernels.convert[1,](narrow, wide)
    assert torch.equal(wide.cpu(), values.clamp(-torch.finfo(kind).max, torch.finfo(kind).max).to(kind).float())


def test_atomics_add_bfloat16_values(torch, kernels):
    totals = torch.ones(2, dtype=torch.bfloat16, device="cuda")
    kernels.add_by_parity[2,](torch.arange(8.0).bfloat16().cuda(), totals)
    assert totals.tolist() == [25, 33]


@pytest.mark.emulator
def test_with_noise_a_compiled_sum_with_atomics_differs_from_run_to_run(torch):
    values, index = torch.rand(256).cuda(), torch.arange(256).cuda() % 64
    add_up = torch.compile(lambda: values.new_zeros(64).index_add(0, index, values))
    try:
        cgi.emulator.install(noise=True)
        first, second = add_up().cpu(), add_up().cpu()
    finally:
        cgi.emulator.install(noise=False)
    assert not torch.equal(first, second) and torch.allclose(first, second, rtol=1e-6, atol=0)


def test_a_capture_that_inductors_generated_code_calls_is_the_users_own(torch, monkeypatch):
    utils = importlib.import_module("torch._inductor.utils")
    if not hasattr(utils, "set_customized_partition_wrappers"):
        pytest.skip("this torch has no partition wrappers")
    graph, outputs = torch.cuda.CUDAGraph(), []

    def wrap(partition, metadata):
        def run(arguments):
            if not outputs:
                partition(list(arguments))
                with torch.cuda.graph(graph):
                    outputs.append(partition(arguments))
            graph.replay()
            return outputs[0]

        return run

    monkeypatch.setattr(utils._unstable_customized_partition_wrapper, "wrapper", wrap)
    data = torch.ones(8, device="cuda")
    compiled = torch.compile(lambda t: t.cos() * 5, options={"graph_partition": True})
    with cgi.watch() as watch:
        for _ in range(3):
            torch.testing.assert_close(compiled(data), data.cos() * 5)
    summary = watch.summary()
    assert (summary.checked, summary.replays) == (1, 3) and not watch.findings.faults + watch.findings.omissions


def test_a_reduction_with_a_function_of_its_own_may_branch(torch, kernels):
    values, out = torch.randn(4, 8), torch.zeros(2, 4, device="cuda")
    kernels.largest_magnitudes[1,](values.cuda(), out)
    assert torch.equal(out.cpu(), values.gather(1, values.abs().argmax(1, keepdim=True)).T.expand(2, 4))


@pytest.mark.filterwarnings("ignore:Logical operators")
def test_not_and_and_or_work_on_each_element(torch, kernels):
    kernels.logic[1,](out := torch.zeros(8, dtype=torch.bool, device="cuda"))
    assert out.tolist() == [at in (0, 3, 5, 7) for at in range(8)]


@pytest.mark.parametrize("rows", [1001, 8192])
def test_a_compiled_kernel_of_many_blocks_gives_the_eager_values(torch, rows):
    def step(t):
        return (t - t.mean(1, keepdim=True)).relu(), t.argmax(1)

    data = torch.randn(rows, 40, device="cuda")
    torch.testing.assert_close(torch.compile(step, dynamic=False)(data), step(data), rtol=1e-4, atol=1e-4)


def test_a_kernel_that_is_compiled_in_a_worker_thread_computes(torch):
    data = torch.linspace(-1, 1, 37, device="cuda")
    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(torch.compile(lambda t: t.tanh() * 3), data).result()
    torch.testing.assert_close(found, data.tanh() * 3)


def test_a_compiled_output_that_was_overwritten_gives_torchs_own_error(torch):
    step, x = torch.compile(lambda t: t * 2 + 1, mode="reduce-overhead"), torch.ones(8, device="cuda")
    loss = torch.compile(lambda weight, t: (weight * t).sin().sum())(x.clone().requires_grad_(), step(x))
    step(x)
    with pytest.raises(RuntimeError, match="overwritten by a subsequent"):
        loss.backward()
    torch._dynamo.reset()


@pytest.mark.emulator
def test_tuning_compiles_and_launches_each_kernel_once(torch, kernels, monkeypatch):
    from cudagraph_inspector.emulator.libraries import triton_kernels

    launches, run = [], triton_kernels._Interpreted.run
    monkeypatch.setattr(triton_kernels._Interpreted, "run", lambda *given: launches.append(given[0]) or run(*given))
    a = torch.randn(64, 64, device="cuda", dtype=torch.bfloat16)

    def step(t):
        return (t @ t.T / 8).softmax(-1) * 2

    with torch._inductor.config.patch(coordinate_descent_tuning=True, force_disable_caches=True):
        found = torch.compile(step, mode="max-autotune-no-cudagraphs")(a)
    torch.testing.assert_close(found, step(a), rtol=0.05, atol=0.02)
    assert len(launches) == len({each.name for each in launches}) > 0
    launches.clear()
    kernels.tuned_double[1,](a, out := torch.zeros_like(a))
    assert torch.equal(out[0, :8], a[0, :8] * 2) and len(launches) == 3, "each configuration once, and then the first"


@pytest.mark.parametrize("is_cooperative", [True, False])
def test_programs_meet_at_a_barrier_across_the_grid(torch, kernels, is_cooperative):
    values, arrived = torch.zeros(6, dtype=torch.int32, device="cuda"), torch.zeros(1, dtype=torch.int32, device="cuda")
    kernels.add_neighbour[3,](values, arrived, launch_cooperative_grid=is_cooperative)
    assert values.tolist() == [1, 2, 3, 2, 3, 1]


@pytest.mark.parametrize("stop", [4, 1 << 40])
def test_a_loops_variable_is_a_tensor_as_wide_as_its_bounds(torch, kernels, stop):
    out = torch.zeros(3, dtype=torch.int64, device="cuda")
    kernels.count_down[1,](out, stop + 2, stop)
    assert out.tolist() == [2 * stop + 2, 2 * stop + 4, -1]


def test_a_kernel_that_waits_for_the_one_before_it_computes(torch, kernels):
    source, target = torch.tensor([3.0]).cuda(), torch.zeros(1).cuda()
    kernels.copy_through_helper[1,](source, target)
    assert target.item() == 3


def test_a_kernel_takes_tuples(torch, kernels):
    source, targets = torch.arange(4.0).cuda(), (torch.zeros(1).cuda(), torch.zeros(1).cuda())
    kernels.copy_several[1,]((source, source), targets, ((1,), (3,)), (2, 5))
    assert [target.item() for target in targets] == [2, 15]


@pytest.mark.emulator
@pytest.mark.parametrize("is_known", [True, False])
def test_a_function_of_libdevice_is_computed_or_named(torch, kernels, caplog, is_known):
    values, out = torch.arange(8.0).cuda(), torch.zeros(8).cuda()
    kernels.square[(1,)](values, out, is_known)
    assert torch.equal(out, values * values) == is_known
    assert ("it calls libdevice.mul_rz" in caplog.text) != is_known
