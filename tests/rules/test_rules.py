"""Each rule where it fires, and near misses where it must not."""

import gc
from pathlib import Path

import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector import rules
from cudagraph_inspector.rules.manual import rules_page
from support import recordings
from support.cells import ALLOCATE, FORK, FREE, JOIN
from support.notebook import finding, problems

COPY_OUT = "check(cuda.cuMemcpyDtoDAsync(y.address, t, 1024, cgi.stream()))"
RAW = "p = check(cuda.cuMemAlloc(1024))"
PINNED = "h = check(cuda.cuMemAllocHost(1024))"
UPLOAD = "check(cuda.cuMemcpyHtoDAsync(x.address, h, 1024, cgi.stream()))"
MODEL = "class Model: pass\nmodel = Model(); model.weight = Array(256, 1.0); model.rate = 0.5; model.epoch = 0"
HIDDEN = "def hide(p): return lambda p=p: p\nworkspace = hide(check(cuda.cuMemAlloc(1024)))"
POOL = "pool = driver.Pool()"
VIEW = """
class View:
    def __init__(self, address):
        self.__cuda_array_interface__ = {"shape": (8,), "typestr": "<f4", "data": (address, False), "version": 3}
"""

# Rule, the cell before, the captured cell with any options, the cell after, words in the message, and the line.
FAULTS = [
    ("empty-graph", "", "total = sum(range(9))", "", "Nothing was recorded", None),
    ("escaped-work", "", "x.zero()\ny.fill(3.0, side)", "", "`y` changed during the capture", 3),
    (
        "escaped-work",
        RAW + "; toy.launch('fill', p, 0.0, 256)",
        "x.zero()\ntoy.launch('fill', p, 3.0, 256, stream=side)",
        "",
        "`p`",
        3,
    ),
    ("not-replayed", "keep = x", "y.zero()\nx = toy.scale(x, 2.0)", "", "old `x`", 3),
    (
        "not-replayed",
        "",
        "for _ in range(3):\n    toy.scale(x, 2.0, out=y)\n    x, y = y, x",
        "",
        "`x` and `y` swapped",
        4,
    ),
    ("not-replayed", "n = 0", "x.fill(n)\nn += 1", "", "changes `n`", 3),
    ("not-replayed", MODEL, "x.fill(model.epoch)\nmodel.epoch += 1", "", "`model.epoch`", 3),
    ("not-replayed", "n = 0\ndef tick():\n    global n\n    n += 1", "x.fill(n)\ntick()", "", "changes `n`", 3),
    (
        "not-replayed",
        MODEL + "\ndef tick(m=model): m.epoch += 1",
        "model.weight.zero()\ntick()\ny.fill(model.epoch)",
        "",
        "changes `model.epoch`",
        3,
    ),
    ("not-replayed", MODEL, "model.weight.fill(model.epoch)\nmodel.epoch += 1", "", "`model.epoch`", 3),
    ("not-replayed", "log = []", "x.fill(len(log))\nlog.append('step')", "", "adds to `log`", 3),
    ("uninitialized-read", "", ALLOCATE + COPY_OUT + FREE, "", "no earlier node writes", 3),
    (
        "uninitialized-read",
        "%%cudagraph first --quiet\nz = toy.scale(x, 2.0)",
        "y.copy_(z)",
        "",
        "`z`, an output of `first`",
        2,
    ),
    (
        "foreign-buffer",
        "with driver.new_context(): " + RAW,
        "toy.launch('fill', p, 1.0, 256)",
        "",
        "`p` is in another context",
        2,
    ),
    ("freed-buffer", RAW, "toy.launch('fill', p, 1.0, 256)", "cuda.cuMemFree(p)", "`p` has been freed", 2),
    ("freed-buffer", "", "--no-retain\nx.zero()", "del x", "`x` has been freed", 2),
    ("freed-buffer", "", "--no-retain\nx.zero()", "del x\nother = Array(256)", "now belongs to `other`", 2),
    ("freed-buffer", "", "--no-retain\ndriver.launch_struct(x.address + 16)", "del x", "`x` has been freed", 2),
    ("freed-buffer", POOL + "; a = pool.empty()", "--no-retain\na.zero()", "del a", "`a` has been freed", 2),
    (
        "freed-buffer",
        HIDDEN,
        "toy.launch('fill', workspace(), 1.0, 256)",
        "cuda.cuMemFree(workspace())",
        "unnamed buffer",
        2,
    ),
    ("freed-buffer", "", "y.copy_(toy.scale(x, 2.0))", "", "gone before the capture ended", 2),
    ("rebound-variable", "", "y.copy_(x)", "x = Array(256, 2.0)", "`x` was replaced by another array in In [", 2),
    ("rebound-variable", MODEL, "y.copy_(model.weight)", "model.weight = Array(256, 7.0)", "`model.weight`", 2),
    ("rebound-variable", "def work(): y.copy_(x)", "work()", "x = Array(256, 2.0)", "`x`", 2),
    ("rebound-variable", RAW, "toy.launch('fill', p, 1.0, 256)", "old = p\n" + RAW, "`p`", 2),
    ("kept-alive", "", "y.copy_(x)", "del x", "`x`", 2),
    ("kept-alive", "cache = {'k': Array(256, 1.0)}", "y.copy_(cache['k'])", "cache.clear()", '`cache["k"]`', 2),
    ("kept-alive", "h = np.ones(256, 'f4')", "x.copy_(h)", "del h", "`h`", 2),
    (
        "overwrites-variable",
        POOL,
        "y.copy_(toy.scale(x, 2.0, out=pool.empty()))  # cudagraph: ignore[frozen-value]",
        "backup = pool.empty()",
        "overwrite `backup`",
        2,
    ),
    (
        "frozen-value",
        "lr = 0.1",
        "x.zero()\ntoy.scale(x, lr, out=y)",
        "lr = 0.01",
        "`lr` was 0.1 at capture and is 0.01 now. The old value is in node 1",
        3,
    ),
    (
        "frozen-value",
        "lr = 0.1",
        "x.fill(0.1)\ntoy.scale(x, -lr, out=y)",
        "lr = 0.2",
        "is in node 1 (scale, line 3).",
        3,
    ),
    ("frozen-value", "flag = True", "if flag: x.zero()", "flag = False", "`flag` was True", 2),
    ("frozen-value", MODEL, "toy.scale(x, model.rate, out=y)", "model.rate = 0.25", "`model.rate`", 2),
    ("frozen-value", "n = 256\ndef work(): toy.launch('fill', x, 1.0, n)", "work()", "n = 128", "`n` was 256", 2),
    (
        "aliased-output",
        "results = []",
        "z = toy.scale(x, 2.0)",
        "for _ in 'ab':\n    g.replay(); results.append(z)",
        "`results[0]`",
        2,
    ),
    ("host-buffer-gone", "h = np.ones(256, 'f4')", "--no-retain\nx.copy_(h)", "del h", "`h` has been freed", 2),
    ("host-buffer-gone", PINNED, UPLOAD, "cuda.cuMemFreeHost(h)", "`h` has been freed", 2),
    ("host-buffer-gone", "", "x.copy_(np.ones(256, 'f4'))", "", "no variable owns", 2),
    ("host-buffer-gone", "big = Array(16 << 20)", "big.copy_(np.zeros(16 << 20, 'f4'))", "", "has been freed", 2),
    (
        "code-unloaded",
        "m = check(cuda.cuModuleLoadData(toy.ptx()))",
        "toy.launch('fill', x, 1.0, 256, module=m)",
        "cuda.cuModuleUnload(m)",
        "node 0 (fill",
        2,
    ),
    (
        "code-unloaded",
        "m = driver.Module()",
        "--no-retain\ntoy.launch('fill', x, 1.0, 256, module=m.handle)",
        "del m; other = driver.Module()",
        "node 0",
        2,
    ),
    ("unordered-access", "", FORK + "x.zero(side)\ntoy.scale(x, 2.0, out=y)" + JOIN, "", "writes `x` and node 1", 3),
    (
        "use-after-free",
        "",
        ALLOCATE + FORK + "toy.launch('fill', t, 1.0, 256, stream=side)" + FREE + JOIN,
        "",
        "may free first",
        4,
    ),
    ("unfreed-allocation", "", ALLOCATE + "toy.launch('fill', t, 1.0, 256)", "", "1 KiB", 2),
]
CORRECT = {
    "a counter and a log that feed nothing": ("n, log = 0, []", "x.zero()\nn += 1\nlog.append(n)\nprint(n)", "n = 7"),
    "a name that moves to an equal array": ("old = x", "y.copy_(x)", "x = x.clone()"),
    "an input refilled in place": ("", "toy.add(x, y, out=y)", "x.fill(3.0)"),
    "a loop variable reused later": (
        "arrays = [x, y]",
        "for i, a in enumerate(arrays): a.fill(float(i))",
        "i, a = 9, Array(4)",
    ),
    "an alias rebound that the cell never read": ("alias = x", "x.zero()", "alias = Array(4)"),
    "a value that the cell never read": (
        MODEL + "\nother = 1",
        "toy.scale(x, model.rate, out=y)",
        "model.epoch = other = 5",
    ),
    "a value set to what it was": ("lr = 0.1", "toy.scale(x, lr, out=y)", "lr = 1 / 10"),
    "an even number of swaps": ("", "for _ in range(4):\n    toy.scale(x, 2.0, out=y)\n    x, y = y, x", ""),
    "an output that replaces last run's": ("z = Array(256)", "z = toy.scale(x, 2.0)", ""),
    "a list made in the cell": ("parts = []", "parts = []\nparts.append(toy.scale(x, 2.0))", ""),
    "a name deleted while another holds it": ("keep = x", "x.zero()", "del x"),
    "a plain view dropped": (
        VIEW + "view = View(x.address + 64)",
        "--no-retain\ndriver.launch_struct(view.__cuda_array_interface__['data'][0])",
        "del view",
    ),
    "a new view of a raw buffer": (RAW + VIEW, "toy.launch('fill', p, 1.0, 256)", "view = View(int(p))"),
    "stale padding": (
        "junk = Array(256); at = lambda a=junk.address: a",
        "--no-retain\ndriver.launch_struct(x.address, at())",
        "del junk",
    ),
    "a live workspace with no owner": (HIDDEN, "toy.launch('fill', workspace(), 1.0, 256)", "fresh = Array(256)"),
    "a pool's temporary that is kept": (
        POOL,
        "t = pool.empty()\ny.copy_(toy.scale(x, 2.0, out=t))",
        "backup = pool.empty()",
    ),
    "cloned results": (
        "results = []",
        "z = toy.scale(x, 2.0)",
        "for _ in 'ab':\n    g.replay(); results.append(z.clone())",
    ),
    "a joined side stream": ("", FORK + "x.fill(2.0, side)" + JOIN + "\ny.copy_(x)", ""),
    "two kernels that share a pointer": ("z = Array(256)", FORK + "toy.relu(x, y, side)\ntoy.relu(x, z)" + JOIN, ""),
    "two halves of one buffer": (
        "",
        FORK
        + "cuda.cuMemsetD8Async(x.address, 0, 512, side)\ncuda.cuMemsetD8Async(x.address + 512, 0, 512, cgi.stream())"
        + JOIN,
        "",
    ),
    "interleaved rows of one buffer": (
        "",
        FORK
        + "cuda.cuMemsetD2D8Async(x.address, 512, 0, 256, 2, side)\n"
        + "cuda.cuMemsetD2D8Async(x.address + 256, 512, 0, 256, 2, cgi.stream())"
        + JOIN,
        "",
    ),
    "allocations filled, used and freed": (
        "",
        (ALLOCATE + "toy.launch('fill', t, 1.0, 256)\n" + COPY_OUT + FREE + "\n") * 2,
        "",
    ),
    "the output of a replayed graph": ("%%cudagraph first --quiet --replay\nz = toy.scale(x, 2.0)", "y.copy_(z)", ""),
    "a copy from another context": (
        "with driver.new_context(): " + RAW,
        "check(cuda.cuMemcpyDtoDAsync(y.address, p, 1024, cgi.stream()))",
        "",
    ),
    "a copy from bytes or a ctypes value": (
        "raw, one = bytes(1024), ctypes.c_float(1)",
        "for h, n in ((raw, 1024), (ctypes.addressof(one), 4)): cuda.cuMemcpyHtoDAsync(x.address, h, n, cgi.stream())",
        "",
    ),
    "live pinned memory": (PINNED, UPLOAD, ""),
    "a module that the inspector holds": (
        "m = driver.Module()",
        "toy.launch('fill', x, 1.0, 256, module=m.handle)",
        "del m",
    ),
    "another module unloaded": ("m = driver.Module()", "x.fill(1.0)", "del m"),
}


