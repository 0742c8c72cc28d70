"""A node, a variable or a module leads to the right value, or to an error that says why not."""

import numpy as np
import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.graphs.numbers import heat_map

MODEL = """
class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.act = torch.nn.LayerNorm(8), torch.nn.Linear(8, 8), torch.nn.ReLU()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, h):
        out = self.act(self.up(self.act(self.norm(h)))) + h
        self.calls += 1
        return out, self.calls * 2

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(Block() for _ in range(3))

    def forward(self, h):
        for layer in self.layers:
            h = layer(h)[0]
        return h

torch.manual_seed(0)
model, x = Net().cuda(), torch.randn(2, 3, 8, device="cuda")
"""


def eager_output(nb, module):
    """With its gradient, from a hook."""
    nb.run(f"""
        kept = []
        hook = {module}.register_forward_hook(lambda _, __, out: kept.append(out[0] if type(out) is tuple else out))
        loss = model(x).square().sum()
        pair = kept[0].detach().cpu().numpy(), torch.autograd.grad(loss, kept[0])[0].cpu().numpy()
        hook.remove()
        del kept, loss
    """)
    return nb["pair"]


@pytest.mark.libraries
@pytest.mark.parametrize("module", ["model.layers[1]", "model.layers[1].up", "model.layers[0].norm", "model"])
def test_a_module_stands_for_what_it_returns_and_has_a_gradient(nb, torch, module):
    nb.run(MODEL)
    output, gradient = eager_output(nb, module)
    graph = nb.capture("y = model(x)\ny.square().sum().backward()", "--warmup 1")
    for where, expected in ((module, output), (f"{module}.grad", gradient)):
        graph.run_to(where)
        assert graph.read(where).shape == (2, 3, 8) and np.allclose(graph.read(where), expected, atol=1e-6)
    if module == "model":
        assert np.allclose(graph.read("y.grad"), gradient)


@pytest.mark.libraries
def test_what_is_ambiguous_overwritten_or_unmade_is_refused(nb, torch):
    nb.run(MODEL)
    graph = nb.capture("with torch.no_grad():\n    y = model(x)\n    row = y[1]", "--warmup 1")
    with pytest.raises(cgi.InspectorError, match="has no value yet"):
        graph.read("model.layers[0].up")
    graph.replay()
    assert np.array_equal(graph.read("model"), graph.read("y")) and np.array_equal(
        graph.read("row"), graph.read("y")[1]
    )
    for where, complaint in {
        "model.layers[0].up": r"overwritten by node \d+ .* probe",
        "model.layers[0].act": r"could mean 2 values, made by nodes \d+ and \d+",
        "temporary of relu in model.layers[0].act": "could mean 2 values",
        "model.layers[0].upp": r"It has `model.layers\[0\].up`",
        "model.grad": "After a backward pass",
        999: "There is no node 999",
    }.items():
        with pytest.raises(cgi.InspectorError, match=complaint):
            graph.read(where)
    norm = next(number for number, node in enumerate(graph.snapshot.nodes) if "norm" in node["operator"])
    graph.run_to(norm)
    assert graph.read(norm).shape == (2, 3, 8)
    assert np.allclose(
        graph.read("temporary of native_layer_norm[1] in model.layers[0].norm")[..., 0], graph.read("x").mean(-1)
    )


def test_a_kernel_whose_output_is_not_known_lists_its_buffers(nb):
    graph = nb.capture("toy.scale(x, 3.0, out=y)\nx.zero()")
    assert graph.run_to("y").done == [0] and graph.read("y")[0] == 3
    with pytest.raises(cgi.OptionError, match="may write `y` and `x`"):
        graph.read(0)
    graph.step()
    assert not graph.read(1).any()


def test_a_heat_map_shows_the_slice_with_a_nan_and_keeps_it_in_a_block():
    values = np.zeros((3, 100, 100), np.float32)
    values[1, 99, 0], values[1, 0, 99], values[1, 0, 0] = np.nan, np.inf, 5
    drawn = heat_map(values.ravel(), values.shape)
    assert drawn["caption"].startswith("[1, :, :], in blocks")
    assert (drawn["cells"][-1][0], drawn["cells"][0][-1], drawn["cells"][0][:2]) == ("nan", "inf", [100, 0])
    assert heat_map(values.ravel()[:250], values.shape)["caption"].startswith("all of its first 200 values")


@pytest.mark.libraries
def test_a_module_has_torchs_spelling_too_and_one_with_no_node_cannot_be_switched_off(nb, torch):
    nb.run("model = torch.nn.Sequential(torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Dropout()), torch.nn.ReLU())")
    graph = nb.capture("y = model.eval()(x)")
    assert (graph.probe("model.0.0").name, graph.disable("model.1").nodes) == ("model[0][0]", (1,))
    with pytest.raises(cgi.OptionError, match="no node of its own"):
        graph.disable("model[0][1]")
