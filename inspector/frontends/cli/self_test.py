"""Run the checks of examples/self_test.py, each in a child process, so that one crash hides nothing."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from ...examples import self_test

PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"
_SECONDS = 180


class Outcome(NamedTuple):
    """`reason` is one line, and `output` all that a failed check printed."""

    name: str
    status: str
    seconds: float = 0.0
    reason: str = ""
    output: str = ""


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
        output = log.read_text(errors="replace")
    seconds = round(time.monotonic() - started, 1)
    if status == 0:
        return Outcome(name, PASSED, seconds)
    return Outcome(name, FAILED, seconds, _reason(status, output), output)


def _reason(status: int | None, output: str) -> str:
    if status is None:
        return f"it did not end in {_SECONDS} s"
    if status < 0:
        return f"it was ended by a signal: {signal.strsignal(-status)}"
    return (output.strip() or f"exit status {status}").splitlines()[-1]
