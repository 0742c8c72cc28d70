"""Real ranks of torch.distributed under `run`: what is said of a hang, and when."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.render import overview
from support.programs import python

pytestmark = [pytest.mark.libraries, pytest.mark.emulator]

RUN = ["-m", "cudagraph_inspector", "run", "--emulate", "--devices", "2"]
EXAMPLE = Path(__file__).parents[2] / "examples" / "two_rank_hang.py"
# The ranks are forked from one process, which has paid for importing torch.
JOB = """
import ctypes, os, sys, torch, torch.distributed as dist
import cudagraph_inspector as cgi
def work(rank):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", f"file://{{os.getcwd()}}/store", rank=rank, world_size=2)
    x, graph = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
    def step():
        doubled = x * 2
        dist.all_reduce(doubled, async_op=True).wait()
        return doubled + 1
    step()
    with torch.cuda.graph(graph):
        y = step()
    graph.replay()
    assert y[0].item() == 5
{}
torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
"""
LAUNCH = JOB.splitlines()[-1]
# Where the emulated NCCL raises, a real one would wait. A launch that waits for room in the queue keeps the GIL.
PARTS_AND_WAITS = """
    try:
        graph.replay() if rank else dist.all_reduce(x[:3])
        torch.cuda.synchronize()
    finally:
        ctypes.PyDLL(None).sleep(200)
"""


def test_the_example_is_diagnosed_under_torchrun(tmp_path):
    launcher = ["torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    done = python(*RUN, "-o", "job.json", *launcher, EXAMPLE, cwd=tmp_path)
    job = cgi.load(tmp_path / "job.json")
    (finding,) = job.report.faults
    manual = " ".join((EXAMPLE.parents[1] / "docs" / "jobs.md").read_text().split())
    assert done.returncode and finding.message in manual and finding.message in done.stderr
    assert [(each.snapshot.name, each.ranks) for each in job.graphs] == [("graphs[64]", (0, 1)), ("graphs[8]", (0, 1))]
    (lanes,) = overview.data(job)["ranks"]
    assert lanes["pair"] and [each["columns"][1][0]["label"] for each in lanes["lanes"]] == ["graphs[64]", "graphs[8]"]


@pytest.mark.parametrize("launch", [LAUNCH, "work(1 if os.fork() else 0)"], ids=["workers", "the script is a rank"])
def test_halt_ends_ranks_that_hang(tmp_path, launch):
    (tmp_path / "job.py").write_text(JOB.format(PARTS_AND_WAITS).replace(LAUNCH, launch))
    done = python(*RUN, "--halt", "job.py", cwd=tmp_path)
    assert done.returncode == 1 and done.stderr.count("error rank-mismatch: Rank 1 replays `graph`") == 2, done.stderr
    assert "2 graphs checked" in done.stderr


def test_a_hang_is_in_the_file_while_the_job_goes_on_hanging(tmp_path):
    (tmp_path / "job.py").write_text(JOB.format(PARTS_AND_WAITS))
    with subprocess.Popen([sys.executable, *RUN, "-o", "job.json", "job.py"], cwd=tmp_path) as job:
        try:
            deadline, saved = time.monotonic() + 150, tmp_path / "job.json"
            while not (saved.exists() and cgi.load(saved).report.faults) and time.monotonic() < deadline:
                time.sleep(0.2)
            assert job.poll() is None
        finally:
            # torch has its children follow it.
            job.kill()
    assert [each.rule for each in cgi.load(saved).report.faults] == ["rank-mismatch"]


def test_a_collective_is_a_node_that_tools_run_only_on_all_ranks(tmp_path):
    tools = """
    from cudagraph_inspector.debug import all_ranks
    ours = cgi.capture(step)
    (node,) = (each for each in ours.snapshot.nodes if "collectives" in each)
    assert str(*node["collectives"]) == "all_reduce of 8 float32, sum, in group 0 (ranks 0 and 1)", node
    assert node["frames"][-1].line and "write" in {use.access for use in node["uses"]}, node
    assert ours.verify().ok and ours.find_nan() is None and ours.profile(replays=2)
    all_ranks.PATIENCE_SECONDS = 0.2
    for tool in (ours.verify, ours.step, ours.find_nan, ours.profile) if rank else ():
        try:
            tool()
        except cgi.InspectorError as error:
            print("refused" * ("every rank of group 0" in str(error)), flush=True)
    dist.barrier()
    all_ranks.PATIENCE_SECONDS = 60
    assert ours.verify().ok
    ours.close()
    try:
        dist.destroy_process_group()
    except cgi.ReplayError:
        graph.reset()
        dist.destroy_process_group()
        os.write(1, b"destroyed\\n")
    """
    (tmp_path / "job.py").write_text(JOB.format(tools))
    done = python(*RUN, "--halt", "-o", "job.json", "job.py", cwd=tmp_path)
    assert done.stdout.split() == ["refused"] * 4 + ["destroyed"] * 2, done.stderr
    (finding,) = cgi.load(tmp_path / "job.json").report.faults
    assert (done.returncode, finding.rule, finding.subject, finding.ranks) == (1, "holds-communicator", "graph", (0, 1))
