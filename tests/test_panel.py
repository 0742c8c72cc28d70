"""The buttons, pressed from Python. test_browser.py presses them for real."""

import asyncio
import threading

import pytest

from cudagraph_inspector.widgets.home import Home
from support.recordings import FOLDER


def said_after(panel, button):
    getattr(panel, f"{button}_button").click()
    return panel.message.value


def test_every_button_answers_on_a_closed_graph(nb):
    nb.run("%%cudagraph g\nx.zero()")
    panel = nb.panel
    assert "Closed" in said_after(panel, "close") and nb["g"].closed and "closed" in panel.heading.value
    assert "Replay refused" in said_after(panel, "replay") and not panel.replay_button.disabled
    assert "Exec update refused" in said_after(panel, "update")
    assert "Closed" in said_after(panel, "validity")
    assert "error" not in panel.heading.value and not panel.canvas.findings["rows"]


def test_a_refused_replay_selects_its_node(nb):
    nb.run("%%cudagraph g --no-retain\ny.zero()\nx.zero()")
    nb.run("del x")
    assert "<code>x</code> has been freed" in said_after(nb.panel, "replay") and nb.panel.canvas.selected == "n1"


@pytest.mark.parametrize(
    ("action", "words"),
    [
        ("x.zero", "TOPOLOGY_CHANGED"),
        ("cuda.cuCtxSynchronize", "Line 3"),
        ("lambda: int('<b>')", "ValueError: invalid literal for int() with base 10: &#x27;&lt;b&gt;"),
    ],
)
def test_what_stops_an_update_is_shown(nb, action, words):
    nb.run("action = list")
    nb.run("%%cudagraph g\nx.zero()\naction()")
    nb.run(f"action = {action}")
    assert words in said_after(nb.panel, "update") and "Replayed once" in said_after(nb.panel, "replay")


def test_an_eager_panel_says_why_and_replays_by_running_the_cell(nb):
    nb.run("%%cudagraph g --eager\ntoy.add(x, y, out=y);")
    assert "--eager was given" in nb.panel.heading.value
    assert "ran again" in said_after(nb.panel, "replay") and nb.value("y") == 2


def test_the_memory_that_a_graph_holds_is_shown(nb):
    nb.run("%%cudagraph g\ncuda.cuMemFreeAsync(check(cuda.cuMemAllocAsync(3 << 20, cgi.stream())), cgi.stream())")
    assert "holds 3 MiB" in nb.panel.heading.value


def test_a_file_is_shown_by_path_and_the_browser_gets_only_what_it_shows(nb):
    nb.run(f"%cudagraph {FOLDER / 'llama_80_layers_train.verbose.dot.gz'}")
    assert "11,409 nodes" in nb.panel.heading.value
    state = nb.panel.canvas.get_state(["svg", "spotlight", "tables", "findings"])
    assert 'data-id="n21"' in state["svg"] and len(str(state)) < 100_000
    nb.panel.canvas.selected = "n9000"
    assert 'data-id="n9000"' in nb.panel.canvas.svg


def test_a_callback_on_another_thread_runs_on_the_cells():
    async def cell():
        home, ran_on = Home(), asyncio.get_running_loop().create_future()
        threading.Thread(target=home.call, args=[lambda: ran_on.set_result(threading.get_ident())]).start()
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
    assert "TOPOLOGY_CHANGED" in panel.message.value and "+ node 1 (add), line 3" in panel.message.value
    assert "node added" in panel.canvas.svg and "2.0 → 3.0" in panel.canvas.svg
    said_after(panel, "replay")
    assert nb.value("z") == 2 and "node added" not in nb.panel.canvas.svg
    assert "Instantiated the new graph" in said_after(panel, "instantiate")
    said_after(panel, "replay")
    assert nb.value("z") == 4 and panel.instantiate_button.layout.display == "none"


def test_values_of_unknown_type_wait_for_the_user_to_pick_one(nb):
    nb.run("p = check(cuda.cuMemAlloc(1024))")
    nb.run("%%cudagraph g --replay\ntoy.launch('fill', p, 2.5, 256)")
    canvas = nb.panel.canvas
    canvas.request({"do": "values", "id": "n0", "dtype": ""})
    assert canvas.values["buffers"] == [{"name": "p", "layout": "", "untyped": True}]
    canvas.request({"do": "values", "id": "n0", "dtype": "float32"})
    assert canvas.values["buffers"][0]["mean"] == "2.5"


