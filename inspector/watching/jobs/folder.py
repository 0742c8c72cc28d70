"""The private folder in which a job's processes leave what they have seen."""

import contextlib
import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import filelock
import msgspec

from ...model.collectives import RankLog
from ...model.findings import Finding, Gap
from ...model.formats import ranks_json
from ...model.formats.files import open_file
from ...model.trace import Trace

# It outlives a crash, and ends when the pipe from the job's first process closes.
_JANITOR = 'exec 3<&0; (read line <&3; rm -rf -- "$0") &'
# A brief trace has no graphs.
_KINDS = ("whole", "brief")


class Settings(msgspec.Struct):
    """The flags of `run` that hold for every process."""

    output: str | None = None
    emulate: bool = False
    devices: int | None = None
    halt: bool = False
    verify: bool = False
    ops: bool = True
    ignore: list[str] = []


class JobFolder:
    """Each process has one trace in it, and each rank a journal of its launches."""

    def __init__(self, path: str) -> None:
        self.path = Path(path)
        self.settings = msgspec.json.decode((self.path / "settings").read_bytes(), type=Settings)
        self._janitor: int | None = None

    @classmethod
    def create(cls, settings: Settings) -> "JobFolder":
        path = tempfile.mkdtemp(prefix="cudagraph-job-")
        Path(path, "settings").write_bytes(msgspec.json.encode(settings))
        folder = cls(path)
        if os.name == "posix":
            reading, folder._janitor = os.pipe()
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            subprocess.run(["/bin/sh", "-c", _JANITOR, path], stdin=reading, start_new_session=True, **quiet)  # type: ignore[call-overload]
            os.close(reading)
        return folder

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        if self._janitor is not None:
            os.close(self._janitor)
            self._janitor = None

    @property
    def exists(self) -> bool:
        """Not for a child that outlives the run."""
        return self.path.is_dir()

    def locked(self) -> contextlib.AbstractContextManager[object]:
        """Raises if the folder is gone, which filelock would make again."""
        self.path.stat()
        return filelock.FileLock(self.path / "lock")

    def is_first_with(self, finding: Finding) -> bool:
        name = hashlib.sha256(ascii(finding.identity).encode()).hexdigest()
        try:
            (self.path / f"{name}.said").touch(exist_ok=False)
        except OSError as error:
            return not isinstance(error, FileExistsError)
        return True

    def halt(self) -> None:
        (self.path / "halted").touch()

    @property
    def is_halted(self) -> bool:
        return (self.path / "halted").exists()

    def save_trace(self, process: str, trace: Trace, is_brief: bool = False) -> None:
        trace.save(self.path / f"{_KINDS[is_brief]}-{process}.json")

    def traces(self, but: str, is_brief: bool = False) -> list[Trace]:
        paths = (each for each in sorted(self.path.glob(f"{_KINDS[is_brief]}-*.json")) if not each.stem.endswith(but))
        return [each for each in map(open_file, paths) if isinstance(each, Trace)]

    def bytes_of_traces(self) -> int:
        return sum(each.stat().st_size for each in self.path.glob(f"{_KINDS[False]}-*.json"))

    def journal(self, process: str, log: RankLog) -> ranks_json.Journal:
        return ranks_json.Journal(self.path / f"{process}-{log.began}.ranks", log)

    def journal_sizes(self) -> list[int]:
        return [each.stat().st_size for each in sorted(self.path.glob("*.ranks"))]

    def rank_logs(self) -> list[RankLog]:
        return list(map(ranks_json.read_journal, sorted(self.path.glob("*.ranks"))))

    def gaps(self) -> list[Gap]:
        notes = (each.read_text() for each in self.path.glob("unfollowed"))
        return [Gap(line, "unfollowed-process") for each in notes for line in each.splitlines()]
