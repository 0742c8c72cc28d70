"""Start, signal and wait for the processes of a job."""

import contextlib
import ctypes
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Container, Mapping
from pathlib import PurePath

import psutil

# How long the first process's helpers, such as multiprocessing's resource tracker, get to notice that it has ended.
GRACE_SECONDS = 5.0
_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_MAY_CAPTURE = re.compile(r"python.*|(ba|da|z)?sh")
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


class Processes:
    """The running command and its descendants. Signals act on it as they would with no parent in between."""

    def __init__(self, command: list[str], environment: Mapping[str, str]) -> None:
        self.was_asked_to_stop = False
        # A shell may have left children to this process, such as the `tee` of its output.
        self._inherited_children = set(psutil.Process().children(recursive=True))
        # Orphans become children of this process, so that none goes unnoticed.
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        if os.name == "posix":
            # A launcher may have left SIGCHLD ignored, and then there would be no exit status to wait for.
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        die_with_parent = (lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)) if os.name == "posix" else None
        self._first = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=die_with_parent)
        if os.name == "posix":
            self._witness = _start_witness()
            for name in _PASSED_ON:
                signal.signal(signal.Signals[name], self._pass_on)

    def wait(self) -> int:
        """Wait for the first process and return its return code, which is negative for a signal."""
        if os.name != "posix":
            return self._first.wait()
        while self._first.returncode is None:
            pid, status = os.wait()
            if pid == self._first.pid:
                self._first.returncode = os.waitstatus_to_exitcode(status)
        self._witness.communicate()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        return self._first.returncode

    def wait_for_the_rest(self) -> bool:
        """Wait briefly, and tell whether every process that could capture a graph has ended.

        Others are left running.
        """
        deadline = time.monotonic() + GRACE_SECONDS
        with contextlib.suppress(KeyboardInterrupt):
            while self._living() and time.monotonic() < deadline:
                time.sleep(0.02)
        return not any(map(_MAY_CAPTURE.fullmatch, self._living().values()))

    def kill(self, pids: Container[int]) -> None:
        """Send SIGKILL, since a hung rank may hold the GIL forever and would run no handler of a gentler signal."""
        for process in self._living():
            if process.pid in pids:
                with contextlib.suppress(psutil.Error):
                    process.kill()

    def _living(self) -> dict[psutil.Process, str]:
        """Return the job's live processes, each with the name of its program."""
        found = {}
        for process in set(psutil.Process().children(recursive=True)) - self._inherited_children:
            with contextlib.suppress(psutil.NoSuchProcess):
                about = process.as_dict(["status", "exe", "name"])
                if about["status"] != psutil.STATUS_ZOMBIE:
                    found[process] = PurePath(about["exe"] or about["name"]).name
        return found

    def _pass_on(self, number: int, frame: object) -> None:
        """Forward a signal, unless it went to the whole process group, as Ctrl-C does, and so has arrived already."""
        if self._first.returncode is not None:
            return
        self.was_asked_to_stop |= number in (signal.SIGINT, signal.SIGTERM)
        try:
            self._witness.wait(0.1)
            self._witness.communicate()
            self._witness, was_for_group = _start_witness(), True
        except subprocess.TimeoutExpired:
            was_for_group = False
        with contextlib.suppress(ProcessLookupError):
            if not was_for_group or os.getpgid(self._first.pid) != os.getpgrp():
                os.kill(self._first.pid, number)


def _start_witness() -> "subprocess.Popen[bytes]":
    """Start a process that dies only from a signal to the whole group. Nothing else shows a signal's target."""
    return subprocess.Popen(["/bin/sh", "-c", "read line"], stdin=subprocess.PIPE)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))
