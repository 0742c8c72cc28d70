"""Run a generated program eagerly and under a watch. `python -m support.judge.verdicts SEED` shows one."""

import contextvars
import gc
import os
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import cudagraph_inspector as cgi

from .programs import Program, generate


class Verdict(NamedTuple):
    """A program is wrong if its values differ from its eager twin's, or if it raises where its twin does not."""

    seed: int
    program: Program
    is_wrong: bool
    faults: list[str]

    @property
    def is_mistaken(self):
        return self.is_wrong != bool(self.faults)

    def __str__(self):
        about = f"seed {self.seed}: {self.program.shape}, {self.program.fault} from step {self.program.start}"
        return f"{about}: {'wrong' if self.is_wrong else 'right'}, {self.faults or 'no finding'}"


def _results(script, variables, **names):
    sys.modules.pop("judged_library", None)
    variables |= {"__name__": "__main__", **names}
    try:
        with warnings.catch_warnings(action="ignore"):
            contextvars.copy_context().run(exec, compile(script.read_text(), str(script), "exec"), variables)
    finally:
        # Restoring the whole environment would also drop what the emulator set as Triton was first imported.
        os.environ.pop("JUDGE_GAIN", None)
    return variables["results"]


def judge(seed, verify=False):
    import torch

    program, variables = generate(seed), {}
    with tempfile.TemporaryDirectory() as folder:
        (packages := Path(folder, "site-packages")).mkdir()
        (packages / "judged_library.py").write_text(program.library)
        (script := Path(folder, "program.py")).write_text(program.main)
        with mock.patch.object(sys, "path", [str(packages), *sys.path]):
            expected = _results(script, {}, EAGER=True, DEVICE="cpu")
            # cuBLAS sets itself up on each thread's first product, which a capture cannot record.
            warm = torch.ones(2, 2, device="cuda", requires_grad=True)
            (warm @ warm).sum().backward()
            watch = cgi.Watch(verify=verify, announce=lambda finding: None)
            try:
                with watch:
                    got = _results(script, variables, EAGER=False, DEVICE="cuda")
            except RuntimeError:
                got = []
            faults = [f"{finding.rule}: {finding.message}" for finding in watch.findings.faults]
    torch.cuda.synchronize()
    # A graph's record holds its module's variables, and those hold the graph.
    variables.clear()
    if program.shape == "compiled":
        torch.compiler.reset()
    gc.collect()
    is_right = len(got) == len(expected) and np.allclose(got, expected, rtol=1e-4, atol=1e-4)
    return Verdict(seed, program, not is_right, faults)


if __name__ == "__main__":
    cgi.emulator.install()
    verdict = judge(int(sys.argv[1]), verify="--verify" in sys.argv)
    print(verdict.program.library, verdict.program.main, verdict, sep="\n")