def play(nb, before, cell, after):
    options, _, body = cell.partition("\n") if cell.startswith("--") else ("", "", cell)
    nb.run(before)
    graph = nb.capture(body, options)
    nb.run(after)
    return graph


@pytest.mark.parametrize(("rule", "before", "cell", "after", "words", "line"), FAULTS, ids=[case[0] for case in FAULTS])
def test_a_fault_is_named(nb, rule, before, cell, after, words, line):
    graph = play(nb, before, cell, after)
    found = finding(graph, rule)
    assert problems(graph) == [rule] and words in found.message and found.help and found.line == line
    blocks = next(module.RULE.blocks for module in rules.all_rules() if module.RULE.name == rule)
    if blocks and found.severity == "error":
        with pytest.raises(cgi.ReplayError, match=rule) as refusal:
            graph.replay()
        assert refusal.value.findings == [found] and refusal.value.node == found.nodes[0] and not graph.replays


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_program_is_clean(nb, name):
    graph = play(nb, *CORRECT[name])
    assert problems(graph) == []
    graph.replay(2)
    assert problems(graph) == []


def test_outputs_have_no_value_until_the_first_replay(nb):
    graph = nb.capture("source = np.ones(256, 'f4')\nx.copy_(source)\nz = toy.scale(x, 2.0)")
    assert finding(graph, "no-value-yet").message == "`z` has no value until Replay."
    graph.replay()
    assert [each.rule for each in graph.validate()] == ["pageable-copy"]


