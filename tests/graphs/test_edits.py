"""Edits of an executable: each equals a fresh capture of the same change, and the other tools follow it."""

import random

import numpy as np
import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.analysis.users import affected_by_disabled
from cudagraph_inspector.integrations.scalar_operands import scalar_places
from support import settings
from support.notebook import problems
from support.recordings import walked


def replayed(graph, name="y"):
    graph.replay()
    return graph.read(name)


def test_edits_are_listed_followed_and_undone(nb, tmp_path):
    graph = nb.capture("y.zero()\ntoy.scale(x, 0.5, out=y)\ntoy.add(y, x, out=y)")
    before = graph.snapshot
    graph.edit(1, 2, 4)
    assert replayed(graph)[0] == replayed(graph)[0] == 5
    graph.disable(2)
    assert replayed(graph)[0] == 4 and graph.step(3) and nb.value("y") == 4 and not graph.verify().ok
    assert [edit.nodes for edit in graph.edits] == [(1,), (2,)] and "switched off" in graph.validate().skipped[-1]
    assert "has been edited: `factor` of node 1" in graph.validate(deep=True).faults[0].help
    graph.save(tmp_path / "edited.json")
    saved = cgi.load(tmp_path / "edited.json")
    assert [line.split(", ")[-1] for line in cgi.diff(before, saved).lines()] == [
        "argument `factor`: 0.5 → 4.0",
        "switched: on → off",
    ]
    assert saved.edits == list(map(repr, graph.edits))
    graph.enable(2)
    assert len(graph.edits) == 1 and replayed(graph)[0] == 5
    for expected in (4, 5, 1.5):
        graph.undo()
        assert replayed(graph)[0] == expected
    assert not graph.edits and cgi.diff(before, graph).is_empty and graph.verify().ok
    with pytest.raises(cgi.OptionError, match="no edit to undo"):
        graph.undo()


def test_a_copys_size_and_a_memsets_value(nb):
    graph = nb.capture("y.zero()\ny.copy_(x)")
    graph.edit(0, "value", int(np.float32(7).view("u4")))
    graph.edit(1, "nbytes", 8)
    assert replayed(graph)[:3].tolist() == [1, 1, 7]
    for argument, value, complaint in [
        ("nbytes", 1028, "to 1,024"),
        ("nbytes", "8", "takes a number"),
        ("nbytes", 10**400, "too large"),
        ("size", 8, "It has `nbytes`"),
    ]:
        with pytest.raises(cgi.OptionError, match=complaint):
            graph.edit(1, argument, value)


@pytest.mark.parametrize("allocates", ["", "t = check(cuda.cuMemAllocAsync(1024, cgi.stream()))"])
def test_an_update_drops_the_edits_and_says_so(nb, allocates):
    graph = nb.capture(f"toy.scale(x, 2.0, out=y)\ntoy.add(y, x, out=y)\n{allocates}")
    for _ in range(2):
        graph.edit(0, 2, 5.0)
        graph.disable(1)
        assert replayed(graph)[0] == replayed(graph)[0] == 5
        result = graph.update()
        assert result.ok and "dropped 2 edits" in result.message and not graph.edits
        assert replayed(graph)[0] == replayed(graph)[0] == 3


def test_a_rebind_mends_the_finding_and_goes_on_guarding_the_name(nb):
    graph = nb.capture("toy.scale(x, 2.0, out=y)\nz = x.clone()")
    nb.run("first, x = x, Array(256, 5.0)")
    assert problems(graph) == ["rebound-variable"]
    graph.rebind("x")
    assert (replayed(graph)[0], nb.value("z"), problems(graph)) == (10, 5, []) and graph.verify().ok
    nb.run("x = first")
    assert "rebound-variable" in problems(graph)
    graph.rebind("x")
    assert not graph.edits and replayed(graph)[0] == 2 and not problems(graph)
    with pytest.raises(cgi.OptionError, match=r"shape \(256,\), and the new array has \(128,\)"):
        graph.rebind("x", nb.run("Array(128, 1.0)"))