def test_running_a_cell_stops_the_debugger_and_puts_the_state_back_first(nb, monkeypatch):
    nb.run("%%cudagraph g\ntoy.add(x, y, out=y);")
    panel = nb.panel

    def until_y_has_changed(step):
        while not nb.value("y"):
            assert step() is not None

    # Leaves Verify between two slices, as the notebook's loop does when a cell comes in.
    monkeypatch.setattr("cudagraph_inspector.widgets.runner._SLICE_SECONDS", 0)
    monkeypatch.setattr(panel.home, "repeat", until_y_has_changed)
    panel.debug.verify_button.click()
    assert panel.runner.is_running and panel.runner.stop_button.layout.display is None
    assert nb.run("float(y.numpy()[0])") == 0
    assert "Stopped" in panel.message.value and not panel.replay_button.disabled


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

    assert shown(lambda panel: panel.canvas.findings["rows"][0]["rule"]) == "no-value-yet"
    graph.step()
    assert shown(lambda panel: "done" in panel.canvas.spotlight["marks"]["n0"]["classes"])
    assert shown(lambda panel: panel.canvas.values["buffers"][0]["mean"]) == "2"
    graph.replay(3)
    assert shown(lambda panel: "replayed 3×" in panel.heading.value and not panel.canvas.findings["rows"])
    assert shown(lambda panel: not panel.canvas.values and not panel.canvas.spotlight["marks"])
    graph.profile(2)
    assert shown(lambda panel: tuple(panel.canvas.tables["time"]["parts"])) == ("kernel", "line")
    assert not graph.update(nb["x"].zero).ok and shown(lambda panel: panel.instantiate_button.layout.display) is None
    graph.reinstantiate()
    assert shown(lambda panel: (panel.instantiate_button.layout.display, "1 node" in panel.heading.value)) == (
        "none",
        True,
    )
    assert shown(lambda panel: "time" not in panel.canvas.tables)


def test_a_replay_in_one_panel_leaves_no_other_graph_green(nb):
    nb.run("%%cudagraph a\nx.zero()", "one")
    first = nb.panel
    nb.run("%%cudagraph b\ny.zero()", "two")
    said_after(first, "validity")
    assert "cgi-good" in first.heading.value
    said_after(nb.panel, "replay")
    assert "stale: <code>b</code> has been used" in first.heading.value and "cgi-good" in nb.panel.heading.value


def test_exec_update_after_a_refusal_keeps_to_the_cells_new_text(nb):
    _, second = two_panels(nb)
    nb.run("%%cudagraph g --update\nz = toy.scale(x, 5.0);", "one")
    assert "TOPOLOGY_CHANGED" in said_after(nb.panel, "update")
    said_after(second, "instantiate")
    said_after(nb.panel, "replay")
    assert nb.value("z") == 5 and nb.panel.instantiate_button.layout.display == "none"


@pytest.mark.parametrize("count", [2.7, 0, -1])
def test_a_count_that_is_no_whole_number_runs_nothing(nb, count):
    nb.run("%%cudagraph g\nx.zero()")
    nb.panel.count.value = count
    assert f"not {count}" in said_after(nb.panel, "replay") and nb["g"].replays == 0


@pytest.mark.parametrize("how", ["stop", "rerun"])
def test_a_stopped_replay_has_run_as_often_as_it_says(nb, monkeypatch, how):
    nb.run("%%cudagraph g\ntoy.add(x, y, out=y);", "one")
    panel, steps = nb.panel, []
    monkeypatch.setattr(panel.home, "repeat", steps.append)
    panel.count.value = 10**7
    panel.replay_button.click()
    while nb["g"].replays < 300:
        steps[0]()
    if how == "stop":
        panel.runner.stop_button.click()
    else:
        assert nb.attempt("%%cudagraph g\ntoy.ad(x, y", "one") and "was stopped" in nb.printed
    assert steps[0]() is None and not panel.runner.is_running
    nb.run("cuda.cuCtxSynchronize()")
    assert nb.value("y") == nb["g"].replays
    assert how == "rerun" or f"with {nb['g'].replays:,} of 10,000,000 replays launched" in panel.message.value
