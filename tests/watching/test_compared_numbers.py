"""A number that the captured code only compares with literals is frozen only if an outcome changes."""

import types

import pytest

import cudagraph_inspector as cgi

pytestmark = pytest.mark.libraries


def compared(x, params):
    return x * 2 if params.offset > 0 else x * 3


def compared_twice(x, params):
    if params.offset > 0 and params.offset < 10:
        return x * 2
    return x * 3


def compared_and_used(x, params):
    return x * params.offset if params.offset > 0 else x


def compared_through_a_name(x, params):
    return x * offset if (offset := params.offset) > 0 else x


def compared_in_a_comprehension(x, params):
    return sum([x * offset for offset in [params.offset] if offset > 0], x)


def compared_by_a_helper(x, params):
    return scaled_if_positive(x, params.offset)


def scaled_if_positive(x, factor):
    return x * factor if factor > 0 else x


@pytest.mark.parametrize("offset", [0, 3, 20])
@pytest.mark.parametrize(
    "forward",
    [
        compared,
        compared_twice,
        compared_and_used,
        compared_through_a_name,
        compared_in_a_comprehension,
        compared_by_a_helper,
    ],
)
def test_it_fails_exactly_if_the_values_are_wrong(torch, forward, offset):
    x, params = torch.ones(2).cuda(), types.SimpleNamespace(offset=5)
    with cgi.watch() as watch:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = forward(x, params)
        params.offset = offset
        graph.replay()
    is_wrong = y.tolist() != forward(x, params).tolist()
    assert [finding.rule for finding in watch.findings] == ["frozen-value"] * is_wrong


def test_a_shape_on_another_line_is_not_taken_for_the_old_value(torch):
    cache, params = torch.zeros(4, 16, 8).cuda(), types.SimpleNamespace(longest=16)
    rows, slots, values = torch.arange(2).cuda(), torch.arange(2).cuda(), torch.ones(2, 8).cuda()

    def forward():
        cache[rows, slots] = values
        return cache[:, : params.longest].sum(1)

    with cgi.watch() as watch:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            forward()
        params.longest = 2
        graph.replay()
    (finding,) = watch.findings
    assert finding.subject == "params.longest" and "index_put" not in finding.message
