"""Unchanged torch, Triton and CuPy cells."""

import pytest

from support import recordings, settings
from support.workloads import check_and_keep

pytestmark = pytest.mark.libraries

TRITON = """
import triton, triton.language as tl
@triton.jit
def add_one(pointer, N: tl.constexpr):
    offsets = tl.arange(0, N)
    tl.store(pointer + offsets, tl.load(pointer + offsets) + 1)
"""


def each(graph, key):
    return [value for _, value in graph.graph.nodes(data=key)]


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("torch_mlp", "probs"),
        ("torch_streams", "out"),
        ("resnet50", "scores"),
        ("llama_32_layers", "logits"),
        ("torch_compile", "y"),
    ],
)
def test_a_recorded_cell_replays_to_its_eager_result(nb, torch, name, output):
    workload = recordings.recorded(name)
    for library in {"torchvision", "transformers"} & set(workload["setup"].replace(".", " ").split()):
        pytest.importorskip(library)
    nb.run(workload["setup"])
    nb.run(workload["cell"] + "\npass")
    expected = nb[output].clone()
    unwatched = each(nb.capture(workload["cell"], "--no-ops --warmup 1"), "symbol")
    graph = nb.capture(workload["cell"], "--replay 2")
    torch.testing.assert_close(nb[output], expected, equal_nan=True)
    assert each(graph, "symbol") == unwatched and all(each(graph, "line")) and any(each(graph, "operator"))
    assert graph.is_hardware == settings.on_gpu and output in [buffer.name for buffer in graph.snapshot.buffers]
    check_and_keep(graph, name)


def test_a_cupy_stencil_replays_to_its_eager_result(nb, cupy):
    workload = recordings.recorded("cupy_jacobi")
    nb.run(f"{workload['setup']}\n{workload['cell']}\nexpected = u\n{workload['setup']}")
    graph = nb.capture(workload["cell"], "--replay")
    assert cupy.array_equal(nb["u"], nb["expected"])
    assert set(each(graph, "line")) == {3, 4}
    check_and_keep(graph, "cupy_jacobi")


def test_torch_triton_and_cupy_in_one_cell(nb, torch, cupy):
    pytest.importorskip("triton")
    nb.run(TRITON)
    graph = nb.capture("x.mul_(2)\nadd_one[(1,)](x, 256)\nu += 1", "--replay 2")
    assert (float(nb["x"][0]), float(nb["u"][0])) == (7, 3)
    assert (each(graph, "name"), each(graph, "line")) == (["mul", "add_one", "add"], [2, 3, 4])
    check_and_keep(graph, "triton_kernel")


@pytest.mark.parametrize(("eager_steps", "options"), [(2, ""), (0, "--warmup 2")], ids=["run before", "never run"])
def test_a_training_step_with_dropout_trains_as_it_does_eagerly(nb, torch, eager_steps, options):
    workload = recordings.recorded("torch_train_step")

    def after_each(step, count):
        """The loss, and how far the generator has got."""
        return [(step(), nb["loss"].item(), torch.cuda.default_generators[0].get_offset())[1:] for _ in range(count)]

    nb.run(workload["setup"])
    losses, offsets = zip(*after_each(lambda: nb.run(workload["cell"] + "\npass"), 5)[2:], strict=True)
    nb.run(workload["setup"])
    after_each(lambda: nb.run(workload["cell"] + "\npass"), eager_steps)
    graph = nb.capture(workload["cell"], options)
    replayed_losses, replayed_offsets = zip(*after_each(graph.replay, 3), strict=True)
    assert replayed_offsets == offsets and len(set(offsets)) == 3
    assert replayed_losses == pytest.approx(losses, rel=1e-4)
    check_and_keep(graph, "torch_train_step")