def test_a_rebind_revives_a_graph_whose_input_was_freed(nb):
    graph = nb.capture("toy.scale(x, 2.0, out=y)", "--no-retain")
    nb.run("x = Array(256, 5.0)")
    graph.rebind("x")
    assert replayed(graph)[0] == 10
    graph.undo()
    with pytest.raises(cgi.ReplayError, match="freed"):
        graph.replay()


def test_an_edit_to_a_variables_new_value_mends_frozen_value(nb):
    nb.run("gain = 2.0")
    graph = nb.capture("toy.scale(x, gain, out=y)\ntoy.scale(y, gain, out=y)")
    nb.run("gain = 3.0")
    graph.edit(0, 2, 3.0)
    assert problems(graph) == ["frozen-value"]
    graph.edit(1, 2, 3.0)
    assert problems(graph) == []
    with pytest.raises(cgi.OptionError, match="No edit mends `n`"):
        graph.fix("n")
    with pytest.raises(cgi.OptionError, match="points to an array"):
        graph.edit(0, "y", 0)


SCALARS = [
    ("x * {}", "other"),
    ("x.half() * {}", "other"),
    ("x.double() + {}", "other"),
    ("x.long() + int({} * 8)", "other"),
    ("x - {}", "other"),
    ("{} - x", "other"),
    ("x / ({} * 0 + 2 ** int({} * 8))", "other"),
    ("torch.add(x, x, alpha={})", "alpha"),
    ("torch.sub(x, 1, alpha={})", "alpha"),
    ("x[::2] * {}", "other"),
    ("x.clamp({}, 5)", "min"),
    ("x.clamp(-5, {})", "max"),
    ("x.clamp(max={})", "max"),
    ("x.clamp_min({})", "min"),
    ("torch.full_like(x, {}, dtype=torch.bfloat16)", "fill_value"),
    ("x.masked_fill(x > 0, {})", "value"),
    ("torch.nn.functional.leaky_relu(x, {})", "negative_slope"),
    ("torch._foreach_add([x], [x], alpha={})[0]", "alpha"),
    ("torch._foreach_mul([x], {})[0]", "scalar"),
]


@pytest.mark.libraries
@pytest.mark.parametrize(("code", "operand"), SCALARS)
def test_an_operand_gets_the_bytes_and_values_of_a_fresh_capture(nb, torch, code, operand):
    nb.run("x = torch.linspace(-2, 2, 256, device='cuda')")
    fresh, graph = (
        nb.run(f"cgi.capture(lambda: {code.replace('{}', value)}, replay=1)") for value in ("0.75", "0.375")
    )
    number = len(graph.graph) - 1
    old, wanted = graph.snapshot.nodes[number], fresh.snapshot.nodes[number]
    graph.edit(number, operand, eval(wanted["operands"][operand]))
    graph.replay()
    assert torch.equal(graph.output, fresh.output)
    # These are torch's own bytes, so a wrong place would show on a GPU's kernel as well.
    arguments = zip(*(node["args"] for node in (old, graph.snapshot.nodes[number], wanted)), strict=True)
    changed = [
        (new, real)
        for three in arguments
        for was, new, real in zip(*(a.data for a in three), strict=True)
        if was != new
    ]
    assert changed and all(new == real for new, real in changed)


@pytest.mark.libraries
def test_what_cannot_be_found_for_certain_is_refused(nb, torch):
    graph = nb.capture("y = x ** 2\nz = x.long() * 3\nw = torch.div(x, 4, rounding_mode='floor')")
    for node, operand, value, complaint in [
        (0, "exponent", 3, "for certain.*Exec update"),
        (2, "other", 0.5, "whole number"),
        (3, "other", 2, "for certain"),
    ]:
        with pytest.raises(cgi.OptionError, match=complaint):
            graph.edit(node, operand, value)
    assert not graph.edits


