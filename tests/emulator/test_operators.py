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
    outcomes, differing = bare_sweep.differences(["10", "isin", "bucketize", "searchsorted", "pow"], samples_each=1)
    assert differing == []
    assert sum(outcome.startswith("[") for outcome in outcomes.values()) > 50


@pytest.mark.parametrize("number", [2, 2.5, 0.1, 2**24 + 1, 300])
@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "float32", "float64"])
def test_a_plain_tensor_gives_what_a_wrapped_number_does(number, dtype):
    """The emulator computes the outer operator, so the values of this stand-in are held to torch's on the CPU."""
    torch = pytest.importorskip("torch")
    from cudagraph_inspector.integrations.pytorch.dispatch import Schema

    values = torch.tensor([0.1, 1, 2, 2.5, 44, 2**24], dtype=torch.float64).to(getattr(torch, dtype))
    values, aten = values.sort().values, torch.ops.aten
    for op, arguments in (
        (aten.isin.Scalar_Tensor, [number, values]),
        (aten.bucketize.Scalar, [number, values]),
        (aten.searchsorted.Scalar, [values, number]),
    ):
        schema = Schema(op._schema)
        assert schema._call_with_plain_tensor(arguments[:], {}, *schema._wraps) == op(*arguments), op
