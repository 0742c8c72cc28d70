"""What following a job costs: a child's start, reporting to `run`, and merging the files of many made-up ranks."""

import contextlib
import dataclasses
import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import medians, report

import cudagraph_inspector as cgi
from cudagraph_inspector.frontends.cli import main
from cudagraph_inspector.model.collectives import Collective, CollectiveCall, Group, RankLaunch, RankLog
from cudagraph_inspector.model.location import Location
from cudagraph_inspector.watching.jobs.channel import JobListener, Settings
from cudagraph_inspector.watching.jobs.startup import sitecustomize

KEPT = Path(__file__).parents[1] / "tests" / "snapshots" / "watch-version-2.json"
CAPTURES = """
import sys, torch
x, graphs = torch.ones(4, device="cuda"), [torch.cuda.CUDAGraph() for _ in range(int(sys.argv[1]))]
for graph in graphs:
    with torch.cuda.graph(graph):
        for _ in range(100):
            x += 1
    graph.replay()
"""


def start_of_a_child() -> None:
    job = JobListener(Settings(), lambda pid: print).job
    environments = dict(os.environ), os.environ | sitecustomize.environment(job, os.environ)
    command = [sys.executable, "-c", "import subprocess"]
    plain, followed = medians(*(lambda env=each: subprocess.run(command, env=env) for each in environments), rounds=41)
    report("the delay of a child that uses no GPU / 20 ms", (followed - plain) / 0.02, at_most=1)


def reporting_to_run(graphs: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "run.py").write_text(CAPTURES)
        Path(folder, "own.py").write_text(
            f"import cudagraph_inspector as cgi; cgi.emulator.install(); cgi.watch(){CAPTURES}"
        )
        ways = ["own.py"], ["-m", "cudagraph_inspector", "run", "--emulate", "run.py"]
        commands = ([sys.executable, *way, str(graphs)] for way in ways)
        options = {"cwd": folder, "check": True, "capture_output": True}
        own, run = medians(*(lambda words=words: subprocess.run(words, **options) for words in commands), rounds=3)
    report(f"a script of {graphs} graphs under run / under cgi.watch()", run / own, at_most=1.3)


def save_ranks(folder: Path, size: int) -> list[str]:
    """Each replays 500 times in the whole group and in one of eight ranks, and the last then takes another graph."""
    trace, place, paths = cgi.load(KEPT), Location("train.py", 14, "step"), []
    for rank in range(size):
        groups = Group.of("0", range(size)), Group.of(str(1 + rank // 8), range(rank // 8 * 8, rank // 8 * 8 + 8))
        calls = [
            [CollectiveCall(Collective("all_reduce", n, "float32", each), place, n) for each in groups] for n in (1, 2)
        ]
        usual, odd = (RankLaunch("replay", tuple(each), f"graphs[{n}]", place, 0) for n, each in enumerate(calls))
        trace.ranks = [log := RankLog("job", rank, size, 0.0)]
        log.launches += [usual] * 500 + [odd if rank == size - 1 else usual]
        trace.events = [dataclasses.replace(each, origin=each.origin._replace(rank=rank)) for each in trace.events]
        trace.save(path := folder / f"{size}-{rank}.json")
        paths.append(str(path))
    return paths


def many_ranks() -> None:
    with tempfile.TemporaryDirectory() as name, contextlib.redirect_stdout(printed := io.StringIO()):
        jobs = [save_ranks(Path(name), size) for size in (64, 1024)]
        few, many = medians(*(lambda files=each: main(["check", *files]) for each in jobs), rounds=3)
        sizes = []
        for files in jobs:
            main(["show", *files, "-o", page := f"{name}/job.html"])
            sizes.append(os.path.getsize(page))
    assert "Rank 1023 replays" in printed.getvalue()
    report("merging and checking, 1,024 / 64 ranks", many / few, at_most=20)
    report("their page's size, 1,024 / 64 ranks", sizes[1] / sizes[0], at_most=1.2)


start_of_a_child()
reporting_to_run(2)
reporting_to_run(60)
many_ranks()
