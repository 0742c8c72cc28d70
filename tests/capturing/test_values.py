"""torch, Triton and CuPy give the right numbers, eagerly and as graphs. The reference is the same code on the CPU."""

import copy
import re
import threading
from pathlib import Path

import numpy as np
import pytest

import cudagraph_inspector as cgi
from support.notebook import problems, run_python

pytestmark = pytest.mark.libraries

README = (Path(__file__).parents[2] / "README.md").read_text()


def test_the_readmes_step_gives_the_cpus_losses(nb, torch):
    cell = re.search(r"```python\n(%%cudagraph.*?)```", README, re.DOTALL)[1]
    nb.run("""
        import copy
        torch.manual_seed(0)
        net = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 4))
        data = torch.randn(16, 64)
        model, x = copy.deepcopy(net), data
        opt = torch.optim.AdamW(model.parameters(), 0.01)
    """)
    expected = [(nb.run(cell.partition("\n")[2] + "pass"), nb["loss"].item())[1] for _ in range(8)]
    nb.run("model, x = net.cuda(), data.cuda()\nopt = torch.optim.AdamW(model.parameters(), 0.01, capturable=True)")
    nb.run(cell.replace("\n", " --quiet\n", 1))
    losses = [(nb["step"].replay(), nb["loss"].item())[1] for _ in range(6)]
    assert losses == pytest.approx(expected[2:], rel=1e-3) and losses[-1] < losses[0] / 2
    assert nb["step"].verify().ok and not any("runs nothing" in each for each in nb["step"].snapshot.notes)
    assert "gemm (cuBLAS)" in [node["name"] for node in nb["step"].snapshot.nodes]


def test_resnet_18_gives_the_cpus_scores(torch):
    torch.manual_seed(0)
    model = pytest.importorskip("torchvision").models.resnet18().eval().requires_grad_(False)
    images = torch.randn(2, 2, 3, 64, 64)
    expected, batch = model(images[1]), images[0].cuda()
    model.cuda()
    with cgi.capture(lambda: model(batch), warmup=1) as graph:
        batch.copy_(images[1])
        graph.replay()
        torch.testing.assert_close(graph.output.cpu(), expected, rtol=1e-2, atol=1e-2)


def test_a_graphed_decode_loop_gives_the_cpus_tokens(torch):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=256, num_hidden_layers=2, initializer_range=0.2, **sizes)
    model, prompt = transformers.LlamaForCausalLM(config).eval().requires_grad_(False), torch.randint(3, 256, (1, 6))
    expected = model.generate(prompt, max_new_tokens=10, min_new_tokens=10, do_sample=False)[0, 6:].tolist()
    model.cuda()
    cache = transformers.StaticCache(config=config, max_cache_len=32)
    token = model(prompt.cuda(), past_key_values=cache).logits[:, -1:].argmax(-1)
    tokens = [token.item()]
    with cgi.capture(lambda: token.copy_(model(token, past_key_values=cache).logits.argmax(-1))) as graph:
        assert graph.verify().ok and problems(graph) == []
        tokens += [(graph.replay(), token.item())[1] for _ in range(9)]
    assert tokens == expected and len(set(tokens)) > 5


