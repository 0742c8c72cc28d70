"""How often a watch fails a right program or passes a wrong one: `python benchmarks/accuracy.py [--verify] [COUNT]`."""

import argparse
import gc
import sys
from pathlib import Path

import cudagraph_inspector as cgi

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.judge.verdicts import judge  # noqa: E402

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("count", type=int, nargs="?", default=2000)
parser.add_argument("--first-seed", type=int, default=1000, help="the tests use the seeds below 1000")
parser.add_argument("--verify", action="store_true")
given = parser.parse_args()

cgi.emulator.install()
import torch._dynamo  # noqa: E402

torch.set_num_threads(1)
gc.freeze()
verdicts = []
for seed in range(given.first_seed, given.first_seed + given.count):
    verdicts.append(verdict := judge(seed, given.verify))
    if verdict.is_mistaken:
        print(verdict, flush=True)
    if len(verdicts) % 100 == 0:
        wrong = sum(verdict.is_wrong for verdict in verdicts)
        print(f"{len(verdicts)} of {given.count} programs, {wrong} of them wrong", file=sys.stderr, flush=True)

targets = {False: 1 if given.verify else 2, True: 2 if given.verify else 5}
for is_wrong, title in ((False, "Right programs that fail"), (True, "Wrong programs that pass")):
    group = [verdict for verdict in verdicts if verdict.is_wrong == is_wrong]
    mistaken = sum(verdict.is_mistaken for verdict in group)
    share = 100 * mistaken / max(len(group), 1)
    outcome = "met" if share <= targets[is_wrong] else "MISSED"
    print(
        f"{title}: {mistaken} of {len(group)}, {share:.1f}% (target {targets[is_wrong]}%: {outcome}; emulated device)"
    )