@pytest.mark.emulator
def test_operands_are_found_in_the_kernels_that_an_h200_ran():
    def places(recording, number, operator, dtype="float32", **operands):
        node = walked(recording).nodes[number]
        found = scalar_places(operator, operands, dtype, node["symbol"], [data for _, data in node["args"]])
        return {place.operand: (place.argument, place.offset) for place in found}

    assert places("llama_32_layers", 16, "aten.add", other=1e-6) == {"other": (1, 0), "alpha": (1, 4)}
    assert places("llama_32_layers", 16, "aten.add", other=1e-5) == {"alpha": (1, 4)}
    assert places("llama_32_layers", 2, "aten.add", "int64", other=0) == {"other": (1, 0), "alpha": (1, 8)}
    assert places("llama_32_layers", 8, "aten.mul", other=1.0) == {"other": (1, 4)}
    assert places("llama_32_layers", 14, "aten.pow", exponent=2) == {}
    assert places("torch_train_step", 10, "aten.fill_", value=1) == {"value": (1, 0)}
    assert places("torch_train_step", 25, "aten._foreach_mul_", scalar=0.999) == {"scalar": (3, 0)}


@pytest.mark.libraries
@pytest.mark.parametrize(
    "code",
    [
        "x @ w",
        "torch.addmm(x, w, w)",
        "x[2:].t() @ w[2:] + x[1]",
        "(x * x).sum(0) * w",
        "x.clone().add_(w)",
        "torch.cat([x, w])",
    ],
)
def test_a_rebind_reaches_cublas_views_and_copies(nb, torch, code):
    nb.run("x, w = torch.randn(8, 8, device='cuda'), torch.randn(8, 8, device='cuda')")
    graph = nb.capture(f"y = {code}", "--warmup 1")
    nb.run("x, w = w, x")
    graph.rebind("x")
    graph.rebind("w")
    assert np.allclose(replayed(graph), nb.run(f"({code}).cpu().numpy()")) and not problems(graph)
    assert np.array_equal(replayed(graph), graph.step(99) and graph.read("y"))


@pytest.mark.libraries
def test_a_rebind_needs_the_same_layout(nb, torch):
    nb.run("big = torch.ones(9, 8, device='cuda')\nx, part = big[:8].clone(), big[:2]")
    graph = nb.capture("y = x * 2\nz = part + big.sum()")
    for name, code, complaint in [
        ("x", "x.half()", "dtype"),
        ("x", "x.t()", "strides"),
        ("x", "big[1:]", "alignment"),
        ("x", "x.cpu()", "another device"),
        ("part", "part.clone()", "larger array"),
        ("y", "y", "No input"),
    ]:
        with pytest.raises(cgi.OptionError, match=complaint):
            graph.rebind(name, nb.run(code))


@pytest.mark.libraries
@pytest.mark.skipif(settings.on_gpu, reason="a GPU takes any edit")
def test_the_emulator_refuses_an_edit_that_it_cannot_follow(nb, torch):
    graph = nb.capture("y = x * 2\nz = x.view(16, 16).t().softmax(1)", "--no-ops")
    with pytest.raises(cgi.InspectorError, match="emulated device could not"):
        graph.edit(0, 0, 128)
    assert not graph.edits and (replayed(graph) == 2).all()
    graph.disable(1)
    with pytest.raises(cgi.ReplayError, match="NOT_SUPPORTED"):
        graph.replay()


