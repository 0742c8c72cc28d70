"""Hold the emulated device to the CPU over torch's op_db.

From tests/, `python -m support.operator_sweep` goes through all of it. Give names for some, or a number for a sample.
"""

import collections
import subprocess
import sys
from pathlib import Path

FAULTS = ("wrong", "wrong in a replay", "bare error", "crashed")
_VERDICTS = (*FAULTS, "right", "right, and not captured", "admitted", "no reference")


def sweep(chosen, samples_each, module="support.operators", *options):
    """Each verdict, and a line about it. A crash or a fault ends its process, and a new one takes the rest."""
    while True:
        command = [sys.executable, "-m", module, str(samples_each), *options, *chosen]
        names, current = [], None
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[1]) as worker:
            for kind, *rest in (line.rstrip("\n").split("\t") for line in worker.stdout):
                if kind == "names":
                    names = rest
                elif kind == "begins":
                    (current,) = rest
                elif kind in (*_VERDICTS, "outcome"):
                    yield kind, rest[0]
        if worker.returncode:
            yield "crashed", f"{current}: exit status {worker.returncode}"
        if not current or not (chosen := names[names.index(current) + 1 :]):
            return


if __name__ == "__main__":
    counts = collections.Counter()
    for verdict, line in sweep(sys.argv[1:], 4):
        counts[verdict] += 1
        if verdict not in ("right", "no reference"):
            print(f"{verdict}: {line}", flush=True)
    print(dict(counts))
    sys.exit(any(counts[each] for each in FAULTS))
