"""`run` follows a job's processes, gives one verdict for them all, and leaves nothing behind."""

import sys

import pytest

import cudagraph_inspector as cgi
from support.programs import EMULATE, RIGHT, python

RUN = ["-m", "cudagraph_inspector", "run", *EMULATE]
ANYWAY = [*RUN, "--strict", "--ignore", "nothing-checked"]
# Says whether its process is watched, before and after it imports a GPU library.
PROBE = """
import importlib.util, os, sys
def probe(name):
    importlib.util.find_spec("cuda.bindings")
    before = "cudagraph_inspector" in sys.modules
    import cuda.bindings.driver
    watcher = sys.modules.get("cudagraph_inspector.watching.watcher")
    print(name, before, bool(watcher and watcher.WATCHER.hub.logs), flush=True)
if __name__ == "__main__":
    probe(sys.argv[1])
"""
STARTS_SCRIPT = "import os; os.system('bash go.sh')"
STARTS = """
import multiprocessing, os, subprocess, sys, probe
if __name__ == "__main__":
    subprocess.run([sys.executable, "probe.py", "subprocess"])
    subprocess.run([sys.executable, "probe.py", "own-environment"], env={"PYTHONPATH": "."})
    os.system(f"{sys.executable} probe.py shell")
    os.waitpid(os.posix_spawn(sys.executable, [sys.executable, "probe.py", "posix_spawn"], {}), 0)
    os.chmod("tool", 0o755), subprocess.run(["./tool", "executable"], env={})
    os.environ["PYTHONPATH"] = "."
    for way in ("spawn", "forkserver"):
        child = multiprocessing.get_context(way).Process(target=probe.probe, args=[way])
        child.start(), child.join()
"""


@pytest.mark.parametrize("through", [[], [sys.executable]], ids=["script", "command"])
def test_a_child_is_watched_however_it_starts_once_it_imports_a_gpu_library(tmp_path, through):
    (tmp_path / "probe.py").write_text(PROBE), (tmp_path / "starts.py").write_text(STARTS)
    (tmp_path / "tool").write_text(f"#!{sys.executable}{PROBE}")
    done = python(*ANYWAY, *through, "starts.py", cwd=tmp_path)
    ways = ("subprocess", "own-environment", "shell", "posix_spawn", "executable", "spawn", "forkserver")
    assert (done.returncode, done.stdout.splitlines()) == (0, [f"{way} False True" for way in ways]), done.stderr