def test_pageable_memory_is_info_and_pinned_is_not(nb):
    graph = play(nb, f"page = np.ones(256, 'f4')\n{PINNED}", f"x.copy_(page)\n{UPLOAD}", "")
    assert [(each.rule, each.severity, each.nodes) for each in graph.validate()] == [("pageable-copy", "info", (0,))]


def test_what_is_kept_alive_still_gives_the_right_result(nb):
    graph = play(
        nb, "h = np.full(256, 3, 'f4')", "x.copy_(h)\ntoy.add(x, x, out=y)", "del x, h\nother = Array(256, 9.0)"
    )
    graph.replay()
    assert (nb.value("y"), nb.value("other")) == (6, 9)


def test_unmapped_host_memory_stays_gone_when_its_address_is_mapped_again(nb):
    graph = play(nb, "big = Array(16 << 20)", "big.copy_(np.zeros(16 << 20, 'f4'))", "other = np.zeros(16 << 20, 'f4')")
    assert finding(graph, "host-buffer-gone").severity == "error"


def test_the_owner_is_held_when_the_cell_uses_only_a_plain_view_of_it(nb):
    before = f"{VIEW}owner = Array(8, 1.0); view = View(owner.address)"
    graph = play(nb, before, "driver.launch_struct(view.__cuda_array_interface__['data'][0])", "del owner, view")
    assert problems(graph) == ["kept-alive"]