# Each is a module or function, and the shape of its input.
LAYERS = {
    "conv": ("nn.Conv2d(4, 6, 3, padding=1)", (2, 4, 8, 8)),
    "depthwise conv": ("nn.Conv2d(4, 4, 3, groups=4)", (2, 4, 8, 8)),
    "transposed conv": ("nn.ConvTranspose1d(4, 2, 3, stride=2)", (2, 4, 8)),
    "batch norm": ("nn.Sequential(nn.BatchNorm2d(4), nn.MaxPool2d(2))", (2, 4, 8, 8)),
    "group and layer norm": ("nn.Sequential(nn.GroupNorm(2, 4), nn.SiLU(), nn.LayerNorm(8))", (2, 4, 8)),
    "rms norm": ("nn.RMSNorm(16)", (2, 4, 16)),
    "attention": ("lambda t: F.scaled_dot_product_attention(t, t * 2, t + 1, is_causal=True)", (2, 2, 8, 16)),
    "masked attention": ("lambda t: F.scaled_dot_product_attention(t, t, t, t[..., :8] > -1)", (2, 2, 8, 16)),
    "transformer": ("nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True)", (2, 8, 16)),
    "lstm": ("nn.LSTMCell(8, 8)", (3, 8)),
    "gru": ("nn.GRUCell(8, 8)", (3, 8)),
    "loss": ("lambda t: F.cross_entropy(t, t.detach().argmin(1), label_smoothing=0.1)", (6, 5)),
    "embedding": ("lambda t: F.embedding(t.detach().argmax(1), t) + F.logsigmoid(t)", (6, 5)),
    "numbers that torch wraps on the device": (
        "lambda t: t * torch.bucketize(0.5, t[0].sort()[0]) + torch.isin(1, t.long()[0])",
        (6, 5),
    ),
    "masks": ("lambda t: t.masked_fill(t < 0, -2.0).where(t < 1, 2 ** t)", (6, 5)),
    "sorting": ("lambda t: t.T.sort().values.cumsum(0).topk(2).values", (6, 5)),
    "indexing": ("lambda t: torch.cat([t[t.detach().argmax(0)], t.flip(0)[::2]]).tril()", (6, 5)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_forward_and_backward_give_the_cpus_values_eagerly_and_in_a_graph(torch, name):
    source, shape = LAYERS[name]
    torch.manual_seed(0)
    layer = eval(source, {"torch": torch, "nn": torch.nn, "F": torch.nn.functional})
    is_module, data = isinstance(layer, torch.nn.Module), torch.randn(shape)
    on_gpu = copy.deepcopy(layer).cuda() if is_module else layer

    def run(layer, given):
        given = given.detach().requires_grad_()
        out = torch.utils._pytree.tree_leaves(layer(given))[0]
        gradients = torch.autograd.grad(out.sin().sum(), [given, *(layer.parameters() if is_module else ())])
        return [out.detach(), *gradients, *(layer.buffers() if is_module else ())]

    static = torch.zeros(shape, device="cuda")
    close = {"rtol": 1e-2, "atol": 1e-2, "check_device": False}
    torch.testing.assert_close(run(on_gpu, data.cuda()), run(layer, data), **close)
    with cgi.capture(lambda: run(on_gpu, static)) as graph:
        static.copy_(data * 2)
        graph.replay()
        torch.testing.assert_close(graph.output, run(layer, data * 2), **close)
        assert graph.snapshot.notes == []


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("AdamW", {"foreach": True, "capturable": True}),
        ("AdamW", {"foreach": False, "capturable": True}),
        ("AdamW", {"fused": True, "capturable": True}),
        ("SGD", {"fused": True, "momentum": 0.9}),
    ],
)
def test_an_optimiser_follows_a_tensor_learning_rate(torch, kind, options):
    torch.manual_seed(0)
    reference, data = torch.nn.Linear(8, 4), torch.randn(5, 8)
    model, x, rate = copy.deepcopy(reference).cuda(), data.cuda(), torch.tensor(0.1, device="cuda")
    opt = getattr(torch.optim, kind)(model.parameters(), rate, **options)
    plain = getattr(torch.optim, kind)(reference.parameters(), 0.1, **({"momentum": 0.9} if kind == "SGD" else {}))

    def step(model=model, opt=opt, x=x):
        opt.zero_grad()
        model(x).square().mean().backward()
        opt.step()

    step(reference, plain, data)
    with cgi.capture(step, warmup=1) as graph:
        for value in (0.1, 0.02, 0.3):
            plain.param_groups[0]["lr"] = value
            step(reference, plain, data)
            rate.fill_(value)
            graph.replay()
    torch.testing.assert_close(model.weight.cpu(), reference.weight, rtol=1e-3, atol=1e-4)


