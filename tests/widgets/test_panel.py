"""The buttons, pressed from Python. test_browser.py presses them for real."""

import asyncio
import dataclasses
import gc
import threading
import weakref
from pathlib import Path

import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.frontends.api.graph import Abilities
from cudagraph_inspector.model.findings import Finding, Report
from cudagraph_inspector.model.location import Location, Quote
from cudagraph_inspector.model.quotes import code_lines
from cudagraph_inspector.model.snapshot import Snapshot
from cudagraph_inspector.render import overview
from cudagraph_inspector.render.text import listing
from cudagraph_inspector.widgets.buttons import BUTTONS, Button
from cudagraph_inspector.widgets.event_loop import LoopDispatcher
from support.notebook import said, said_after
from support.recordings import FOLDER

INSTANTIATE = "Instantiate the new graph"


def offered(panel):
    return [each["label"] for each in panel.parts()["controls"] if "look" in each]


def heading(panel):
    return str(panel.parts()["heading"])


def part(panel, name):
    panel.canvas.wait()
    return panel.parts()[name]


def values_of(panel, node, **fields):
    panel.select(node)
    panel.canvas.wait()
    panel.press("Show values", **fields)
    return part(panel, "values")["buffers"]


def press_under(panel, label, text):
    """As JupyterLab does, which tells what the cell says now."""
    panel.handle({"do": "press", "label": label, "fields": {}, "text": text})
    return said(panel)


def rules_listed(panel):
    return [(row["rule"], row["is_stale"]) for row in part(panel, "findings")["rows"] if row["severity"] != "info"]


def test_every_button_has_its_own_label_and_needs_an_ability_that_exists():
    labels = [row.label for row in BUTTONS if isinstance(row, Button)]
    assert len(labels) == len(set(labels))
    assert {row.needs for row in BUTTONS} <= {*Abilities._fields, "export", "blockers"}


def test_a_closed_graph_has_no_fault_and_no_button_that_works(nb):
    nb.run("%%cudagraph g\nx.zero()")
    panel = nb.panel
    assert "Closed" in said_after(panel, "Close") and nb["g"].closed and "closed" in heading(panel)
    assert len(offered(panel)) == 4 and "no longer possible" in said_after(panel, "Replay")
    assert "error" not in heading(panel) and not part(panel, "findings")["rows"]


def test_a_refused_replay_selects_its_node(nb):
    nb.run("%%cudagraph g --no-retain\ny.zero()\nx.zero()")
    nb.run("del x")
    assert "Replay refused. See `freed-buffer` under Findings." in said_after(nb.panel, "Replay")
    assert "`x` has been freed" in part(nb.panel, "findings")["rows"][0]["message"] and nb.panel.canvas.selected == "n1"


@pytest.mark.parametrize(
    ("action", "words"),
    [
        ("x.zero", "TOPOLOGY_CHANGED"),
        ("cuda.cuCtxSynchronize", "Line 3"),
        ("lambda: int('<b>')", "ValueError: invalid literal for int() with base 10: '<b>'"),
    ],
)
def test_what_stops_an_update_is_shown(nb, action, words):
    nb.run("action = list")
    nb.run("%%cudagraph g\nx.zero()\naction()")
    nb.run(f"action = {action}")
    assert words in said_after(nb.panel, "Exec update") and "Replayed once" in said_after(nb.panel, "Replay")


def test_an_eager_panel_says_why_and_replays_by_running_the_cell(nb):
    nb.run("%%cudagraph g --eager\ntoy.add(x, y, out=y);")
    assert "--eager was given" in heading(nb.panel) and offered(nb.panel)[:2] == ["Replay", "Close"]
    assert "ran again" in said_after(nb.panel, "Replay") and nb.value("y") == 2


def test_the_memory_that_a_graph_holds_is_shown(nb):
    nb.run("%%cudagraph g\ncuda.cuMemFreeAsync(check(cuda.cuMemAllocAsync(3 << 20, cgi.stream())), cgi.stream())")
    assert "holds 3 MiB" in heading(nb.panel)


