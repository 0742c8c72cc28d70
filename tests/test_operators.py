"""A seeded sample of torch's op_db gives the CPU's values, in float32 and bfloat16, eagerly and replayed."""

import collections

import pytest

from support import bare_sweep, operator_sweep

# A GPU differs from the CPU wherever torch leaves a result open, as with ties and the signs of eigenvectors.
pytestmark = [pytest.mark.libraries, pytest.mark.emulator]


def test_no_operator_is_wrong_in_silence_or_fails_with_a_bare_error():
    pytest.importorskip("torch")
    pytest.importorskip("expecttest")
    found = collections.defaultdict(list)
    for verdict, line in operator_sweep.sweep(["100"], samples_each=2):
        found[verdict].append(line)
    assert [line for verdict in operator_sweep.FAULTS for line in found[verdict]] == []
    assert len(found["right"]) > 250, {verdict: len(lines) for verdict, lines in found.items()}


def test_a_watch_changes_nothing_where_its_hooks_lie_over_torchs_own_kernels():
    pytest.importorskip("torch")
    pytest.importorskip("expecttest")
    outcomes, differing = bare_sweep.differences(["20", "isin", "bucketize", "searchsorted", "pow"], samples_each=1)
    assert differing == []
    assert sum(outcome.startswith("[") for outcome in outcomes.values()) > 100
