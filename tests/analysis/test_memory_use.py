"""`.memory()`, against torch's own figures."""

import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.model.findings import Report
from cudagraph_inspector.render.explorer import Explorer
from cudagraph_inspector.render.tables import memory_tables

MODELS = {
    "mlp": "nn.Sequential(*(m for _ in range(4) for m in (nn.Linear(256, 256), nn.GELU())))",
    "transformer": "nn.TransformerEncoderLayer(256, 4, 512, batch_first=True)",
    "convolutions": "nn.Sequential(nn.Conv1d(64, 32, 3), nn.BatchNorm1d(32), nn.ReLU(True), nn.MaxPool1d(2))",
}


@pytest.mark.libraries
@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_the_peak_is_within_a_tenth_of_torchs(nb, torch, model, trains):
    nb.run(f"from torch import nn\nmodel, batch = {MODELS[model]}.cuda(), torch.ones(8, 64, 256).cuda()")
    step = "model(batch).square().mean().backward()" if trains else "with torch.no_grad(): model(batch)"
    start = "model.zero_grad(); torch.cuda.reset_peak_memory_stats(); before = torch.cuda.memory_allocated()"
    use = nb.capture(f"{start}\n{step}\npeak = torch.cuda.max_memory_allocated() - before", "--warmup 1").memory()
    assert use.peak_bytes == pytest.approx(nb["peak"], rel=0.1) and use.peak_bytes <= use.pool_bytes
    assert sum(each.nbytes for each in use.live_at(use.peak_node)) == sum(use.by("module").values()) == use.peak_bytes
    assert any(name and name.startswith("model") for name in use.by("module"))


@pytest.mark.libraries
def test_what_is_alive_has_its_variables_name_also_after_saving(nb, torch, tmp_path):
    graph = nb.capture("kept = x.sin()\nwide = kept.repeat(4)\nsmall = wide[:128].cos()\ndel wide\nlast = small.exp()")
    graph.save(tmp_path / "g.json")
    for use in (graph.memory(), cgi.load(tmp_path / "g.json").memory()):
        assert (use.live_bytes, use.peak_node, use.input_bytes) == ([1024, 5120, 5632, 2048], 2, 1024)
        assert [each.name for each in use.live_at(3)] == ["kept", "small", "last"]
        assert use.by("line") == {3: 4096, 2: 1024, 4: 512}
    with pytest.raises(cgi.OptionError, match="no node 9"):
        use.live_at(9)


def test_allocation_nodes_count_from_their_allocation_to_their_free(nb):
    graph = nb.capture("""
        a, b = (check(cuda.cuMemAllocAsync(n, cgi.stream())) for n in (4096, 1024))
        cuda.cuMemFreeAsync(a, cgi.stream())
        cuda.cuMemFreeAsync(b, cgi.stream())
    """)
    assert graph.memory().live_bytes == [4096, 5120, 5120, 1024]
    assert memory_tables(graph.snapshot)["plot"]["peak"] == 1


@pytest.mark.libraries
def test_temporaries_go_by_operator_workspaces_stand_apart_and_every_row_lights_nodes(nb, torch):
    nb.run("from torch import nn\nmodel = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 10)).cuda()")
    graph = nb.capture("model(x.view(16, 16)).square().mean().backward()", "--warmup 1")
    modules, variables = graph.memory().by("module"), graph.memory().by("variable")
    assert modules.pop("workspaces") >= 1 << 20 > sum(modules.values())
    assert "workspace that cuBLAS keeps" in variables and "temporary of mean float32[]" in variables
    explorer = Explorer(graph.snapshot, Report())
    assert len(parts := explorer.tables["memory"]["parts"]) == 4
    for row in (row for part in parts.values() for row in part["rows"]):
        explorer.handle({"do": "light", "id": row["id"]})
        assert explorer.spotlight()["matches"].startswith("1 of "), row