def test_a_file_is_shown_by_path_and_the_browser_gets_only_what_it_shows(nb):
    nb.run(f"%cudagraph {FOLDER / 'llama_80_layers_train.verbose.dot.gz'}")
    assert "11,409 nodes" in heading(nb.panel)
    state = nb.panel.parts()
    assert "optimizer (inferred)" in state["svg"] and len(str(state)) < 100_000
    nb.panel.select(9000)
    assert 'data-id="n9000"' in part(nb.panel, "svg")


def test_a_callback_on_another_thread_runs_on_the_cells():
    async def cell():
        dispatcher, ran_on = LoopDispatcher(), asyncio.get_running_loop().create_future()
        threading.Thread(target=dispatcher.call, args=[lambda: ran_on.set_result(threading.get_ident())]).start()
        return await ran_on == threading.get_ident()

    results = []
    thread = threading.Thread(target=lambda: results.append(asyncio.run(cell())))
    thread.start()
    thread.join()
    assert results == [True]


def test_a_refused_update_shows_its_diff_and_one_more_click_instantiates(nb):
    nb.run("%%cudagraph g\nz = toy.scale(x, 2.0)")
    nb.run("%%cudagraph g --update\nz = toy.scale(x, 3.0)\ntoy.add(z, x, out=z);")
    panel = nb.panel
    assert "TOPOLOGY_CHANGED" in said(panel) and "+ node 1 (add), line 3" in said(panel)
    assert "node added" in part(panel, "svg") and "2.0 → 3.0" in part(panel, "svg")
    said_after(panel, "Replay")
    assert nb.value("z") == 2 and "node added" not in part(nb.panel, "svg")
    assert "Instantiated the new graph" in said_after(panel, INSTANTIATE)
    said_after(panel, "Replay")
    assert nb.value("z") == 4 and INSTANTIATE not in offered(panel)


def test_values_of_unknown_type_wait_for_the_user_to_pick_one(nb):
    nb.run("p = check(cuda.cuMemAlloc(1024))")
    nb.run("%%cudagraph g --replay\ntoy.launch('fill', p, 2.5, 256)")
    assert values_of(nb.panel, 0) == [{"name": "p", "layout": "", "untyped": True, "is_output": False}]
    assert values_of(nb.panel, 0, dtype="float32")[0]["mean"] == "2.5" == values_of(nb.panel, 0)[0]["mean"]


def test_running_a_cell_stops_the_debugger_and_puts_the_state_back_first(nb, monkeypatch):
    nb.run("%%cudagraph g\ntoy.add(x, y, out=y);")
    panel = nb.panel

    def until_y_has_changed(step, yields):
        while not nb.value("y"):
            assert step() is not None

    # Leaves Verify between two slices, as the notebook's loop does when a cell comes in.
    monkeypatch.setattr("cudagraph_inspector.widgets.runner._SLICE_SECONDS", 0)
    monkeypatch.setattr(panel.dispatcher, "repeat", until_y_has_changed)
    panel.press("Verify")
    assert panel.runner.is_running and "Stop" in offered(panel)
    assert nb.run("float(y.numpy()[0])") == 0
    assert "Stopped" in said(panel) and not part(panel, "controls")[0]["is_disabled"]


def two_panels(nb, cell="z = toy.scale(x, gain)\ny.zero()"):
    nb.run("gain = 2.0")
    nb.run(f"%%cudagraph g\n{cell}", "one")
    first = nb.panel
    nb.run("%cudagraph g", "two")
    return first, nb.panel


