"""`doctor --self-test` runs each check of examples/self_test.py in a subprocess, so that one crash hides no other."""

import argparse
import importlib.util
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from ... import __version__
from ...driver import availability
from ...emulator import libraries
from ...errors import InspectorError
from ...examples import self_test
from ...integrations import NAMES, OLDEST, builds
from ...integrations.library import release_of
from ...model.formats.files import write_atomically
from ...model.snapshot import EMULATED
from ...model.wording import printable

PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"
_SECONDS = 180
# Each child takes half a gigabyte of the GPU's memory, and more of the host's.
_MOST_CHILDREN = 6
_PACKAGES = ("cuda-", "cupti", "cupy", "nvidia-", "numpy", "torch", "triton", "warp-lang")


class Outcome(NamedTuple):
    """The result of one check. `reason` is one line, and `output` is all that a failed check printed."""

    name: str
    status: str
    seconds: float = 0.0
    reason: str = ""
    output: str = ""


def run(args: argparse.Namespace) -> int:
    if not args.emulate and (obstacle := availability.obstacle()):
        raise InspectorError(f"The self-test needs a GPU, and {obstacle.reason}. Add --emulate to try it without one.")
    if args.output and not Path(args.output).parent.is_dir():
        raise InspectorError(f"Cannot write {args.output}: there is no such folder.")
    progress = sys.stderr if args.format == "json" else sys.stdout
    machine = _machine(args.emulate)
    print(f"Running {len(self_test.CHECKS)} checks on the {machine['device']} device.", file=progress, flush=True)
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_CHILDREN))
    try:
        running = [pool.submit(_run_if_possible, name, args.emulate) for name in self_test.CHECKS]
        for outcome in (future.result() for future in as_completed(running)):
            line = f"{outcome.status:<9}{outcome.name:<28}{outcome.reason}".rstrip()
            print(printable(line), file=progress, flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    outcomes = [future.result() for future in running]
    counts = {status: sum(outcome.status == status for outcome in outcomes) for status in (PASSED, FAILED, SKIPPED)}
    checks = [outcome._asdict() for outcome in outcomes]
    report = json.dumps({"ok": not counts[FAILED], **machine, "checks": checks}, indent=2)
    if args.output:
        write_atomically(Path(args.output), report)
        print(f"{args.output} has the versions, and all that the failed checks printed.", file=progress)
    elif counts[FAILED]:
        print("Run it again with -o FILE for a report that has all that the failed checks printed.", file=progress)
    summary = ", ".join(f"{count} {status}" for status, count in counts.items())
    print(f"{summary}, on the {machine['device']} device.", file=progress)
    if args.format == "json":
        print(report)
    return int(bool(counts[FAILED]))


def _machine(emulate: bool) -> dict[str, object]:
    installed = {str(package.name).lower(): package.version for package in metadata.distributions()}
    return {
        "version": __version__,
        "device": EMULATED if emulate else availability.device_name(0),
        "driver": None if emulate else availability.version_text(availability.driver_version()),
        "python": platform.python_version(),
        "platform": platform.platform(),
        "packages": {name: installed[name] for name in sorted(installed) if name.startswith(_PACKAGES)},
    }


def _run_if_possible(name: str, emulate: bool) -> Outcome:
    for module in self_test.CHECKS[name].needs:
        if reason := _why_unusable(module, emulate):
            return Outcome(name, SKIPPED, reason=f"{module} {reason}")
    return run_check(name, emulate)


def _why_unusable(module: str, emulate: bool) -> str | None:
    if module not in NAMES:
        return None if importlib.util.find_spec(module) else "is not installed"
    if (build := builds.installed(module)) is None:
        return "is not installed"
    if build.version and release_of(build.version) < OLDEST[module]:
        return f"{build.version} is too old"
    if module == "torch" and not build.cuda:
        return "is not a build for CUDA"
    obstacle = libraries.obstacle(module) if emulate else None
    return obstacle and f"cannot be emulated: {obstacle}"


def run_check(name: str, emulate: bool) -> Outcome:
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="cudagraph-self-test-") as folder:
        script, log = shutil.copy(self_test.__file__, folder), Path(folder, "output.txt")
        # The checks are asserts, which PYTHONOPTIMIZE would take out.
        environment = {**os.environ, "PYTHONOPTIMIZE": "", "PYTHONFAULTHANDLER": "1", "PYTHONUNBUFFERED": "1"}
        command = [sys.executable, script, name, *(["--emulate"] if emulate else [])]
        with log.open("w") as file:
            try:
                status = subprocess.run(command, env=environment, stdout=file, stderr=file, timeout=_SECONDS).returncode
            except subprocess.TimeoutExpired:
                status = None
        # The report may be sent to others, and a path holds the user's name.
        output = log.read_text(errors="replace").replace(folder + os.sep, "").replace(f"{Path.home()}{os.sep}", "~/")
    seconds = round(time.monotonic() - started, 1)
    if status == 0:
        return Outcome(name, PASSED, seconds)
    return Outcome(name, FAILED, seconds, _reason(status, output), output)


def _reason(status: int | None, output: str) -> str:
    if status is None:
        return f"it did not end in {_SECONDS} s"
    if status < 0:
        return f"it was ended by a signal: {signal.strsignal(-status)}"
    # A bare assert has no message, so quote its source line.
    failed = re.findall(r"^    (assert .*)\n(?:[ ^~]+\n)?AssertionError$", output, re.MULTILINE)
    return failed[-1] if failed else (output.strip() or f"exit status {status}").splitlines()[-1]
