"""A sample of the generated programs. benchmarks/accuracy.py runs thousands of others."""

import pytest

from support.judge.verdicts import judge

pytestmark = [pytest.mark.libraries, pytest.mark.emulator]


@pytest.mark.parametrize("seed", range(36))
def test_a_program_fails_exactly_when_its_values_differ_from_its_eager_twins(torch, seed):
    verdict = judge(seed, verify=seed % 3 == 0)
    assert not verdict.is_mistaken, verdict
    assert verdict.program.fault or not verdict.is_wrong, verdict