def test_panels_follow_what_code_does_to_their_graph(nb):
    panels, graph = two_panels(nb), nb["g"]

    def shown(read):
        (same,) = {panel.canvas.wait() or read(panel) for panel in panels}
        return same

    assert shown(lambda panel: part(panel, "findings")["rows"][0]["rule"]) == "no-value-yet"
    graph.step()
    assert shown(lambda panel: "done" in part(panel, "spotlight")["marks"]["n0"]["classes"])
    assert shown(lambda panel: part(panel, "values")["buffers"][0]["mean"]) == "2"
    graph.replay(3)
    assert shown(lambda panel: "replayed 3×" in heading(panel) and not part(panel, "findings")["rows"])
    assert shown(lambda panel: not part(panel, "values") and not part(panel, "spotlight")["marks"])
    graph.profile(2)
    assert shown(lambda panel: tuple(part(panel, "tables")["time"]["parts"])) == ("kernel", "line")
    assert not graph.update(nb["x"].zero).ok and shown(lambda panel: INSTANTIATE in offered(panel))
    graph.reinstantiate()
    assert shown(lambda panel: INSTANTIATE not in offered(panel) and "1 node" in heading(panel))
    assert shown(lambda panel: "time" not in part(panel, "tables"))


def test_a_replay_in_one_panel_leaves_no_other_graph_green(nb):
    nb.run("%%cudagraph a\nx.zero()", "one")
    first = nb.panel
    nb.run("%%cudagraph b\ny.zero()", "two")
    said_after(first, "Validity")
    assert first.verdict()[1] == "good"
    said_after(nb.panel, "Replay")
    assert "stale: `b` has been used" in heading(first) and nb.panel.verdict()[1] == "good"


def test_exec_update_after_a_refusal_keeps_to_the_cells_new_text(nb):
    _, second = two_panels(nb)
    nb.run("%%cudagraph g --update\nz = toy.scale(x, 5.0);", "one")
    assert "TOPOLOGY_CHANGED" in said_after(nb.panel, "Exec update")
    said_after(second, INSTANTIATE)
    said_after(nb.panel, "Replay")
    assert nb.value("z") == 5 and INSTANTIATE not in offered(nb.panel)


@pytest.mark.parametrize("count", [2.7, 0, -1])
def test_a_count_that_is_no_whole_number_runs_nothing(nb, count):
    nb.run("%%cudagraph g\nx.zero()")
    assert f"not {count}" in said_after(nb.panel, "Replay", count=count) and nb["g"].replays == 0


@pytest.mark.parametrize("how", ["stop", "rerun"])
def test_a_stopped_replay_has_run_as_often_as_it_says(nb, monkeypatch, how):
    nb.run("%%cudagraph g\ntoy.add(x, y, out=y);", "one")
    panel, steps = nb.panel, []
    monkeypatch.setattr(panel.dispatcher, "repeat", lambda step, yields: steps.append(step))
    panel.press("Replay", count=10**7)
    while nb["g"].replays < 300:
        steps[0]()
    if how == "stop":
        panel.press("Stop")
    else:
        assert nb.attempt("%%cudagraph g\ntoy.ad(x, y", "one") and "was stopped" in nb.printed
    assert steps[0]() is None and not panel.runner.is_running
    nb.run("cuda.cuCtxSynchronize()")
    assert nb.value("y") == nb["g"].replays
    assert how == "rerun" or f"with {nb['g'].replays:,} of 10,000,000 replays launched" in said(panel)


@pytest.mark.parametrize("button", ["Exec update", "Verify", "Deep", "Profile"])
def test_no_button_runs_the_old_code_of_an_edited_cell(nb, button):
    nb.run("runs = []")
    nb.run("%%cudagraph g\nx.zero()\nruns.append(1)", "one")
    panel, edited = nb.panel, "%%cudagraph g\ny.zero()"
    assert "and the cell has been edited" in press_under(panel, button, edited) and nb["runs"] == [1]
    for judging in ("Replay", "Validity"):
        assert "not the cell above" in press_under(panel, judging, edited)
        assert part(panel, "result")["tone"] == "warning"