@pytest.mark.libraries
@pytest.mark.parametrize("seed", range(4))
def test_any_series_of_edits_and_undos_equals_a_fresh_capture(torch, seed):
    from support.random_steps import KINDS, random_steps

    steps, history = random_steps(choose := random.Random(seed)), []
    with cgi.capture(lambda: steps.run(), warmup=1) as graph:
        for turn in range(16):
            action = choose.choice(["edit", "edit", "rebind", "switch", "undo" if history else "edit"])
            history += [] if action == "undo" else [(steps.numbers[:], steps.inputs[:], set(steps.skipped))]
            if action == "undo":
                graph.undo()
                steps.numbers, steps.inputs, steps.skipped = history.pop()
            elif action == "edit":
                node = choose.choice([at for at, kind in enumerate(steps.kinds) if KINDS[kind][0]])
                try:
                    graph.edit(node, KINDS[steps.kinds[node]][0], value := choose.randrange(1, 64) / 32)
                    steps.numbers[node] = value
                except cgi.OptionError:
                    assert "vectorized" not in graph.snapshot.nodes[node]["symbol"] and history.pop()
            elif action == "rebind":
                steps.inputs[which := choose.randrange(2)] = steps.new_input()
                graph.rebind(f"steps.inputs[{which}]")
            else:
                node = choose.choice([at for at, kind in enumerate(steps.kinds) if kind == "scale_in_place"])
                (graph.enable if node in steps.skipped else graph.disable)(node)
                steps.skipped ^= {node}
            graph.replay(locate=turn % 3 == 0)
            if turn % 5 == 0:
                with cgi.capture(lambda: steps.run(), replay=1) as fresh:
                    assert torch.equal(graph.output, fresh.output)
            assert torch.equal(graph.output, steps.run())


@pytest.mark.libraries
def test_a_fix_gives_a_line_that_can_be_captured(nb, torch):
    nb.run("""
        gain, weight = 0.5, torch.nn.Parameter(torch.ones_like(x))
        weight.grad, sgd = torch.ones_like(x), torch.optim.SGD([weight], lr=0.25)
    """)
    graph, rate = nb.capture("y = x * gain\nsgd.step()"), 'sgd.param_groups[0]["lr"]'
    nb.run(f"gain, {rate} = 2.0, 4.0")
    (_, making, _, refill, _), advice = str(graph.fix("gain")).split("`")[2:], str(graph.fix(rate))
    assert (replayed(graph)[0], nb["weight"][0], problems(graph)) == (2, -3, []) and "fused=True" in advice
    nb.run(f"{making}\nsgd = torch.optim.SGD([weight], lr=torch.tensor(0.25, device='cuda'), fused=True)")
    graph = nb.capture("y = x * gain\nsgd.step()")
    nb.run(f"new = 8\n{refill}\n{rate}.fill_(new)")
    assert (replayed(graph)[0], nb["weight"][0], problems(graph)) == (8, -11, [])


@pytest.mark.libraries
@pytest.mark.parametrize(
    ("cell", "is_mended"),
    [
        ("y = x * gain + shift - 3", True),
        ("y = scaled(x, gain)", True),
        ("y = x * gain\nz = y + half()", False),
        ("y = scaled_and_shifted(x, gain)", False),
        ("y = x * gain if gain < 1 else x", False),
    ],
)
def test_a_fix_is_refused_if_the_number_also_feeds_something_else(nb, torch, cell, is_mended):
    nb.run("""
        gain, shift = 0.25, 7.0
        def half():
            return gain / 2
        def scaled(t, factor):
            return t * factor
        def scaled_and_shifted(t, factor):
            offset = factor + 1
            return t * factor + offset
    """)
    graph = nb.capture(cell)
    nb.run("gain = 4.0")
    assert graph.can_fix(graph.validate().faults[0]) == is_mended
    graph.edit(0, "other", 4.0)
    assert (not problems(graph)) == is_mended == graph.verify().ok


@pytest.mark.libraries
def test_what_depends_on_a_disabled_node_is_followed_through_a_convolution(nb, torch):
    nb.run("conv, image = torch.nn.Conv2d(2, 2, 3).cuda().requires_grad_(False), torch.ones(1, 2, 8, 8).cuda()")
    graph = nb.capture("y = conv(image * 2).relu()\nz = conv(image).relu()", "--warmup 1")
    graph.disable(0)
    first_line = {number for number, line in graph.graph.nodes(data="line") if line == 2}
    affected = affected_by_disabled(graph.snapshot)
    assert max(first_line) in affected and affected <= first_line
