"""The verdict of `run` holds however the job ends, and whatever it does to its machine."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.frontends.cli import main
from cudagraph_inspector.watching.jobs import channel
from cudagraph_inspector.watching.jobs.startup import sitecustomize as startup
from support.programs import EMULATE, python

RUN = ["-m", "cudagraph_inspector", "run", *EMULATE, "--strict", "-o", "out.json"]
# It needs no torch, and so starts quickly.
WORK = """
from cuda.bindings import driver as cuda
from cudagraph_inspector.examples import toy
def work(is_faulty=False):
    toy.start()
    x, stream, value = toy.Array(4), toy.check(cuda.cuStreamCreate(1)), 1.0
    toy.check(cuda.cuStreamBeginCapture(stream, 2))
    x.fill(value, stream)
    step = toy.check(cuda.cuGraphInstantiate(toy.check(cuda.cuStreamEndCapture(stream)), 0))
    value += is_faulty
    toy.check(cuda.cuGraphLaunch(step, stream))
    toy.check(cuda.cuStreamSynchronize(stream))
"""
START = "import os, resource, shutil, signal, subprocess, sys, tempfile, time\nfrom work import work\n"
WAITS = "work(len(sys.argv) > 1); print(os.getpid(), flush=True); sys.stdin.read()"


def write_job(folder, source):
    (folder / "work.py").write_text(WORK), (folder / "job.py").write_text(START + source)
    (folder / "scratch").mkdir()
    return {"TMPDIR": str(folder / "scratch")}


def run(folder, source):
    done = python(*RUN, "job.py", cwd=folder, **write_job(folder, source))
    return done, cgi.load(folder / "out.json")


@contextlib.contextmanager
def started(folder, source, *arguments):
    """`run`, and the pid of its script, once that has printed it."""
    options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | {"text": True, "process_group": 0}
    environment = os.environ | write_job(folder, source)
    with subprocess.Popen([sys.executable, *RUN, "job.py", *arguments], cwd=folder, env=environment, **options) as job:
        yield job, int(job.stdout.readline())


def eventually(holds):
    deadline = time.monotonic() + 60
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.05)
    return holds()


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


FAULTY_JOBS = {
    "before an exec": """
work(not sys.argv[1:])
sys.argv[1:] or os.execv(sys.executable, [sys.executable, 'job.py', '2'])""",
    "after an exec with a new environment": """
work(bool(sys.argv[1:]))
sys.argv[1:] or os.execle(sys.executable, sys.executable, "job.py", "2", {"HOME": os.path.expanduser("~")})""",
    "in a child that can write no file": """
if os.fork(): os.wait(); work()
else: work(); resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)); work(True); os._exit(0)""",
    "in a child, and then TMPDIR is cleared": """
if os.fork(): os.wait(); shutil.rmtree(tempfile.gettempdir()); work()
else: work(True)""",
    "in a daemon that ends just after the job": """
first = os.getpid()
if os.fork(): work(); sys.exit()
os.setsid(); os.closerange(3, 1000)
while os.getppid() == first: time.sleep(0.01)
work(True)""",
}


@pytest.mark.parametrize("where", FAULTY_JOBS)
def test_a_fault_is_in_the_verdict(tmp_path, where):
    done, job = run(tmp_path, FAULTY_JOBS[where])
    assert done.returncode == 1 and [each.rule for each in job.report.faults] == ["frozen-value"], done.stderr
    assert job.totals.graphs >= 2 and not job.report.omissions


def test_a_right_script_that_restarts_itself_passes(tmp_path):
    done, job = run(tmp_path, "work(); sys.argv[1:] or os.execlp('env', 'env', sys.executable, 'job.py', '2')")
    assert (done.returncode, job.totals.graphs, job.totals.replays) == (0, 2, 2), done.stderr


def test_a_child_that_is_killed_after_an_exec_has_failed_is_an_omission(tmp_path):
    source = "if os.fork(): os.wait(); sys.exit()\nwork()\ntry: os.execv('.', ['x'])\nfinally: os.kill(os.getpid(), 9)"
    done, job = run(tmp_path, source)
    assert done.returncode == 1 and [each.kind for each in job.report.omissions] == ["unfinished-process"]
    assert job.totals.graphs == 1 and not job.report.faults


@pytest.mark.parametrize(("command", "is_omission"), [([sys.executable, "-c", "input()"], True), (["cat"], False)])
def test_a_python_that_outlives_the_job_is_an_omission_and_is_left_running(tmp_path, command, is_omission):
    with started(tmp_path, f"work(); print(subprocess.Popen({command}).pid, flush=True)") as (job, child):
        assert job.wait(60) == is_omission and not has_ended(child)
        assert ("still running when the job ended" in job.communicate("\n")[1]) == is_omission


def test_sigterm_gets_a_verdict(tmp_path):
    with started(tmp_path, WAITS, "faulty") as (job, _):
        job.terminate()
        assert job.wait(60) == 128 + signal.SIGTERM and "1 graph checked" in job.stderr.read()
    report = cgi.load(tmp_path / "out.json").report
    assert [each.rule for each in report.faults] == ["frozen-value"] and "ended by a signal" in str(report.omissions)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_script_gets_each_signal_once(tmp_path, send):
    # Python misses a signal that comes just before a blocking read, so the script polls for its input.
    source = """import select