@pytest.mark.parametrize("cell_id", ["one", None])
def test_after_a_refused_update_no_result_vouches_for_the_new_text(nb, cell_id):
    _, elsewhere = two_panels(nb)
    old = f"In [{nb.result.execution_count - 1}]"
    nb.run("%%cudagraph g --update\nz = toy.scale(x, 5.0);", cell_id)
    panel = nb.panel
    for button in ("Verify", "Deep", "Profile"):
        assert f"Nothing ran: {button} would use the code of {old}" in said_after(panel, button)
    assert "not the cell above" in said_after(panel, "Replay") and panel.verdict()[1] == "stale"
    elsewhere.press("Show diff")
    assert f"the code of {old} as it last ran" in said_after(elsewhere, "Verify")
    assert "edited" in press_under(panel, INSTANTIATE, "%%cudagraph g\npass")
    press_under(panel, INSTANTIATE, "%%cudagraph g\nz = toy.scale(x, 5.0);")
    assert "equals the cell" in said_after(panel, "Verify") and part(panel, "result")["tone"] == "good"


def test_a_cell_that_differs_only_in_a_string_is_other_code(nb):
    nb.run("%%cudagraph g\nfor _ in 'a b': y.zero()")
    nb.run("%%cudagraph g --update\nfor _ in 'a b c': y.zero()")
    assert "Nothing ran" in said_after(nb.panel, "Verify")


def test_a_panel_whose_graph_was_updated_from_another_cell_runs_none_of_that_code(nb):
    first, _ = two_panels(nb)
    nb.run("%%cudagraph g --update\nz = toy.scale(x, 5.0)\ny.zero()", "three")
    assert all("this cell says otherwise" in said_after(first, each) for each in ("Verify", "Exec update"))


def test_the_diff_is_that_of_whichever_ran_last_of_deep_and_an_update(nb):
    nb.run("import time\nextra = []")
    nb.run("%%cudagraph g\ntoy.scale(x, time.perf_counter(), out=y)\nfor _ in extra: y.zero()")
    panel = nb.panel

    def diff_after(*buttons):
        for button in buttons:
            panel.press(button)
        return panel.snapshot.notes[0], [node["change"] for node in panel.snapshot.nodes]

    assert diff_after("Deep", "Show diff")[1] == ["changed"]
    nb.run("extra.append(1)")
    for buttons in (["Exec update"], ["Show graph", "Show diff"]):
        origin, changes = diff_after(*buttons)
        assert "refused update" in origin and changes == ["changed", "added"]
    nb.run("extra.clear()")
    origin, changes = diff_after("Deep", "Show diff")
    assert "Deep" in origin and changes == ["changed"]


@pytest.mark.libraries
def test_an_exported_program_goes_with_its_graph(nb, torch):
    nb.run("%%cudagraph g\nout = x * 2")
    panel = nb.panel
    panel.press("Copy as code")
    assert "x * 2" in part(panel, "result")["program"]
    nb.run("g.update(lambda: x * 3)")
    assert not part(panel, "result")["program"]


@pytest.mark.libraries
def test_a_watchs_panel_follows_its_buttons_and_a_clear(nb, torch):
    nb.run("%cudagraph_watch w", "watch")
    (panel,) = nb._screen._panels.values()
    nb.run("graph = torch.cuda.CUDAGraph()\nwith torch.cuda.graph(graph): doubled = x * 2")
    panel.handle({"do": "choose", "chosen": [0]})
    panel.opened.press("Replay", count=3)
    assert [each["replays"] for each in panel.overview["graphs"]] == ["3"] and panel.overview["chosen"] == [0]
    nb.run("w.clear(); w.stop()")
    assert panel.opened is None and panel.overview["chosen"] == []


def test_a_panel_under_another_cell_says_which_code_ran(nb):
    _, second = two_panels(nb)
    cell = f"In [{nb.result.execution_count - 1}]"
    assert all(f"the code of {cell} as it last ran" in said_after(second, each) for each in ("Verify", "Exec update"))