def test_a_grad_scaler_under_autocast_skips_the_steps_that_overflow(torch):
    torch.manual_seed(0)
    model, x = torch.nn.Linear(8, 4).cuda(), torch.randn(5, 8).cuda()
    opt = torch.optim.AdamW(model.parameters(), 0.01, fused=True, capturable=True)
    scaler = torch.amp.GradScaler(init_scale=2.0**24)

    def step():
        opt.zero_grad()
        with torch.autocast("cuda", cache_enabled=False):
            loss = model(x).square().mean()
        scaler.scale(loss).backward()
        scaler.step(opt)
        scaler.update()
        return loss.detach()

    start = model.weight.detach().clone()
    with cgi.capture(step, warmup=1, replay=1) as graph:
        first = graph.output.item()
        assert scaler.get_scale() == 2**22 and torch.equal(model.weight, start)
        graph.replay(20)
        assert 2**12 < scaler.get_scale() < 2**20 and graph.output.item() < 0.8 * first and graph.verify().ok


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_attention_drops_the_same_weights_in_its_backward_pass(torch, dtype):
    """With the identity for values, the output is the weights, and the values' gradient their column sums."""
    query = torch.randn(1, 2, 16, 16, device="cuda", dtype=getattr(torch, dtype))
    value = torch.eye(16, device="cuda", dtype=query.dtype).repeat(1, 2, 1, 1).requires_grad_()

    def step():
        weights = torch.nn.functional.scaled_dot_product_attention(query / 4, query, value, dropout_p=0.5)
        return weights.detach(), torch.autograd.grad(weights.sum(), value)[0]

    with cgi.capture(step, replay=1) as graph:
        for weights, gradient in (step(), graph.output):
            assert 0.3 < (weights == 0).float().mean() < 0.7
            torch.testing.assert_close(gradient[..., 0], weights.sum(-2), rtol=0.03, atol=0.03)
        assert graph.verify().ok


@pytest.mark.parametrize(
    "draw",
    [
        "torch.randn_like(x)",
        "torch.dropout(x, 0.5, True)",
        "torch.bernoulli(x / 2)",
        "torch.randperm(64, device='cuda')",
    ],
)
def test_random_numbers_follow_the_generators_seed_and_offset(nb, torch, draw):
    cell, on_host = f"first, second = {draw}, {draw}", torch.get_rng_state()

    def drawn(run, seed):
        torch.cuda.manual_seed(seed)
        return [(run(), nb["first"].tolist(), nb["second"].tolist())[1:] for _ in range(2)]

    eager = drawn(lambda: nb.run(cell), 1)
    graph = nb.capture(cell)
    assert drawn(graph.replay, 1) == eager != drawn(graph.replay, 2)
    assert len({tuple(each) for pair in eager for each in pair}) == 4 and torch.equal(torch.get_rng_state(), on_host)


def test_shapes_that_depend_on_values_and_printing(torch):
    on_cpu = torch.tensor([3.0, -1.0, 3.0, 0.5])
    values = on_cpu.cuda() * 1
    assert repr(values) == repr(on_cpu).replace(")", ", device='cuda:0')")
    assert (values[values > 0].tolist(), values.unique().tolist()) == ([3, 3, 0.5], [-1, 0.5, 3])
    values[values < 1] = torch.tensor([7.0, 8.0], device="cuda")
    assert values.tolist() == [3, 7, 3, 8] and values.long().bincount().argmax().item() == 3


def test_a_kernel_keeps_its_own_scalars_through_updates_markers_and_stepping(nb, torch):
    nb.run("gain = 2")
    first = nb.capture("y = (x * gain).sum()")
    nb.run("first, g, kept, gain = g, None, y, 3")
    second = nb.capture("z = (x * gain).sum()")
    first.replay(locate=True)
    second.step(len(second.graph))
    assert (nb["kept"].item(), nb["z"].item()) == (512, 768)
    nb.run("gain = 5")
    assert second.update().ok and second.replay() and nb["z"].item() == 1280
    first.close()


def test_work_keeps_stream_order_and_runs_from_any_thread(torch):
    x, side, results = torch.zeros(256, 256, device="cuda"), torch.cuda.Stream(), []
    for _ in range(20):
        x.add_(1)
    side.wait_stream(torch.cuda.current_stream())

    def double():
        with torch.cuda.stream(side), torch.inference_mode():
            results.append((x * 2).mean().item())

    (thread := threading.Thread(target=double)).start()
    thread.join()
    assert results == [40]


def test_compiled_training_code_gives_the_eager_gradients(torch):
    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(nn.Embedding(9, 16), nn.LayerNorm(16), nn.Linear(16, 9), nn.GELU(), nn.LogSoftmax(-1)).cuda()
    ids = torch.randint(9, (12,)).cuda()
    expected = torch.autograd.grad(model(ids).square().mean(), list(model.parameters()))
    compiled = torch.compile(lambda ids: model(ids).square().mean())
    with cgi.capture(lambda: torch.autograd.grad(compiled(ids), list(model.parameters())), warmup=1, replay=1) as graph:
        torch.testing.assert_close(graph.output, expected, rtol=1e-3, atol=1e-4)
        assert any(node.get("library") == "Triton" for node in graph.snapshot.nodes) and graph.snapshot.notes == []


