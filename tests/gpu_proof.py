"""All that needs a GPU, unattended and in under ten minutes: `python tests/gpu_proof.py`.

It runs the suite with --gpu, real workloads and planted faults included, and the benchmarks. It keeps the workloads'
snapshots in tests/snapshots/gpu, and puts the Llama among them into the tour and the README. Commit what it changed,
and CI is held to it. It uses this interpreter, which needs the package installed, and says first what else it lacks.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cudagraph_inspector.driver import availability
from support.workloads import GPU_SNAPSHOTS, KEEP_IN

ROOT = Path(__file__).parents[1]
# Modules and their packages. Without one its tests are skipped, which must not count as passing.
NEEDED = {
    **{name: name for name in ("pytest", "hypothesis", "nbclient", "ipykernel", "torch", "torchvision", "triton")},
    "transformers": "transformers",
    "cupy": "cupy-cuda13x",
    "warp": "warp-lang",
    "tensordict": "tensordict",
    "cudnn": "nvidia-cudnn-frontend",
}
PYTEST = ["-m", "pytest", "--gpu", "-q", "--tb=short", "-p", "no:cacheprovider"]
# A fault that gets past the inspector ends CUDA for its process, so these have one each.
APART = [
    f"tests/test_{name}.py"
    for name in (
        "workloads",
        "planted_faults",
        "integrations",
        "cudnn",
        "values",
        "known_faults",
        "open_questions",
        "nccl",
    )
]
KEPT_TESTS = "tests/test_kept_snapshots.py"
# The leak test reads the GPU's free memory and the benchmarks its clock, so they run with nothing beside them.
LEAK_TEST = "test_running_one_cell_200_times_leaks_nothing"
THE_REST = [*(f"--ignore={path}" for path in (*APART, KEPT_TESTS)), "-m", "not browser", "-k", f"not {LEAK_TEST}"]
# Each stage's seconds, and its commands, which run side by side.
STAGES = [
    (330, [[*PYTEST, path] for path in APART] + [[*PYTEST, *THE_REST]]),
    (15, [["-m", "support.showcase"]]),
    (45, [[*PYTEST, KEPT_TESTS, f"tests/test_capture.py::{LEAK_TEST}"]]),
    (80, [["benchmarks/resnet.py"]]),
    (100, [["benchmarks/live.py"]]),
]
FEWEST_SNAPSHOTS = 6


def passes(arguments, seconds):
    with tempfile.TemporaryFile("w+") as log:
        try:
            done = subprocess.run([sys.executable, "-u", *arguments], timeout=seconds, cwd=ROOT, stdout=log, stderr=log)
            outcome = f"exit status {done.returncode}"
        except subprocess.TimeoutExpired:
            outcome = f"stopped after {seconds} s"
        log.seek(0)
        output = log.read()
    print(f"## python {' '.join(arguments)}: {outcome}\n{output}", flush=True)
    return outcome == "exit status 0" and "MISSED" not in output


def main():
    if missing := [package for module, package in NEEDED.items() if not importlib.util.find_spec(module)]:
        print(f"Some tests cannot run without: pip install {' '.join(missing)}", file=sys.stderr)
    if obstacle := availability.obstacle():
        print(f"This needs a GPU, and {obstacle.reason}.", file=sys.stderr)
        return 2
    GPU_SNAPSHOTS.mkdir(exist_ok=True)
    os.environ[KEEP_IN] = str(GPU_SNAPSHOTS)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    results = []
    for number, (seconds, commands) in enumerate(STAGES, 1):
        print(f"Stage {number} of {len(STAGES)}, for up to {seconds} s", flush=True)
        with ThreadPoolExecutor(len(commands)) as pool:
            results += pool.map(passes, commands, [seconds] * len(commands))
    kept = len(list(GPU_SNAPSHOTS.glob("*.json.gz")))
    print(f"{sum(results)} of {len(results)} parts passed; {kept} snapshots are in {GPU_SNAPSHOTS.relative_to(ROOT)}.")
    if missing:
        print(f"It is incomplete without {', '.join(missing)}.")
    return int(bool(missing) or not all(results) or kept < FEWEST_SNAPSHOTS)


if __name__ == "__main__":
    sys.exit(main())
