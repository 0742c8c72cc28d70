"""Names for memory."""

import pytest

from support import recordings
from support.notebook import problems


def names_used(snapshot, node):
    return [snapshot.buffers[use.buffer].name for use in snapshot.nodes[node]["uses"]]


def test_containers_attributes_slots_and_closures_are_followed(nb):
    nb.run("""
        import collections, types
        class Slotted:
            __slots__ = ("weight",)
        layer = Slotted(); layer.weight = Array(8)
        model = types.SimpleNamespace(layers=[None, layer])
        cache = {"k": Array(8), 3: (Array(8),)}
        pair = collections.namedtuple("Pair", "left right")(Array(8), None)
        def closed_over(inner): return lambda: inner.zero()
        step = closed_over(Array(8))
        del layer
    """)
    graph = nb.capture("model.layers[1].weight.zero(); cache['k'].zero(); cache[3][0].zero(); pair.left.zero(); step()")
    buffers = graph.snapshot.buffers
    assert [each.name for each in buffers] == [
        "model.layers[1].weight",
        'cache["k"]',
        "cache[3][0]",
        "pair.left",
        "step.<inner>",
    ]
    assert {(each.dtype, each.shape, each.nbytes) for each in buffers} == {("float32", (8,), 32)}


def test_the_name_that_the_cell_uses_wins_and_a_pointer_may_be_inside_a_struct(nb):
    nb.run("a = z = Array(64)")
    snapshot = nb.capture("driver.launch_struct(z.address + 40)").snapshot
    ((buffer,), (use,)) = snapshot.buffers, snapshot.nodes[0]["uses"]
    assert (buffer.name, buffer.aliases, use.address - buffer.address, use.certain) == ("z", ("a",), 40, True)


def test_a_name_made_in_the_cell_holds_only_from_there(nb):
    nb.run("pool = driver.Pool()")
    snapshot = nb.capture("pool.empty().zero()\nout = pool.empty()\nout.zero()").snapshot
    assert snapshot.nodes[0]["dst"] == snapshot.nodes[1]["dst"]
    assert (names_used(snapshot, 0), names_used(snapshot, 1)) == (["unnamed buffer of line 2"], ["out"])


def test_awkward_objects_are_ordinary_and_no_property_runs(nb):
    nb.run("""
        touched = []
        class Nosy:
            def __init__(self): self.data = Array(8)
            @property
            def secret(self): touched.append("property")
            @property
            def __class__(self): touched.append("class")
            def __getattr__(self, name): touched.append(name); raise RuntimeError
            def __repr__(self): touched.append("repr")
            def __eq__(self, other): touched.append("eq")
            def __hash__(self): return 1
        class Broken:
            @property
            def __cuda_array_interface__(self): raise SystemError
        class Endless(list):
            def __iter__(self): touched.append("iter")
            def __len__(self): touched.append("len")
        nosy, broken, endless, million = Nosy(), Broken(), Endless([1]), list(range(10**6))
        keyed, loop = {Nosy(): 1}, []
        loop.append(loop)
        deep = []
        for _ in range(5000): deep = [deep]
        touched.clear()
    """)
    graph = nb.capture("nosy.data.zero(); loop, million, broken, endless, keyed")
    assert names_used(graph.snapshot, 0) == ["nosy.data"] and problems(graph) == [] and nb["touched"] == []
    assert any("only part of `deep[0]" in note for note in graph.validate().skipped)


@pytest.mark.emulator
def test_llamas_output_is_not_confused_with_earlier_temporaries_and_every_weight_is_found():
    snapshot = recordings.named_snapshot("llama_32_layers")
    by_name = {buffer.name: index for index, buffer in enumerate(snapshot.buffers)}
    assert [snapshot.nodes[number]["name"] for number in snapshot.users[by_name["logits"]]] == [
        "gemm (cuBLAS)",
        "argmax",
    ]
    weights = [each for each in recordings.recorded("llama_32_layers")["variables"] if each["name"].endswith("weight")]
    assert {each["address"] for each in weights} <= {buffer.address for buffer in snapshot.buffers if buffer.is_named}


def test_a_cuda_core_buffer_is_named_and_its_stream_class_takes_ours(nb):
    pytest.importorskip("cuda.core")
    nb.run("import cuda.core as core; block = core.Buffer.from_handle(y.address + 512, 64)")
    graph = nb.capture("cuda.cuMemsetD8Async(block.handle, 0, 64, core.Stream.from_handle(int(cgi.stream())).handle)")
    assert [(buffer.name, buffer.nbytes) for buffer in graph.snapshot.buffers] == [("block", 64)]