def test_what_deep_found_stands_in_every_panel_until_deep_finds_it_no_more(nb):
    nb.run("import time\nclock = time.perf_counter")
    panels = two_panels(nb, "toy.scale(x, clock(), out=y);")
    said_after(panels[0], "Deep")
    said_after(panels[1], "Replay")
    assert [rules_listed(each) for each in panels] == [[("diverges-from-cell", False)]] * 2
    nb.run("clock = lambda: 2.0")
    said_after(panels[0], "Exec update")
    assert rules_listed(panels[0]) == [("diverges-from-cell", True)] and "1 warning, stale" in heading(panels[0])
    said_after(panels[0], "Deep")
    assert [rules_listed(each) for each in panels] == [[], []]


def test_a_difference_that_only_verify_sees_outlasts_a_replay(nb):
    nb.run("import time")
    nb.run("%%cudagraph g\ntoy.scale(x, time.perf_counter() % 1, out=y);")
    assert "differs from itself" in said_after(nb.panel, "Verify")
    said_after(nb.panel, "Replay")
    assert rules_listed(nb.panel) == [("verify", False)] and "1 warning" in heading(nb.panel)


def test_panels_of_one_cell_all_live_and_know_of_the_code_after_them(nb):
    nb.run("%%cudagraph g --quiet --replay\ntoy.add(x, y, out=y);")
    for _ in range(2):
        nb.run("%cudagraph g\n%cudagraph g\nx = Array(256)", "both")
    panels = list(nb._screen._panels.values())
    assert [rules_listed(each) for each in panels] == [[("rebound-variable", False)]] * 2
    assert all(each.widget.comm for each in panels)


def test_a_finding_shows_its_code_here_in_a_terminal_and_after_saving(nb, tmp_path):
    nb.run("%%cudagraph g --replay\ny.zero()\ntoy.add(x, y, out=y);")
    where = f"In [{nb.result.execution_count}], line 3"
    panel = nb.panel
    nb.run("x = Array(256)")
    said_after(panel, "Validity")
    assert ["read", where, "toy.add(x, y, out=y);"] in part(panel, "findings")["rows"][0]["code"]
    nb["g"].save(tmp_path / "g.json")
    for snapshot in (nb["g"].snapshot, cgi.load(tmp_path / "g.json")):
        assert f"    read at {where}:  toy.add(x, y, out=y);" in listing(snapshot)


def test_a_saved_place_never_reads_a_file_of_this_machine(tmp_path):
    finding = Finding("rule", "error", "", "", stack=(Location(__file__, 1, "f", Quote()),))
    Snapshot(report=Report([finding])).save(tmp_path / "g.json")
    assert code_lines(cgi.load(tmp_path / "g.json").validate()[0]) == [("at", "test_panel.py:1", "")]


@pytest.mark.libraries
def test_a_watch_puts_a_repeated_fault_on_the_new_graphs_and_offers_only_what_they_can_do(nb, torch, tmp_path):
    nb.run("%cudagraph_watch w", "watch")
    (panel,) = nb._screen._panels.values()
    nb.run("def serve():\n    second.replay()\n    first.replay()\n    b.cpu()")
    for _ in range(2):
        nb.run("""
            first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
            with torch.cuda.graph(first): a = (x * 2 + 1) * 3
            with torch.cuda.graph(second, pool=first.pool()): b = x * 5
        """)
        nb.run("serve()")
    while_on = panel.overview
    nb.run("%cudagraph_watch other", "another watch")
    nb.run("%cudagraph_watch --stop")
    assert (while_on["state"], panel.overview["state"]) == ("watching", "stopped")
    nb["w"].save(tmp_path / "w.json")
    for data in (panel.overview, overview.data(cgi.load(tmp_path / "w.json"))):
        assert [each["verdict"] for each in data["graphs"]] == ["1 error", "none"] * 2
        ((graph, code),) = [(each["graph"], each["code"]) for each in data["findings"]]
        assert graph == 2 and {"first.replay()", "b.cpu()"} <= {text for _, _, text in code}
        marks = [data["timeline"]["marks"][at] for at in data["timeline"]["faults"][-1]["marks"]]
        assert [(each["kind"], each["graph"]) for each in marks] == [("replay", 3), ("replay", 2), ("read", None)]
        assert data["pools"][-1]["name"].endswith("2 MiB, shared by 2 graphs")
    panel.handle({"do": "choose", "chosen": [2]})
    assert {"Replay", "Validity", "Step"} <= set(offered(panel.opened))
    assert not {"Close", "Exec update", "Copy as code"} & set(offered(panel.opened))