@pytest.mark.parametrize(
    "code",
    [
        "xp.where(a > 4, a[::-1] ** 2, -a).astype('f2')",
        "xp.sqrt(a.T + xp.arange(3)).sum(0)",
        "a.max(1) * a.mean() - a.argmax(1)",
        "xp.divmod(a.astype('i4'), 3)[1].clip(1, 2)",
    ],
)
def test_cupy_gives_numpys_values(cupy, code):
    data = np.arange(12, dtype="f4").reshape(3, 4)
    names = {"xp": cupy, "a": cupy.zeros((3, 4), "f4")}
    with cgi.capture(lambda: eval(code, names)) as graph:
        names["a"].set(data)
        graph.replay()
        np.testing.assert_allclose(graph.output.get(), eval(code, {"xp": np, "a": data}), rtol=1e-5)


@pytest.mark.emulator
def test_nothing_is_claimed_of_a_kernel_that_computes_nothing(nb, cupy):
    nb.run("halve = cp.ElementwiseKernel('T a', 'T b', 'b = a / __clusterSizeInBlocks()', 'halve'); v = u * 2")
    graph = nb.capture("good = u + 1\nbad = 1 / halve(v)")
    result = graph.verify()
    assert "`halve`" in graph.snapshot.notes[0] and "equals" not in repr(result) and "`halve`" in repr(result)
    assert (result.ok, result.uncomputed) == (False, ["halve"]) and "bad" in result.not_compared
    assert "good" in result.compared and result.differences == result.unstable == []
    search = cgi.frontends.api.graph.finish(graph.debugger.find_nan())
    assert search.node is None and "incomplete" in search.message and "`halve`" in search.message


@pytest.mark.emulator
def test_an_operator_that_the_cpu_lacks_is_named_eagerly_and_in_a_graph(nb, torch, caplog):
    cell = "mean, deviation = torch.batch_norm_stats(x.view(16, 16), 1e-5)"
    nb.run(cell + "; torch.cuda.synchronize()")
    assert "computes nothing for aten.batch_norm_stats" in caplog.text
    assert "batch_norm_collect_statistics" in nb.capture(cell).snapshot.notes[0]


@pytest.mark.emulator
def test_cpu_code_does_not_notice_the_emulator():
    pytest.importorskip("torch")
    code = """
        import torch
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Conv1d(2, 4, 3), torch.nn.Dropout(), torch.nn.Linear(6, 1))
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            (model(torch.randn(3, 2, 8)).prod() + 1).backward()
        print(model[0].weight.grad.tolist(), [event.name for event in profile.events() if "::" in event.name])
    """
    assert run_python(code) == run_python(code, device=False)


def test_expandable_segments_have_sizes_and_verify(monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    pytest.importorskip("torch")
    printed = run_python("""
        import torch
        big = torch.ones(3000, 3000, device="cuda")
        hidden = {"address": big.data_ptr()}
        def step():
            cuda.cuMemsetD32Async(hidden["address"], 0, 8, cgi.stream())
            return big[:64] @ big[:, :64]
        graph = cgi.capture(step, warmup=1, replay=1)
        assert any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
        largest = max(each.nbytes or 0 for each in graph.snapshot.buffers)
        print(graph.verify().ok, graph.output[1, 9].item(), largest < 2**27)
    """)
    assert printed.split() == ["True", "3000.0", "True"]


def test_a_green_context_gets_a_private_pool(nb, torch):
    nb.run("green = driver.green_stream()")
    graph = nb.capture("y = (x * 2 + 1).sum()", "--stream green --replay")
    assert nb["y"].item() == 768 and "holds 2 MiB" in graph.status and problems(graph) == []


def test_a_preview_of_torch_counts_as_its_release(torch, monkeypatch):
    from cudagraph_inspector.integrations import pytorch

    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.12.0a0+git1234"))
    assert pytorch.LIBRARY.set_up(0).begins_with_default_stream
