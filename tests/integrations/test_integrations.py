"""What the adapters do for torch and CuPy."""

import pytest

import cudagraph_inspector as cgi
from support import settings
from support.notebook import finding, problems

pytestmark = pytest.mark.libraries

TRAINING = """
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 4)).cuda()
opt = torch.optim.AdamW(model.parameters(), capturable=True)
x = torch.randn(16, 64, device="cuda")
"""
STEP = "opt.zero_grad()\nloss = model(x).square().mean()\nloss.backward()\nopt.step()"


def address_ranges(graph):
    return [range(each.address, each.address + (each.nbytes or 1)) for each in graph.snapshot.buffers]


@pytest.mark.parametrize("options", ["", "--no-ops", "--no-retain", "--mode global", "--stream mine"])
def test_running_a_training_cell_again_raises_no_alarm_over_stale_padding(nb, torch, options):
    nb.run(TRAINING + "mine = torch.cuda.Stream()")
    for _ in range(3):
        graph = nb.capture(STEP, f"--warmup 1 --replay {options}")
        assert (problems(graph) if options == "--no-ops" else graph.validate()) == []


def test_an_update_lists_what_changed_and_no_padding(nb, torch):
    nb.run(TRAINING)
    graph = nb.capture(STEP, "--warmup 1")
    assert graph.update().diff.lines() == []
    nb.run("opt.param_groups[0]['lr'] = 0.5")
    assert '["lr"]' in finding(graph, "frozen-value").message
    lines = graph.update().diff.lines()
    assert all(", line 5, operand " in line for line in lines) and any("0.001 → 0.5" in line for line in lines)


def test_an_update_lists_a_change_of_layout(nb, torch):
    nb.run("view = x[::2][:64]")
    graph = nb.capture("y = view * 2")
    nb.run("view = x[::4]")
    assert any("strides [2] → float32[64] with strides [4]" in line for line in graph.update().diff.lines())


def test_operators_give_nodes_their_names_modules_and_buffers(nb, torch):
    nb.run(TRAINING)
    snapshot = nb.capture("y = model[1](x).relu() * torch.tensor(0.5)\nz = torch.ones_like(x)").snapshot
    gelu, relu, mul, ones = snapshot.nodes
    assert (gelu["operator"], gelu["module"], relu["name"]) == ("aten.gelu", "model[1]", "relu")
    assert mul["operands"] == {"self": "float32[16, 64]", "other": "0.5"}
    uses = [{(snapshot.buffers[use.buffer].name, use.access) for use in node["uses"]} for node in (gelu, ones)]
    assert uses == [{("x", "read"), ("temporary of gelu in model[1]", "write")}, {("z", "write")}]


@pytest.mark.parametrize("ending", ["", "\nloss.item()"])
def test_a_first_step_that_is_never_replayed_leaves_no_garbage_state(nb, torch, ending):
    def losses():
        return [(nb.run(STEP + "\npass"), nb["loss"].item())[1] for _ in range(3)]

    nb.run(TRAINING)
    expected = losses()
    nb.run(TRAINING)
    if ending:
        nb.fail_capture(STEP + ending)
    else:
        assert "`opt`" in finding(nb.capture(STEP), "not-replayed").message
    assert not nb["opt"].state
    assert losses() == pytest.approx(expected, rel=1e-4)


def test_the_state_of_a_first_step_appears_with_its_replay(nb, torch):
    nb.run(TRAINING)
    nb.capture(STEP).replay()
    assert len(nb["opt"].state) == 4


def test_another_variable_that_holds_an_autograd_graph_is_named(nb, torch):
    nb.run(f"{TRAINING}{STEP}\nfirst_loss = loss")
    assert "`first_loss`" in str(nb.fail_capture(STEP))


@pytest.mark.parametrize("generator", ["torch.cuda.default_generators[0]", "torch.Generator('cuda')"])
def test_random_numbers_advance_with_markers_and_after_an_update(nb, torch, generator):
    nb.run(f"source = {generator}")
    graph, drawn, offsets = nb.capture("r = torch.rand(8, device='cuda', generator=source)"), set(), set()
    for action in (
        graph.replay,
        lambda: graph.replay(locate=True),
        lambda: (graph.update(), graph.replay()),
        graph.replay,
    ):
        action()
        drawn.add(float(nb["r"][0]))
        offsets.add(nb["source"].get_offset())
    assert len(offsets) == 4 and graph.validate() == []
    assert len(drawn) == 4


