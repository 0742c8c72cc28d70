import re

import pytest
from IPython.core.error import UsageError

import cudagraph_inspector as cgi
from support import settings
from support.notebook import run_python


def lines_of(graph):
    return [line for _, line in graph.graph.nodes(data="line")]


def test_the_cell_is_recorded_once_and_runs_on_replay(nb):
    nb.run("runs = []")
    nb.run("%%cudagraph step\nruns.append(1)\ntoy.add(x, y, out=y);")
    step = nb["step"]
    assert (nb["runs"], nb.value("y"), step.is_hardware) == ([1], 0, settings.on_gpu)
    step.replay(3)
    assert (nb["runs"], nb.value("y"), step.replays) == ([1], 3, 3)


def test_warm_ups_really_run_on_the_capture_stream(nb):
    nb.run("seen = []")
    nb.capture("seen.append(int(cgi.stream()))\ntoy.add(x, y, out=y)", "--warmup 2 --replay 4")
    assert nb.value("y") == 6 and len(nb["seen"]) == 3 and len(set(nb["seen"])) == 1 and nb["seen"][0] != 0
    assert int(cgi.stream()) == 0 and cgi.stream().__cuda_stream__() == (0, 0)


def test_lines_are_the_editors(nb):
    nb.run("def helper():\n    x.zero()\n    y.zero()")
    nb.run(
        '%%cudagraph g\n\n\ntext = """\n  a\n"""\nfor i in range(2):\n    x.zero()\n    helper()\n'
        '[y.zero() for _ in "a"]\ny.fill(\n    1.0)'
    )
    assert lines_of(nb["g"]) == [8, 9, 9, 8, 9, 9, 10, 11]
    assert nb["text"] == "\n  a\n" and nb["g"].snapshot.source[9] == "    helper()"
    stacks = [[frame for frame in node.get("stack", ()) if "toy.py" not in frame] for node in nb["g"].snapshot.nodes]
    assert stacks[:4] == [[], ["cell:2 in helper"], ["cell:3 in helper"], []]


def test_work_on_a_forked_stream_has_its_own_line(nb):
    graph = nb.capture(
        "toy.wait(side, cgi.stream())\nx.zero(side)\ny.zero()\nx.zero(side)\ntoy.wait(cgi.stream(), side)"
    )
    assert lines_of(graph) == [3, 4, 5] and list(graph.graph.edges) == [(0, 2)]


def test_a_trailing_gpu_value_is_returned_only_after_a_replay(nb):
    assert nb.run("%%cudagraph\ntoy.scale(x, 2.0)") is None and "no-value-yet" in nb.printed
    assert nb.run("%%cudagraph --replay\ntoy.scale(x, 2.0)").numpy()[0] == 2
    assert nb.run("%%cudagraph\nx.zero()\n6 * 7") == 42 == nb["_cudagraph"].output


def test_replay_followed_by_a_word_takes_it_as_the_name(nb):
    nb.run("%%cudagraph --replay step\ny.fill(3.0)")
    assert nb["step"].replays == 1 and nb.value("y") == 3


def test_which_earlier_graphs_are_closed(nb):
    def captured(source, cell_id):
        nb.run(source, cell_id)
        return nb["named" if "named" in source else "_cudagraph"]

    first, other = captured("%%cudagraph\nx.zero()", "a"), captured("%%cudagraph\ny.zero()", "b")
    assert not first.closed
    edited = captured("%%cudagraph\nx.fill(2.0)", "a")
    assert first.closed and not other.closed
    named = captured("%%cudagraph named\nx.zero()", "c")
    captured("%%cudagraph named\ny.zero()", "d")
    assert named.closed and not edited.closed


def test_the_users_stream_is_used_and_left_alone(nb):
    graph = nb.capture("y.fill(5.0, stream=side)", "--stream side --mode global --device 0")
    graph.replay()
    graph.close()
    nb.run("x.fill(2.0, stream=side); check(cuda.cuStreamSynchronize(side))")
    assert (nb.value("x"), nb.value("y")) == (2, 5)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("%%cudagraph --wramup 2\nran = 1", "--wramup"),
        ("%%cudagraph --warmup -1\nran = 1", "whole number"),
        ("%%cudagraph --mode loose\nran = 1", "'loose'"),
        ("%%cudagraph 'open\nran = 1", "quotation"),
        ("%%cudagraph 9lives\nran = 1", "not a Python variable name"),
        ("%%cudagraph a b\nran = 1", "unrecognized arguments: b"),
        ("%%cudagraph\n# nothing", "empty"),
        ("%%cudagraph", "empty"),
        ("%%cudagraph\nran = 1\nawait x", "await"),
        ("%%cudagraph\n%%cudagraph\nran = 1", "nested"),
        ("%%cudagraph\ncgi.capture(x.zero)\nran = 1", "inside another"),
        ("%%cudagraph\nget_ipython().run_cell_magic('cudagraph', '', 'ran = 1')", "inside another"),
        ("%%cudagraph --device 64\nran = 1", "no device 64"),
        ("%%cudagraph --stream x\nran = 1", "type Array"),
        ("%%cudagraph --stream nowhere\nran = 1", "`nowhere` is not defined"),
        ("%%cudagraph --stream number\nran = 1", "wrap a raw handle"),
        ("%%cudagraph --stream default\nran = 1", "default stream"),
        ("%cudagraph", "needs a file"),
        ("%cudagraph no/such.dot", "neither a file nor a variable"),
        ("%cudagraph number", "wrap it in"),
        ("%cudagraph x", "type Array"),
    ],
)
def test_bad_input_gets_one_sentence(nb, cell, cause):
    nb.run("number, default = 12345, cuda.CUstream(0)")
    assert isinstance(nb.attempt(cell), UsageError)
    assert cause in nb.printed and len(nb.printed.strip().splitlines()) == 1
    assert "ran" not in nb.shell.user_ns