def test_a_child_keeps_its_own_sitecustomize_and_its_path(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("mine = 7")
    code = "import sys, sitecustomize; print(sitecustomize.mine, sys.path); sys.exit(5)"
    plain, followed = (
        python(*way, "-c", code, cwd=tmp_path, PYTHONPATH=str(tmp_path)) for way in ([], [*ANYWAY, "python"])
    )
    assert (followed.returncode, followed.stdout[:2]) == (5, "7 ") and "startup" not in followed.stdout
    assert python(*ANYWAY, sys.executable, "-c", code, cwd=tmp_path, PYTHONPATH=str(tmp_path)).stdout == plain.stdout


@pytest.mark.parametrize(
    ("start", "is_gap"),
    [
        ("subprocess.run([sys.executable, '-I', '-c', 'token = \"k7Qm2\"'])", True),
        ("os.system(f'PYTHONPATH=k7Qm2 {sys.executable} -c pass')", True),
        ("os.system(f'PYTHONPATH=src:$PYTHONPATH {sys.executable} -c pass')", False),
        ("subprocess.run([sys.executable, '-c', 'pass', '-I'])", False),
        ("subprocess.run([sys.executable, os.devnull, '-E'])", False),
        ("subprocess.run(['true', 'python', '-I'])", False),
    ],
)
def test_strict_fails_on_a_process_that_is_out_of_reach(tmp_path, start, is_gap):
    (tmp_path / "job.py").write_text(f"import os, subprocess, sys\n{start}")
    done = python(*ANYWAY, "job.py", cwd=tmp_path)
    assert (done.returncode, "was not watched" in done.stderr) == (is_gap, is_gap) and "k7Qm2" not in done.stderr


@pytest.mark.parametrize(
    "command",
    [["bash", "-e", "go.sh"], ["./go.sh", "--fast"], ["sh", "-c", "./go.sh 1"], ["python", "-c", STARTS_SCRIPT]],
)
@pytest.mark.parametrize(
    ("line", "is_gap"),
    [("export PYTHONPATH=k7Qm2", True), ('export PYTHONPATH="src:${PYTHONPATH}"', False), (" # PYTHONPATH=old", False)],
)
def test_a_shell_script_that_replaces_the_path_is_a_gap(tmp_path, command, line, is_gap):
    (script := tmp_path / "go.sh").write_text(f"#!/bin/sh\n{line}\n{sys.executable} -c 'print(7)'")
    script.chmod(0o755)
    done = python(*ANYWAY, *command, cwd=tmp_path)
    assert (done.returncode, done.stdout, ":$PYTHONPATH" in done.stderr) == (is_gap, "7\n", is_gap), done.stderr
    assert "k7Qm2" not in done.stderr


@pytest.mark.parametrize(("head", "mode", "says"), [("", 0o755, "no #! line"), ("#!/bin/sh", 0o644, "not executable")])
def test_a_shell_script_that_cannot_start_is_not_taken_for_python(tmp_path, head, mode, says):
    (script := tmp_path / "go.sh").write_text(f"{head}\necho 7")
    script.chmod(mode)
    done = python(*RUN, "./go.sh", cwd=tmp_path)
    assert done.returncode == 2 and says in done.stderr and "bash ./go.sh" in done.stderr


@pytest.mark.parametrize(
    ("words", "says"), [(["no-such-command"], "no such command on PATH"), (["--devices", "0", "true"], "from 1 up")]
)
def test_a_bad_command_line_is_refused(tmp_path, words, says):
    done = python(*RUN, *words, cwd=tmp_path)
    assert done.returncode == 2 and says in done.stderr


@pytest.mark.libraries
def test_a_fault_of_several_children_is_said_once_and_outlives_them(tmp_path):
    (tmp_path / "worker.py").write_text(f"{RIGHT}rebind_and_replay(); os.kill(os.getpid(), 9)")
    (tmp_path / "job.py").write_text(
        "import os, runpy, torch\n"
        "for rank in range(3):\n"
        "    os.waitpid(pid, 0) if (pid := os.fork()) else runpy.run_path('worker.py')"
    )
    done = python(*RUN, "-o", "job.json", sys.executable, "job.py", cwd=tmp_path)
    # As it happens, and in the verdict.
    assert done.returncode == 1 and done.stderr.count("warning rebound-variable") == 2, done.stderr
    assert "3 graphs checked" in done.stderr and "was killed" in done.stderr
    assert [each.name for each in tmp_path.glob("*.json")] == ["job.json"] and len(
        cgi.load(tmp_path / "job.json").report
    ) == 1


ON_TWO_DEVICES = """
import functools, sys, torch
graphed = functools.partial(torch.compile, mode="reduce-overhead")
whole, part = (graphed, lambda f: f) if sys.argv[1] == "whole" else (lambda f: f, graphed)
first, second = part(lambda t: t * 2), part(lambda t: t + 1)
both = whole(lambda a, b: (first(a), second(b)))
for _ in range(4):
    print(*(each.sum().item() for each in both(torch.ones(4, device="cuda:0"), torch.zeros(4, device="cuda:1"))))
"""


@pytest.mark.libraries
@pytest.mark.skipif(not EMULATE, reason="it needs two devices")
@pytest.mark.parametrize(
    ("compiled", "status", "says"), [("whole", 1, "works on several devices"), ("parts", 0, "2 graphs checked")]
)
def test_a_compiled_function_on_two_devices_is_named_and_its_remedy_works(tmp_path, compiled, status, says):
    (tmp_path / "job.py").write_text(ON_TWO_DEVICES)
    done = python(*RUN, "--devices", "2", "job.py", compiled, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (status, "8.0 4.0\n" * 4) and says in done.stderr, done.stderr