def test_a_capture_holds_nothing_while_it_waits_for_a_collection(nb):
    gc.disable()
    try:
        assert problems(play(nb, "", "--no-retain\nx.zero()", "del x")) == ["freed-buffer"]
    finally:
        gc.enable()


def test_two_graphs_do_not_take_each_other_for_the_user(nb):
    nb.run("%%cudagraph first --quiet\nx.zero()")
    graph = play(nb, "", "x.zero()", "del x")
    assert problems(graph) == problems(nb["first"]) == ["kept-alive"]


def test_an_array_too_big_to_compare_is_listed_as_unchecked(nb):
    graph = play(nb, "big = Array(32 << 20)", "big.zero()", "")
    assert any("escaped-work" in note and "`big`" in note for note in graph.validate().skipped)


@pytest.mark.emulator
@pytest.mark.parametrize("name", recordings.CELLS)
def test_recorded_torch_and_cupy_graphs_are_clean(name):
    snapshot = recordings.named_snapshot(name)
    assert snapshot.validate() == [] and any(buffer.is_named for buffer in snapshot.buffers)


def test_the_rules_page_is_the_docstrings():
    assert (Path(__file__).parents[2] / "docs/rules.md").read_text() == rules_page(), (
        "run python -m cudagraph_inspector.rules.manual"
    )


@pytest.mark.parametrize(
    ("rule", "options", "after"),
    [
        ("rebound-variable", "", "layers[:] = [Array(8) for _ in layers]"),
        ("kept-alive", "", "del layers"),
        ("freed-buffer", "--no-retain", "del layers"),
    ],
)
def test_one_mistake_about_a_whole_model_is_one_finding(nb, rule, options, after):
    nb.run("layers = [Array(8) for _ in range(5)]")
    graph = nb.capture("for index in range(5): layers[index].zero()", options)
    nb.run(after)
    found = finding(graph, rule)
    assert "4 more parts of `layers`" in found.message and found.nodes == (0, 1, 2, 3, 4)