@pytest.mark.libraries
def test_the_values_of_memory_that_was_reused_are_not_shown_as_the_nodes(nb, torch):
    nb.run("%%cudagraph g --replay\nout = (x + 1).mul(10).neg().sub(3)")
    given, made = sorted(values_of(nb.panel, 0), key=lambda each: each["name"] != "x")
    assert given["mean"] == "1" and "Node 2 has reused" in made["problem"] and "mean" not in made
    nb.run("g.step()")
    assert sorted(each["mean"] for each in values_of(nb.panel, 0)) == ["1", "2"]


def test_a_place_keeps_its_cells_number_when_that_cell_runs_again(nb):
    nb.run("import sys; from cudagraph_inspector.variables.files import place_of\nplace = place_of(sys._getframe())")
    place, said = nb["place"], nb["place"].short
    # As ipykernel does, whose file names depend on the text alone.
    nb.shell.compile._filename_map[place.file] += 7
    assert said.startswith("In [") and place.short == said


@pytest.mark.libraries
@pytest.mark.parametrize("mistake", ["print(loss.item())", "check_loss(loss)"])
@pytest.mark.filterwarnings("error:The AccumulateGrad")
@pytest.mark.parametrize("between", ["pass", "typo"])
def test_a_failed_capture_leaves_no_autograd_graph_to_the_mended_one(nb, torch, mistake, between, request):
    torch.set_warn_always(True)
    request.addfinalizer(lambda: torch.set_warn_always(False))
    nb.run("model = torch.nn.Sequential(torch.nn.Linear(64, 4), torch.nn.Linear(4, 4)).cuda()")
    nb.run("def check_loss(loss): raise ValueError")
    step = "%%cudagraph g\nmodel.zero_grad()\nloss = model(x.view(4, 64)).mean()\n{}\nloss.backward()\nz = x * 2"
    assert nb.attempt(step.format(mistake), "one")
    nb.attempt(between)
    nb.run(step.format(""), "one")
    panel = nb.panel
    nb.run("x = x + 1")
    assert "Updated in place" in said_after(panel, "Exec update")


def test_graphs_of_one_name_are_told_apart_in_their_diff():
    trace = cgi.load(Path(__file__).parents[1] / "snapshots" / "watch-version-1.json")
    for graph in trace.graphs:
        graph.snapshot.name = "g"
    assert overview.diff_of(trace, 0, 1).name == "g (#1) → g (#2)"
    trace.graphs[:2] = [dataclasses.replace(each, ranks=(rank,)) for rank, each in enumerate(trace.graphs[:2])]
    assert overview.diff_of(trace, 0, 1).name == "g (rank 0) → g (rank 1)"


def test_a_panel_in_marimo_does_not_keep_its_graph_alive(nb):
    graph = cgi.capture(nb["x"].zero)
    widget, is_alive = graph._display_(), weakref.ref(graph)
    assert widget.heading["badge"]["verdict"].startswith("no errors or warnings at ")
    del graph
    gc.collect()
    assert is_alive() is None and widget.comm is None


def test_copy_as_code_is_offered_only_for_a_cell_that_can_be_written_out(nb):
    nb.run("%%cudagraph g\nx.zero()")
    assert "Copy as code" not in offered(nb.panel)


def test_the_finding_that_says_what_to_change_comes_before_kept_alive(nb):
    nb.run("%%cudagraph g\nx = toy.scale(x, 2.0)")
    assert [rule for rule, _ in rules_listed(nb.panel)] == ["not-replayed", "kept-alive"]
