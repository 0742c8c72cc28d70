"""`doctor --self-test`, and the script that proves the inspector on a GPU."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from cudagraph_inspector.examples import self_test as checks
from cudagraph_inspector.frontends.cli import main, self_test
from support import settings

PLANTED = """
import os, pathlib, sys
if sys.argv[1] == "crash":
    os.abort()
assert sys.argv[1] == "right", pathlib.Path.home() / "data"
"""


@pytest.mark.emulator
@pytest.mark.libraries
def test_every_check_passes_on_the_emulated_device(tmp_path, capsys):
    status = main(["doctor", "--self-test", "--emulate", "-o", str(tmp_path / "report.json")])
    report = json.loads((tmp_path / "report.json").read_text())
    assert [check["output"] for check in report["checks"] if check["status"] == "failed"] == [] and status == 0
    assert {check["name"] for check in report["checks"] if check["status"] == "passed"} >= {"verify", "cell-magic"}
    assert report["device"] == "emulated" and "0 failed" in capsys.readouterr().out


def test_a_crash_hides_no_other_check_and_a_missing_library_is_skipped(tmp_path, monkeypatch, capsys):
    (tmp_path / "planted.py").write_text(PLANTED)
    needs = {"crash": (), "wrong": (), "absent": ("no_such_library",), "right": ()}
    monkeypatch.setattr(checks, "__file__", str(tmp_path / "planted.py"))
    monkeypatch.setattr(checks, "CHECKS", {name: checks.Check(None, modules) for name, modules in needs.items()})
    assert main(["doctor", "--self-test", "--emulate", "--format", "json"]) == 1
    crash, wrong, absent, right = json.loads(capsys.readouterr().out)["checks"]
    assert [check["status"] for check in (crash, wrong, absent, right)] == ["failed", "failed", "skipped", "passed"]
    assert "signal" in crash["reason"] and wrong["reason"] == "AssertionError: ~/data"


def test_a_failed_assert_is_quoted():
    output = 'Traceback:\n  File "a.py", line 1\n    assert y == 2\n           ^^^^^^\nAssertionError\n'
    assert self_test._reason(1, output) == "assert y == 2"


def test_options_that_cannot_work_are_refused_at_once(tmp_path, capsys):
    assert main(["doctor", "--emulate"]) == 2 and "--self-test" in capsys.readouterr().err
    assert main(["doctor", "--self-test", "--emulate", "-o", str(tmp_path / "none/report.json")]) == 2
    if not settings.on_gpu:
        command = [sys.executable, "-m", "cudagraph_inspector", "doctor", "--self-test"]
        done = subprocess.run(command, capture_output=True, text=True, env={"CUDA_VISIBLE_DEVICES": ""})
        assert done.returncode == 2 and "Add --emulate" in done.stderr


@pytest.mark.emulator
def test_the_proof_goes_on_after_a_crash_and_keeps_its_logs(tmp_path):
    (tmp_path / "test_planted.py").write_text("import os\ndef test_crash(): os.abort()\ndef test_next(): pass")
    (tmp_path / "conftest.py").write_text((Path(__file__).parents[1] / "conftest.py").read_text())
    (tmp_path / "pytest.ini").touch()
    proof = [sys.executable, Path(__file__).parents[1] / "gpu_proof.py", "--emulate", "--out", tmp_path / "out"]
    done = subprocess.run([*proof, tmp_path / "test_planted.py"], capture_output=True, text=True)
    assert done.returncode == 1 and "0 of 1 parts passed" in done.stdout, done.stdout + done.stderr
    (archive,) = (tmp_path / "out").iterdir()
    log = zipfile.ZipFile(archive).read("proof-logs/test_planted.log").decode()
    assert "Aborted" in log and "test_next PASSED" in log
