"""Stock vLLM on the emulated device: the right engine is clean, and each planted fault is named."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from settings import ENGINE, ENVIRONMENT, LENGTHS, PROMPTS
from tiny_llama import save_model

import cudagraph_inspector as cgi

SERVE = Path(__file__).with_name("serve.py")
RUN = [Path(sys.executable).with_name("cudagraph-inspector"), "run", "--emulate", "--source", "vllm", "-o", "run.json"]
PATIENCE_SECONDS = 1200


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One folder for all runs, so that they share what vLLM has compiled."""
    return tmp_path_factory.mktemp("vllm")


@contextlib.contextmanager
def job(folder, *words):
    (folder / "run.json").unlink(missing_ok=True)
    with (folder / "printed.txt").open("w") as printed:
        options = {"cwd": folder, "env": os.environ | ENVIRONMENT, "stdout": printed, "stderr": subprocess.STDOUT}
        with subprocess.Popen([*RUN, *words], start_new_session=True, **options) as process:
            try:
                yield process
                process.wait(PATIENCE_SECONDS)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                print((folder / "printed.txt").read_text())


def run(folder, *words):
    """Returns the exit status, the lines that were printed, and the trace."""
    with job(folder, *words) as process:
        pass
    return process.returncode, (folder / "printed.txt").read_text().splitlines(), cgi.load(folder / "run.json")


@pytest.mark.parametrize(
    ("mode", "flags"), [("full", []), ("default", ["--strict", "--verify"]), ("two-ranks", ["--devices", "2"])]
)
def test_the_right_engine_is_clean(folder, mode, flags):
    status, lines, trace = run(folder, *flags, SERVE, mode)
    assert "RIGHT" in lines and not trace.report and not status
    names = [graph.snapshot.name for graph in trace.graphs]
    assert "graphs[num_tokens=4]" in names and len(set(names)) == len(names)
    assert "model.model.layers[1].mlp.down_proj.weight" in {buffer.name for buffer in trace.graphs[-1].snapshot.buffers}
    if "--verify" in flags:
        assert trace.totals.compared >= sum(graph.replays > 0 for graph in trace.graphs) == 6


# A run takes a minute, so faults that do not hide each other share one. Each has its rule and its subject.
FAULTS = [
    {
        "slots_go_to_a_new_tensor": ("stale-input", "slot_mapping"),
        "positions_are_reallocated": ("rebound-variable", "positions"),
        "scale_is_set_late": ("frozen-value", "impl.scale"),
    },
    {"padding_keeps_old_slots": ("stale-padding", "slot_mapping")},
    {
        "metadata_is_cloned": ("freed-buffer", "seq_lens"),
        "workspace_grows": ("freed-buffer", "softmax_segm_output"),
        "weight_is_replaced": ("freed-buffer", "down_proj.weight"),
    },
    {"attention_waits_for_the_gpu": ("capture-invalidated", ".item()")},
]


@pytest.mark.parametrize("faults", FAULTS, ids=lambda faults: next(iter(faults)))
def test_planted_faults_are_named(folder, faults):
    flags = ["--verify"] if "padding_keeps_old_slots" in faults else []
    report = run(folder, *flags, SERVE, "full", *faults)[2].report
    assert all(finding.rule != "watch-failed" for finding in report)
    for rule, subject in faults.values():
        assert any(finding.rule == rule and subject in finding.message for finding in report), (rule, subject)


def complete(port, server):
    request = {"prompt": PROMPTS[0], "max_tokens": LENGTHS[0], "temperature": 0, "return_token_ids": True}
    deadline = time.monotonic() + PATIENCE_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)
        with contextlib.suppress(ConnectionError), contextlib.closing(connection):
            connection.request("POST", "/v1/completions", json.dumps(request), {"Content-Type": "application/json"})
            return json.load(connection.getresponse())["choices"][0]["token_ids"]
        time.sleep(1)
    return None


def test_the_server_answers_and_stops_at_ctrl_c(folder):
    expected = save_model(folder / "tiny")[0]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = [
        f"--{name.replace('_', '-')}={json.dumps(value) if isinstance(value, dict) else value}"
        for name, value in (ENGINE | {"host": "127.0.0.1", "port": port}).items()
    ]
    with job(folder, "--strict", "--verify", "vllm", "serve", "tiny", *options) as server:
        assert complete(port, server) == expected
        os.killpg(server.pid, signal.SIGINT)
    trace = cgi.load(folder / "run.json")
    assert trace.totals.compared and not trace.report and not trace.report.omissions and not server.returncode