def test_no_later_array_gets_the_graphs_memory(nb, torch, cupy):
    nb.run("mine = torch.cuda.Stream()")
    graph = nb.capture("y = (x * 2 + 1).sum()\nv = (u * 2 + 1).sum()", "--stream mine")
    nb.run("""
        with torch.cuda.stream(mine), cp.cuda.ExternalStream(mine.cuda_stream):
            later = [each + 8 for each in (x, u) for _ in range(8)]
    """)
    graph.replay()
    addresses = [each.__cuda_array_interface__["data"][0] for each in nb["later"]]
    assert not any(address in used for address in addresses for used in address_ranges(graph)) and problems(graph) == []
    assert {float(each[0]) for each in nb["later"]} == {9} and float(nb["y"]) == float(nb["v"]) == 768


def test_closing_one_graph_leaves_anothers_workspace_on_the_same_stream(nb, torch):
    nb.run("mine, m = torch.cuda.Stream(), x.view(16, 16)")
    nb.run("first, second = (cgi.capture(lambda: m @ m, stream=mine, replay=1) for _ in range(2))")
    nb["first"].close()
    assert nb["second"].validate() == [] and nb["second"].replay().done == 1


def test_compiling_inside_the_capture_works_or_asks_for_a_warm_up(nb, torch):
    """Which of the two depends on torch's version and on what is in its cache."""
    nb.run("compiled = torch.compile(lambda a: a.sin() * 2)")
    error = nb.attempt("%%cudagraph g --quiet\ny = compiled(x)")
    assert "--warmup 1" in str(error) and error.line == 2 if error else len(nb["g"].graph) == 1
    assert len(nb.capture("y = compiled(x)", "--warmup 1").graph) == 1


def test_compiled_code_with_graphs_of_its_own_has_a_remedy(nb, torch):
    nb.run("compiled = torch.compile(lambda a: a.cos() * 2, mode='reduce-overhead')")
    assert "of its own" in str(nb.fail_capture("y = compiled(x)", "--warmup 3"))
    torch._dynamo.reset()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("y.sum().item()", "read a value"),
        ("print(y)", "read a value"),
        ("y[y > 0]", "mask"),
        ("torch.cuda.synchronize()", "waits for the GPU"),
        ("y.cpu()", "host memory"),
        ("torch.tensor([1.0], device='cuda')", "host memory"),
        ("with torch.cuda.stream(torch.cuda.default_stream()): y.add_(1)", "default stream"),
        ("other.wait_stream(torch.cuda.current_stream()); torch.cuda.set_stream(other); y.add_(1)", "never waits"),
        ("theirs.replay()", "another graph"),
    ],
)
def test_torch_is_as_before_after_a_failed_capture(nb, torch, line, words):
    nb.run("theirs = torch.cuda.CUDAGraph()\nwith torch.cuda.graph(theirs): x.add_(1)")
    nb.run("other = torch.cuda.Stream(); x.sum(); torch.manual_seed(1); torch.cuda.empty_cache()")
    stream, reserved, generator = torch.cuda.current_stream(), torch.cuda.memory_reserved(), torch.cuda.get_rng_state()
    error = nb.fail_capture(f"y = x * torch.rand(256, device='cuda')\n{line}")
    assert error.line == 3 and words in str(error)
    assert torch.cuda.current_stream() == stream and torch.equal(torch.cuda.get_rng_state(), generator)
    del error
    nb.result = None
    nb.run("del y\nimport gc, sys; sys.last_value = sys.last_exc = sys.last_traceback = None; gc.collect()")
    nb.run("torch.rand(4, device='cuda'); torch.cuda.empty_cache()")
    assert torch.cuda.memory_reserved() <= reserved + (2 << 20)
    nb.run("sevens = torch.full((256,), 7.0).cuda()")
    nb.capture("z = sevens.clone()", "--replay")
    assert float(nb["z"][0]) == 7


