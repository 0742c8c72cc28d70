"""Strings and comments in the user's source stay out of all that is printed and saved."""

import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.frontends.cli import main
from cudagraph_inspector.model.source import masked_lines

SECRET = "k7Qm2"
# One line of code, with a marker that shows whether an output has the line at all.
LAUNCH = f'marked = x * len("{SECRET}") + len(seen.append(1) or seen)  # {SECRET}'
SHOWN = "marked = x * len("
START = "import torch\nx, seen, graph = torch.ones(4, device='cuda'), [], torch.cuda.CUDAGraph()\n"


@pytest.mark.parametrize(
    ("code", "masked"),
    [
        ("login('k7', b\"k7\", '')  # k7", "login('…', b\"…\", '')"),
        ('f("a\\"k7", "#k7", x)', 'f("…", "…", x)'),
        ('f("""k7\n"k7" # k7\nk7""", x)', 'f("""…\n\n""", x)'),
        ("f('k7\\\nk7', x)", "f('…\n', x)"),
        ('f"{get("k7")}{{k7" + x', 'f"…" + x'),
        ("x  # it's k7\ny", "x\ny"),
        ("x  # k7  # cudagraph: ignore[a, b] k7", "x  # cudagraph: ignore[a, b]"),
        ("'# cudagraph: ignore[a]'", "'…'"),
        ('io["mask"].to("cuda:1")', 'io["mask"].to("cuda:1")'),
        ('encode(["my password"]), cache["sk-4f9aa01c77d2"]', 'encode(["…"]), cache["…"]'),
        ("!login k7\nout = !login k7\n%env KEY=k7\n%time y = x", "! …\nout = ! …\n%env …\n%time y = x"),
        ("(a\n != b\n % c)", "(a\n != b\n % c)"),
        ("f('k7\nx", "f('…\nx"),
    ],
)
def test_strings_and_comments_are_masked_and_line_numbers_stay(code, masked):
    assert masked_lines(code) == masked.split("\n")


def saved_forms(thing, folder, suffixes):
    for suffix in suffixes:
        thing.save(folder / f"saved.{suffix}")
    return [(folder / f"saved.{suffix}").read_text() for suffix in suffixes]


def assert_masked(outputs):
    assert [(SHOWN in text.replace("&#160;", " "), SECRET in text) for text in outputs] == [(True, False)] * len(
        outputs
    )


def watch_script(folder, body):
    (script := folder / "script.py").write_text(START + body)
    with cgi.watch() as watch:
        exec(compile(script.read_text(), script, "exec"), names := {"__name__": "__main__"})
    watch.kept_alive = names
    return watch


@pytest.mark.libraries
def test_a_watched_line_is_masked_in_every_output(torch, tmp_path, capsys):
    watch = watch_script(tmp_path, f"with torch.cuda.graph(graph):\n    '''{SECRET}\n    {SECRET}'''\n    {LAUNCH}\n")
    announced, snapshot = capsys.readouterr().err, watch.trace.graphs[0].snapshot
    files = saved_forms(watch, tmp_path, ["html", "json"])
    main(["check", str(tmp_path / "saved.json")])
    assert_masked([announced, capsys.readouterr().out, *files, *saved_forms(snapshot, tmp_path, ["svg", "dot"])])


@pytest.mark.libraries
@pytest.mark.parametrize("later", ["", "def other(): graph.capture_end()\n"])
def test_the_script_after_a_helper_has_ended_the_capture_is_not_saved(torch, tmp_path, later):
    body = "def end(): graph.capture_end()\nwith torch.cuda.stream(torch.cuda.Stream()):\n"
    watch = watch_script(tmp_path, f"{body}    graph.capture_begin()\n    {LAUNCH}\n    end()\npin = 90210\n{later}")
    assert list(watch.trace.graphs[0].snapshot.source) == [5, 6, 7]


@pytest.mark.libraries
def test_a_cell_is_masked_in_its_panel_and_copied_whole_as_code(nb, torch):
    nb.run(f"seen = []\ndef work():\n    {LAUNCH}")
    nb.run(f"%%cudagraph g\n{LAUNCH}")
    nb.panel.press("Validity")
    sent = str(nb.panel.widget.get_state())
    assert_masked([sent, str(nb["g"].validate()), str(cgi.capture(nb["work"]).snapshot.source)])
    assert LAUNCH in nb["g"].to_code()


@pytest.mark.libraries
def test_the_statement_that_broke_a_capture_is_masked(nb, torch):
    nb.run(f'def work():\n    marked = x * len("{SECRET}") * x.sum().item()  # {SECRET}')
    error = nb.fail_capture(f'work() or "{SECRET}"')
    assert_masked([str(error), "".join(error._render_traceback_())])


def test_a_loaded_file_keeps_its_text(tmp_path):
    cgi.Snapshot(source={2: LAUNCH}).save(tmp_path / "old.json")
    assert cgi.load(tmp_path / "old.json").source == {2: LAUNCH}
