"""All that needs a GPU, unattended and in under ten minutes: `python tests/gpu_proof.py --out FOLDER`.

It runs `doctor --self-test`, then the suite with --gpu and a process for each file, and last the benchmarks. Logs and
snapshots go into FOLDER/gpu-proof.zip as they come, so a run that is cut short leaves what it had. Unpack that in a
clone and commit all but its logs: CI is then held to the GPU's snapshots, and the tour and the README show its Llama.
It uses this interpreter, which needs the package installed.
"""

import argparse
import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cudagraph_inspector.driver import availability
from support import showcase
from support.workloads import GPU_SNAPSHOTS, KEEP_IN

ROOT = Path(__file__).parents[1]
STAGES = ("self-test", "workloads", "tests", "benchmarks")
# Without one of these, tests are skipped that the proof cannot do without.
NEEDED = ("nbclient", "ipykernel", "torch", "torchvision", "triton", "transformers", "cupy", "cudnn")
OPTIONAL = ("warp", "tensordict", "expecttest", "mypy")
WORKLOADS = ("tests/capturing/test_workloads.py", "tests/integrations/test_cudnn.py")
KEPT_TESTS, FEWEST_SNAPSHOTS = "tests/model/test_kept_snapshots.py", 6
# The leak test reads the GPU's free memory and the benchmarks its clock, so they run with nothing beside them.
LEAK_TEST = "test_running_one_cell_200_times_leaks_nothing"
SELF_TEST_SECONDS, SHOWCASE_SECONDS, BENCHMARK_SECONDS, SECONDS_TO_STOP = 150, 30, 120, 10
PASSED, FAILED, CUT_SHORT, NOT_RUN = "passed", "FAILED", "CUT SHORT", "NOT RUN"
# pytest's exit statuses.
TESTS_FAILED, NO_TESTS = 1, 5


