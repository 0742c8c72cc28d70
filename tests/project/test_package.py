"""The package as it is installed, its examples, and the direction of its imports."""

import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import networkx as nx
import pytest

from support.notebook import run_python

ROOT = Path(__file__).parents[2]
TRAIN = """
import cudagraph_inspector, torch
print(cudagraph_inspector.__file__)
x, graph = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = x * 2
graph.replay()
assert y.sum() == 16
"""
# Each package may import those before it, and `errors`, `interrupts` and `shield`.
LAYERS = "model analysis rules render driver integrations variables capturing graphs debug watching frontends".split()  # noqa: SIM905
ALLOWED = {name: set(LAYERS[:index]) for index, name in enumerate(LAYERS)}
ALLOWED["frontends"] |= {"emulator", "examples", "widgets", "__version__"}
ALLOWED |= {"emulator": {"integrations"}, "widgets": set(LAYERS) - {"driver", "integrations"}}
# Snapshot's methods are the public way to the layers above it, which they import only when they are called.
REACHES_UP = {"model/snapshot.py": {"analysis", "rules", "render"}, "model/trace.py": {"render"}}


def folder_of(part):
    return ROOT / part if part == "widgets" else ROOT / "inspector" / part


def imports_of(part, path):
    """The parts that a file imports, from inside functions too."""
    place = Path(part, path.relative_to(folder_of(part)))
    found = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            inside = [*place.parts[: len(place.parts) - node.level], *filter(None, (node.module or "").split("."))]
            found.update(inside[:1] or [alias.name for alias in node.names])
        elif isinstance(node, ast.Import | ast.ImportFrom):
            assert "cudagraph_inspector" not in ast.unparse(node), f"{place} should import by a relative name"
    return found - REACHES_UP.get(place.as_posix(), set())


def test_every_part_has_its_place_in_the_flow():
    assert {path.parent.name for path in ROOT.glob("inspector/*/__init__.py")} | {"widgets"} == set(ALLOWED)


@pytest.mark.parametrize("part", ALLOWED)
def test_imports_flow_one_way(part):
    files = list(folder_of(part).rglob("*.py"))
    imported = {name for path in files for name in imports_of(part, path)}
    assert imported <= {part, "errors", "interrupts", "shield", *ALLOWED[part]}
    uses_bindings = any(re.search(r"^\s*(from|import) cuda\b", path.read_text(), re.MULTILINE) for path in files)
    # The emulator takes the names of the driver's functions from them.
    assert uses_bindings == (part in ("driver", "emulator"))


def test_no_two_modules_import_each_other():
    graph = nx.DiGraph()
    for path in (ROOT / "inspector").rglob("*.py"):
        place = path.relative_to(ROOT / "inspector").with_suffix("").parts
        if place[0] not in ("emulator", "model", "errors") and place[-1] != "__init__":
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.ImportFrom) and node.level:
                    base = (*place[: len(place) - node.level], *filter(None, (node.module or "").split(".")))
                    graph.add_edges_from((place, each) for each in (base, *((*base, a.name) for a in node.names)))
    assert len(graph) > 100 and list(nx.simple_cycles(graph)) == []


def test_only_the_adapters_and_the_emulator_know_torch():
    pattern = re.compile(r"""^\s*(import|from) .*torch|modules(\.get\(|\[)"torch|"PyTorch"[^ ]""", re.MULTILINE)
    knowing = {
        path.relative_to(ROOT).parts[1] for path in ROOT.glob("inspector/*/**/*.py") if pattern.search(path.read_text())
    }
    # The model tells which library a kernel is from by its symbol.
    assert knowing == {"integrations", "emulator", "model"}


def test_a_type_checker_catches_misspellings(tmp_path):
    pytest.importorskip("mypy")
    shutil.copytree(ROOT / "inspector", tmp_path / "cudagraph_inspector")
    lines = ["cgi.capture(print, wramup=1)", "cgi.load('a').nodes[0]['gird']", "cgi.nonsense"]
    lines += ["result: cgi.Verification = cgi.capture(print, warmup=1).verify()", "cgi.load('a').nodes[0]['grid']"]
    (tmp_path / "use.py").write_text("\n".join(["import cudagraph_inspector as cgi", *lines]))
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--config-file",
        ROOT / "pyproject.toml",
        "--follow-imports=silent",
        "use.py",
    ]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert re.findall(r"use.py:(\d): error", printed) == ["2", "3", "4"], printed