signal.signal(signal.SIGINT, lambda *_: print('got', flush=True))
work(); print(os.getpid(), flush=True)
while not select.select([0], [], [], 0.05)[0]: pass
"""
    with started(tmp_path, source) as (job, _):
        for _ in range(2):
            send(job.pid, signal.SIGINT)
            assert job.stdout.readline() == "got\n"
            time.sleep(0.3)
        assert (job.communicate()[0], job.returncode) == ("", 0)


def test_sigkill_takes_the_script_along_and_leaves_no_clean_file(tmp_path):
    cgi.Snapshot().save(saved := tmp_path / "out.json")
    with started(tmp_path, WAITS) as (job, script):
        assert cgi.load(saved).report.omissions and eventually(lambda: cgi.load(saved).graphs)
        job.kill()
        assert eventually(lambda: has_ended(script))
    assert main(["check", "--strict", str(saved)]) == 1 and not list((tmp_path / "scratch").iterdir())


def test_an_earlier_page_is_gone_before_the_script_starts(tmp_path):
    (tmp_path / "out.html").write_text("no errors or warnings")
    (tmp_path / "job.py").write_text("print('is not its verdict' in open('out.html').read())")
    assert python("-m", "cudagraph_inspector", "run", "-o", "out.html", "job.py", cwd=tmp_path).stdout == "True\n"


@pytest.mark.parametrize("is_abstract", {channel.HAS_ABSTRACT_SOCKETS, False})
def test_the_parent_hears_only_whole_lines_from_its_own_job(monkeypatch, is_abstract):
    monkeypatch.setattr(channel, "HAS_ABSTRACT_SOCKETS", is_abstract)
    heard = []
    listener = channel.JobListener(channel.Settings(), lambda pid: lambda *message: heard.append((pid, *message)))
    address, _, settings = listener.job.split(" ", 2)
    for job in (listener.job, f"{address} another-token {settings}"):
        with contextlib.closing(startup.connect(job)) as link:
            startup.send(link, "rank 7")
            link.sendall(b"rank 8")
    listener.start(), listener.close()
    assert heard == [(os.getpid(), "rank", b"7")] and listener.has_read_all
    with pytest.raises(ConnectionError):
        startup.connect(listener.job)


@pytest.mark.parametrize(("unseen", "status"), [("pass", 0), ("note_gap(Gap('Left out.', 'skipped-check'))", 1)])
def test_a_server_that_kills_its_worker_at_ctrl_c_is_judged_by_what_that_had_found(tmp_path, unseen, status):
    (tmp_path / "worker.py").write_text(
        f"{START}work()\nfrom cudagraph_inspector.model.findings import Gap\n"
        f"from cudagraph_inspector.watching.watcher import WATCHER\nnote_gap = WATCHER.hub.note_gap\n{unseen}\n"
        "print(flush=True); time.sleep(100)"
    )
    server = """
worker = subprocess.Popen([sys.executable, "worker.py"], stdout=subprocess.PIPE)
worker.stdout.readline()
signal.signal(signal.SIGTERM, lambda *_: worker.kill())
os.kill(os.getppid(), signal.SIGTERM)
worker.wait()
"""
    done = python(*RUN, "job.py", cwd=tmp_path, **write_job(tmp_path, server))
    assert done.returncode == status and "killed as the job was stopped" in done.stderr, done.stderr