class Proof:
    """Runs commands, and keeps their logs and the snapshots in one archive."""

    def __init__(self, out, logs, emulate):
        self.logs, self.emulate = logs, emulate
        # What the emulated device makes must never pass for a GPU's.
        self.archive = out / ("emulated-proof.zip" if emulate else "gpu-proof.zip")
        self.snapshots = logs / "emulated-snapshots" if emulate else GPU_SNAPSHOTS
        self.snapshots.mkdir(exist_ok=True)
        self.results = {}
        self.is_stopping = False
        self._saving = threading.Lock()
        path = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
        self._environment = {**os.environ, KEEP_IN: str(self.snapshots), "PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}

    def save(self):
        files = {f"proof-logs/{path.relative_to(self.logs)}": path for path in self.logs.rglob("*.*")}
        if not self.emulate:
            kept = [*GPU_SNAPSHOTS.glob("*.json.gz"), showcase.TOUR, showcase.PICTURE]
            files |= {str(path.relative_to(ROOT)): path for path in kept}
        with self._saving:
            # A kill in the middle of writing must not spoil the last archive.
            with zipfile.ZipFile(partial := self.archive.with_suffix(".partial"), "w", zipfile.ZIP_DEFLATED) as archive:
                for name, path in sorted(files.items()):
                    # A file that is being saved has another name until it is whole.
                    with contextlib.suppress(FileNotFoundError):
                        archive.write(path, name)
            partial.replace(self.archive)

    def say(self, line):
        print(line, flush=True)
        with (self.logs / "summary.txt").open("a") as summary:
            print(line, file=summary)
        self.save()

    def _execute(self, log, arguments, deadline):
        """The exit status, or None if the time ran out."""
        with log.open("a") as file:
            options = {"cwd": ROOT, "env": self._environment, "stdout": file, "stderr": file, "start_new_session": True}
            child = subprocess.Popen([sys.executable, *arguments], stdin=subprocess.DEVNULL, **options)
        try:
            while time.monotonic() < deadline and not self.is_stopping:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    return child.wait(1)
            # After an interrupt, pytest still tells of the failures so far.
            child.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(SECONDS_TO_STOP)
            return None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()

    def run(self, name, arguments, deadline, begun=None):
        """`begun` lists the tests that have begun. After a crash or a lost context, a new process takes the rest."""
        log, started, result = self.logs / f"{name}.log", time.monotonic(), PASSED
        log.touch()
        while started < deadline and not self.is_stopping:
            progress = begun and begun.read_text()
            status = self._execute(log, arguments, deadline)
            if status is None:
                result = CUT_SHORT
            elif status not in ((0, NO_TESTS) if begun else (0,)) or "MISSED" in log.read_text(errors="replace"):
                result = FAILED
            if status in (None, 0, TESTS_FAILED, NO_TESTS) or not begun or begun.read_text() == progress:
                break
        else:
            result = NOT_RUN if result == PASSED else result
        self.results[name] = result
        last_line = log.read_text(errors="replace").strip().rpartition("\n")[2].strip("= ")
        self.say(f"{result:<10}{name:<28}{time.monotonic() - started:4.0f} s  {last_line[:120]}")

    def test(self, path, deadline, selection=f"not {LEAK_TEST}", name=None):
        name = name or Path(path).stem
        (begun := self.logs / f"{name}.begun").touch()
        device = [] if self.emulate else ["--gpu"]
        options = ["-v", "--tb=short", "-p", "no:cacheprovider", f"--resume={begun}", "-m", "not browser"]
        self.run(name, ["-m", "pytest", *device, *options, "-k", selection, path], deadline, begun)


def files_to_test(stages, chosen):
    """The workloads and then the longest files go first, so that none of those is the last to begin."""
    every_file = sorted(ROOT.glob("tests/*/test_*.py"), key=lambda path: -path.stat().st_size)
    others = [name for path in every_file if (name := str(path.relative_to(ROOT))) not in (*WORKLOADS, KEPT_TESTS)]
    return [*(WORKLOADS if "workloads" in stages else ()), *((chosen or others) if "tests" in stages else ())]


def run_stages(proof, stages, chosen, jobs, deadline):
    if "self-test" in stages:
        command = ["-m", "cudagraph_inspector", "doctor", "--self-test", "-o", str(proof.logs / "self-test.json")]
        limit = min(deadline, time.monotonic() + SELF_TEST_SECONDS)
        proof.run("self-test", command + (["--emulate"] if proof.emulate else []), limit)
    reserved = (SHOWCASE_SECONDS if "workloads" in stages else 0) + (BENCHMARK_SECONDS if "benchmarks" in stages else 0)
    with ThreadPoolExecutor(jobs) as pool:
        try:
            list(pool.map(lambda path: proof.test(path, deadline - reserved), files_to_test(stages, chosen)))
        except BaseException:
            proof.is_stopping = True
            raise
    if "workloads" in stages:
        kept = len(list(proof.snapshots.glob("*.json.gz")))
        proof.results["snapshots"] = PASSED if kept >= FEWEST_SNAPSHOTS else FAILED
        proof.say(f"{proof.results['snapshots']:<10}{kept} snapshots were kept, of at least {FEWEST_SNAPSHOTS}")
        if not proof.emulate:
            proof.run("showcase", ["-m", "support.showcase"], deadline)
        proof.test(KEPT_TESTS, deadline)
    if "benchmarks" in stages:
        proof.test("tests/capturing/test_capture.py", deadline, LEAK_TEST, "leaks")
        for name in ("live",) if proof.emulate else ("resnet", "live"):
            proof.run(f"benchmark-{name}", [f"benchmarks/{name}.py"], deadline)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=ROOT / "build", metavar="FOLDER", help="default: build")
    parser.add_argument("--stage", action="append", choices=STAGES, help="run only this stage; it may be repeated")
    parser.add_argument("--seconds", type=float, default=540, help="stop what is running by then (default 540)")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="default: one for each core")
    parser.add_argument("--emulate", action="store_true", help="rehearse on the emulated device")
    parser.add_argument("files", nargs="*", metavar="FILE", help="the files of the stage `tests` (default: all)")
    return parser.parse_args()


def main():
    given, started = parse_arguments(), time.monotonic()
    if not given.emulate and (obstacle := availability.obstacle()):
        print(f"This needs a GPU, and {obstacle.reason}. --emulate rehearses it without one.", file=sys.stderr)
        return 2
    stages = given.stage or (["tests"] if given.files else STAGES)
    needed = [name for name in NEEDED if not (given.emulate and name == "cudnn")]
    missing, left_out = ([name for name in names if not importlib.util.find_spec(name)] for names in (needed, OPTIONAL))
    given.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="gpu-proof-") as logs:
        proof, is_over = Proof(given.out, Path(logs), given.emulate), threading.Event()
        proof.say(f"{', '.join(stages)} on the {'emulated' if given.emulate else availability.device_name(0)} device")
        if missing or left_out:
            proof.say(f"The tests that need {', '.join(missing + left_out)} are skipped, since that is not installed.")

        def keep_saving():
            while not is_over.wait(10):
                proof.save()

        (saver := threading.Thread(target=keep_saving)).start()
        try:
            run_stages(proof, stages, given.files, given.jobs, started + given.seconds)
        finally:
            is_over.set()
            saver.join()
            passed = sum(result == PASSED for result in proof.results.values())
            proof.say(f"{passed} of {len(proof.results)} parts passed. The logs are in {proof.archive}.")
        if is_incomplete := missing and {"workloads", "tests"} & set(stages):
            proof.say(f"The proof is incomplete without {', '.join(missing)}.")
    return int(bool(is_incomplete) or passed < len(proof.results))


if __name__ == "__main__":
    sys.exit(main())
