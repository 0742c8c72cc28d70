"""How torch's values are named, held and traced."""

import gc

import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.examples.toy import Array
from cudagraph_inspector.variables.owner_refs import OwnerRef
from cudagraph_inspector.variables.scan import scan_variables
from cudagraph_inspector.variables.scope import Variables
from support.notebook import problems

pytestmark = pytest.mark.libraries


@pytest.fixture
def training(torch):
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.GELU(), torch.nn.Linear(8, 2))
    return {"model": model, "opt": torch.optim.AdamW(model.parameters()), "x": torch.randn(3, 4)}


STEP = compile("\nloss = model(x).square().mean()\nloss.backward()\nopt.step()", "cell", "exec")


def test_modules_optimisers_and_gradients_get_their_names(torch, training):
    from cudagraph_inspector.integrations.pytorch.values import describe

    exec(STEP, training)
    found = scan_variables(Variables(training), ["model"])
    names = {path.name: array for path, array in found.arrays}
    assert {"x", "loss", "model[0].weight", "model[2].bias.grad", 'opt.state[param 0]["exp_avg"]'} <= set(names)
    assert names["model[0].weight"][1:4] == (128, "float32", (8, 4)) and found.autograd_holders == ["loss"]
    assert describe(torch.zeros(4, 6)[:, ::2]).nbytes == 4 * 23
    assert {path.name: value for path, value in found.plain.items()}['opt.param_groups[0]["lr"]'] == 1e-3


def test_an_old_loss_is_detached_and_keeps_its_value(torch, training):
    from cudagraph_inspector.integrations.pytorch.values import without_autograd

    loss = training["model"](training["x"]).sum()
    detached = without_autograd({"loss": loss, "step": 3})
    assert detached["loss"].grad_fn is None and detached["loss"].data_ptr() == loss.data_ptr() and detached["step"] == 3
    assert without_autograd(training) is training


def test_holds_follow_a_storage_through_its_views(torch):
    tensor = torch.zeros(8)
    strong, view = OwnerRef.on(tensor.untyped_storage(), True), tensor[2:]
    del tensor
    assert not strong.is_only_reference
    del view
    assert strong.is_only_reference and not strong.memory_is_gone

    tensor = torch.zeros(8)
    weak = OwnerRef.on(tensor.untyped_storage(), False)
    gc.collect()
    assert not weak.memory_is_gone
    del tensor
    assert weak.memory_is_gone

    workspace = torch.zeros(8)
    moved = OwnerRef.on(workspace.untyped_storage(), True)
    workspace.resize_(1 << 20)
    assert moved.memory_is_gone


def test_tracking_and_watching_leave_torch_compile_alone(torch):
    torch._dynamo.reset()
    compiled_graphs, x, data = [], Array(4), torch.ones(4)

    @torch.compile(backend=lambda graph, inputs: compiled_graphs.append(graph) or graph.forward)
    def layer(values):
        hidden = values.sin()
        torch._dynamo.graph_break()
        return hidden.cos()

    def step():
        layer(data)
        x.zero()

    with cgi.capture(step, warmup=1) as graph:
        layer(data)
        assert len(compiled_graphs) == 2 and len(graph.graph) == 1 and "frozen-value" not in problems(graph)
    seen_by_compiler = {ref().co_filename for ref in torch._dynamo.convert_frame.input_codes.seen if ref()}
    assert __file__ in seen_by_compiler and not [name for name in seen_by_compiler if "inspector/" in name]