def test_cupys_refusals_have_remedies(nb, cupy):
    assert "cuBLAS" in str(nb.fail_capture("m = u.reshape(16, 16) @ u.reshape(16, 16)"))
    assert "host memory" in str(nb.fail_capture("u.get()"))


def test_operators_are_known_and_a_race_between_them_is_found(nb, torch):
    nb.run("other = torch.cuda.Stream()")
    graph = nb.capture("""
        main = torch.cuda.current_stream()
        other.wait_stream(main)
        with torch.cuda.stream(other): x.add_(1)
        y = x * 2
        main.wait_stream(other)
    """)
    assert [node["operator"] for _, node in graph.graph.nodes(data=True)] == ["aten.add_", "aten.mul"]
    assert finding(graph, "unordered-access").nodes == (0, 1)


def test_200_captures_leak_no_torch_memory(nb, torch):
    def reserved_after(runs):
        for _ in range(runs):
            nb.capture("y = x.view(16, 16) @ x.view(16, 16)", "--replay")
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved()

    settled = reserved_after(6)
    assert reserved_after(200) <= settled and isinstance(nb["g"], cgi.LiveGraph)


def test_a_torch_graph_is_replayed_through_torch_until_it_is_reset(nb, torch):
    nb.run("""
        theirs, bare = torch.cuda.CUDAGraph(keep_graph=True), torch.cuda.CUDAGraph()
        with torch.cuda.graph(theirs): drawn = x * torch.rand(256, device='cuda')
        with torch.cuda.graph(bare): z = x + 1
        graph = cgi.adopt(theirs)
    """)
    graph = nb["graph"]
    assert len({(graph.replay(), torch.cuda.default_generators[0].get_offset())[1] for _ in range(3)}) == 3
    assert problems(graph) == []
    with pytest.raises(cgi.InspectorError, match="keep_graph=True"):
        cgi.adopt(nb["bare"])
    nb["theirs"].reset()
    assert problems(graph) == ["graph-closed"]


def test_a_cupy_graph_is_adopted(nb, cupy):
    nb.run("""
        u += 0
        with cp.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            u += 1
            graph = stream.end_capture()
        graph = cgi.adopt(graph)
    """)
    nb["graph"].replay(2)
    assert [buffer.name for buffer in nb["graph"].snapshot.buffers] == ["u"]
    assert float(nb["u"][0]) == 3


def test_cuda_core_and_warp_graphs_are_adopted(nb):
    core, warp = pytest.importorskip("cuda.core"), pytest.importorskip("warp")
    core.Device().set_current()
    builder = core.Device().create_graph_builder().begin_building()
    nb["x"].fill(3.0, int(builder.stream.handle))
    values = warp.ones(8, dtype=float, device="cuda:0")
    builder.end_building()
    with warp.ScopedCapture("cuda:0") as capture:
        values.zero_()
    for theirs in (builder, capture.graph):
        with cgi.adopt(theirs) as graph:
            graph.replay()
    assert (nb.value("x"), values.numpy()[0]) == (3, 0)


def test_a_training_step_with_dropout_verifies_and_is_left_as_it_was(nb, torch):
    nb.run(TRAINING + "model.insert(2, torch.nn.Dropout(0.5))")
    graph = nb.capture(STEP, "--warmup 1")
    weight, generator = nb["model"][0].weight.cpu(), torch.cuda.get_rng_state()
    result = graph.verify()
    assert "loss" in result.compared and result.ok and problems(graph) == []
    assert torch.equal(nb["model"][0].weight.cpu(), weight) and torch.equal(torch.cuda.get_rng_state(), generator)


def test_a_nan_in_a_temporary_is_found_and_stepping_gives_the_replays_bits(nb, torch):
    graph = nb.capture("y = (x.bfloat16() - 2).log().nan_to_num(7.0)", "--replay")
    expected = nb["y"].float().cpu().numpy()
    nb["y"].zero_()
    assert graph.graph.nodes[graph.find_nan()]["operator"] == "aten.log"
    graph.step(len(graph.graph))
    assert (graph.read("y") == expected).all() and graph.profile().is_rough != settings.on_gpu