def test_importing_loads_nothing_heavy_and_files_open_without_cuda():
    code = f"""
        print([name for name in ("cuda.bindings", "IPython", "torch", "ipywidgets", "networkx") if name in sys.modules])
        import cudagraph_inspector.render.html
        sys.modules["cuda"] = sys.modules["cuda.bindings"] = None
        print(cgi.load({str(ROOT / "tests/recordings/torch_mlp.plain.dot.gz")!r}).to_svg().count('class="node '))
        print(cgi.capture(lambda: 42).output)
        cgi.render.html.to_html(cgi.Snapshot())
        print(hasattr(cgi, "widgets"))
    """
    assert run_python(code, device=False).splitlines() == ["[]", "9", "42", "False"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The folder that it is unpacked in."""
    pytest.importorskip("build")
    source, site = tmp_path_factory.mktemp("wheel") / "source", tmp_path_factory.mktemp("site-packages")
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "tests", "*.egg-info", "__pycache__"))
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    zipfile.ZipFile(next(source.glob("dist/*.whl"))).extractall(site)
    for folder, place in (("inspector", "."), ("widgets", "widgets"), ("examples", "examples")):
        wanted = (path.relative_to(source / folder) for path in (source / folder).rglob("*.*") if path.suffix != ".cu")
        assert [path for path in wanted if not (site / "cudagraph_inspector" / place / path).exists()] == []
    return site


def test_the_wheel_runs_the_headless_demo_outside_the_checkout_with_no_system_graphviz(wheel, tmp_path):
    site, tools = wheel, tmp_path / "bin"
    tools.mkdir()
    for tool in ("cc", "as", "ld"):
        (tools / tool).symlink_to(shutil.which(tool))
    environment = {**os.environ, "PYTHONPATH": str(site), "PATH": str(tools), "XDG_CACHE_HOME": str(tmp_path)}
    code = "import cudagraph_inspector.frontends.cli as cli; print(cli.__file__)"
    code += "; cli.main(['demo', '--headless', '-o', 'out.html'])"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout.startswith(str(site)) and "5 nodes" in done.stdout, done.stderr
    assert "toy.scale(x, gain)" in (tmp_path / "out.html").read_text()


@pytest.mark.parametrize(
    "name",
    [
        "tour",
        "mistakes",
        "debugging",
        pytest.param("pytorch", marks=pytest.mark.libraries),
        pytest.param("serving", marks=pytest.mark.libraries),
        pytest.param("cuda_c", marks=pytest.mark.libraries),
        pytest.param("cudnn", marks=pytest.mark.gpu),
    ],
)
def test_an_example_notebook_runs(name, tmp_path):
    if needed := {"cudnn": "cudnn", "pytorch": "transformers", "serving": "torch", "cuda_c": "cupy"}.get(name):
        pytest.importorskip(needed)
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(ROOT / "examples" / f"{name}.ipynb", 4)
    nbclient.NotebookClient(
        notebook, timeout=120, store_widget_state=False, resources={"metadata": {"path": tmp_path}}
    ).execute()
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        errors = [output.ename for output in cell.outputs if output.output_type == "error"]
        assert errors == (["CaptureError"] if "raises-exception" in cell.metadata.get("tags", []) else [])
        printed = "".join(output.get("text", "") for output in cell.outputs)
        assert not re.search(r"\w+Warning: |torch/_inductor", printed), printed
        if re.match(r"%%cudagraph(?!.*--(quiet|blockers))", cell.source):
            assert any("data:image/svg+xml" in output.get("data", {}).get("text/html", "") for output in cell.outputs)


@pytest.mark.emulator
@pytest.mark.parametrize(
    "page",
    [
        "reference.md",
        "notebook.md",
        "debugging.md",
        *(pytest.param(each, marks=pytest.mark.libraries) for each in ("emulator.md", "watching.md")),
    ],
)
def test_the_manuals_examples_run(page, tmp_path):
    pytest.importorskip({"emulator.md": "torch", "watching.md": "cuda.core"}.get(page, "numpy"))
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    # The example of a test is run from the wheel, below.
    blocks = [block for block in blocks if "def test_" not in block]
    code = "\n".join([f"import os; os.chdir({str(tmp_path)!r})", *blocks, "print('ran')"])
    assert blocks and run_python(code, device=False).endswith("ran\n")


@pytest.mark.emulator
@pytest.mark.libraries
def test_the_readmes_cell_runs(nb, torch):
    (cell,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    nb.run("model = torch.nn.Linear(256, 2).cuda()\nopt = torch.optim.Adam(model.parameters(), capturable=True)")
    nb.run(cell)
    assert nb["step"].verify().ok


@pytest.mark.emulator
@pytest.mark.libraries
def test_the_commands_in_the_readme_and_the_ci_page_run_from_the_wheel(wheel, tmp_path):
    pytest.importorskip("torch")
    pages = (ROOT / "README.md").read_text() + (ROOT / "docs/watching.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", pages, re.DOTALL)
    (tmp_path / "test_model.py").write_text(next(block for block in blocks if "def test_" in block))
    (tmp_path / "train.py").write_text(TRAIN)
    for name in ("dump", "before", "after"):
        shutil.copy(ROOT / "tests/recordings/torch_mlp.verbose.dot.gz", tmp_path / f"{name}.dot")
    environment, printed = {**os.environ, "PYTHONPATH": str(wheel)}, ""
    for program, *words in map(
        str.split, re.findall(r"^((?:cudagraph-inspector|pytest) [^#\n]*)", pages, re.MULTILINE)
    ):
        command = [sys.executable, "-m", program.replace("-", "_"), *words]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        printed += done.stdout + done.stderr
    assert "1 graph checked · 1 replay" in printed and "1 passed" in printed and str(wheel) in printed
    assert {"graph.html", "watch.html"} <= {path.name for path in tmp_path.iterdir()}


def test_the_manuals_links_lead_somewhere():
    for page in (*ROOT.glob("*.md"), ROOT / "tests/README.md", *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            assert (path := page.parent / target if target else page).exists(), (page.name, target)
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else ()
            assert anchor in ("", *(re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings)), (
                page.name
            )


@pytest.mark.emulator
@pytest.mark.libraries
def test_the_readme_opens_with_real_output():
    command, *lines = re.search(r"```console\n\$ (.*?)\n```", (ROOT / "README.md").read_text(), re.DOTALL)[
        1
    ].splitlines()
    done = subprocess.run(
        [sys.executable, "-m", "cudagraph_inspector", *command.split()[1:]], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 1 and len(lines) > 3 and all(line in done.stderr for line in lines), done.stderr