def test_a_traceback_shows_the_users_lines_and_none_of_ours(nb):
    error = nb.attempt("%%cudagraph\nx.zero()\nratio = 1 / 0")
    plain = re.sub(r"\x1b\[[\d;]*m", "", nb.printed)
    assert isinstance(error, ZeroDivisionError) and re.search(r"-> 3 ratio = 1 ?/ ?0", plain)
    assert not re.search(r"live/|recording|take\.py", plain)
    assert isinstance(nb.attempt("%%cudagraph\nx.zero()\n1 +"), SyntaxError) and nb.result.error_in_exec.lineno == 3


def test_eager_runs_the_cell_and_replay_runs_it_again(nb):
    graph = nb.capture("toy.add(x, y, out=y)\nused = int(cgi.stream())", "--eager")
    assert (nb.value("y"), graph.is_hardware, len(graph.graph)) == (1, False, 0) and nb["used"]
    graph.replay(2)
    assert nb.value("y") == 3 and not graph.update().ok and "--eager" in graph.snapshot.notes[0]
    assert ("emulated" in repr(graph.replay())) != settings.on_gpu


def test_without_a_gpu_the_cell_runs_and_the_terminal_says_why():
    printed = run_python(
        """
        import os
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        from IPython.terminal.interactiveshell import TerminalInteractiveShell
        shell = TerminalInteractiveShell.instance(simple_prompt=True)
        shell.run_cell("%load_ext cudagraph_inspector\\nimport cudagraph_inspector as cgi\\nn = 0")
        shell.run_cell("%%cudagraph g --replay 2\\nn += 1 + cgi.stream()").raise_error()
        print(shell.user_ns["n"], shell.user_ns["g"].is_hardware, cgi.emulator.is_installed())
        """,
        device=False,
    )
    assert re.search("there is no graph, because (no NVIDIA driver|the driver sees no GPU)", printed)
    assert printed.endswith("3 False False\n")


def test_terminal_ipython_gets_a_listing():
    printed = run_python("""
        from IPython.terminal.interactiveshell import TerminalInteractiveShell
        shell = TerminalInteractiveShell.instance(simple_prompt=True, user_ns={"x": x, "y": y})
        shell.run_cell("%load_ext cudagraph_inspector")
        shell.run_cell("%%cudagraph g\\ny.copy_(x)").raise_error()
    """)
    assert "line 2  y.copy_(x)\n  0 copy device → device  x → y" in printed and "not replayed yet" in printed


def test_a_trailing_semicolon_hides_the_value_and_replacing_an_array_is_said(nb):
    assert nb.run("%%cudagraph g --quiet\ny.zero()\n7") == 7 and nb.run("%%cudagraph x --quiet\ny.zero()\n7;") is None
    assert "`x` was an array" in nb.printed


@pytest.mark.parametrize("inner", ["%%time", "%%prun -q", "%%capture printed"])
def test_a_cell_magic_under_ours_keeps_the_lines(nb, inner):
    nb.run(f"%%cudagraph g --quiet\n{inner}\nx.zero()\n\nz = toy.scale(x, 2.0)")
    assert [node["line"] for node in nb["g"].snapshot.nodes] == [3, 5] and nb["g"].verify().ok
    assert inner != "%%time" or "Wall time" in nb.printed
    assert nb.fail_capture(f"{inner}\nx.zero()\nx.numpy()").line == 4


@pytest.mark.libraries
@pytest.mark.parametrize(("cell", "name"), [("(x * 2 +\n 1)", "output"), ("output = x * 2; output + 1", "g_output")])
def test_the_code_of_a_cell_keeps_its_trailing_value(nb, torch, cell, name):
    nb.run(f"%%cudagraph g --quiet\n{cell}")
    nb.run(nb["g"].to_code() + "\nx.fill_(2); g.replay()")
    assert nb[name][0].item() == 5
