"""Run samples of torch's own op_db and module_db with and without the hooks, and list where they differ.

For all of them: `python -c "from support.hooked_or_not import *; print(differences('cpu', 1000, 3))"`, in tests/.
Importing torch's test tools changes its global settings, so this needs a process of its own.
"""

import contextlib
import copy
import functools
import itertools
import random
import warnings
import zlib

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import cudagraph_inspector as cgi
from cudagraph_inspector.integrations.pytorch import hooks

# Their results are whatever the memory held.
UNDEFINED = ("empty", "new_empty", "resize_", "resize_as_")


class Marked(torch.Tensor):
    pass


KINDS = {
    "plain": lambda tensor: tensor,
    "subclass": lambda tensor: tensor.as_subclass(Marked),
    "wrapper": lambda tensor: TwoTensor(tensor, tensor.clone()),
}


def account(value):
    """All that a program could tell apart."""
    if isinstance(value, TwoTensor):
        return "wrapper", account(value.a), value.requires_grad
    if not isinstance(value, torch.Tensor):
        return repr(value)
    history = (value.requires_grad, type(value.grad_fn).__name__, value._is_view(), value.is_conj())
    strides = value.stride() if value.layout is torch.strided else value.layout
    dense = value.detach().to_dense().as_subclass(torch.Tensor).cpu()
    contents = torch.empty(dense.shape, dtype=dense.dtype).copy_(dense).view(-1).view(torch.uint8)
    return type(value), value.dtype, value.shape, strides, history, zlib.crc32(contents.numpy())


def outcome(function, given, kind, differentiates):
    def prepared(tensor):
        fresh = KINDS[kind if tensor.layout is torch.strided else "plain"](tensor.detach().clone())
        return fresh.requires_grad_(differentiates and tensor.requires_grad)

    torch.default_generator.manual_seed(0)
    for generator in torch.cuda.default_generators:
        generator.manual_seed(0)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            args, kwargs = tree_map_only(torch.Tensor, prepared, given)
            results = tree_leaves(function(*args, **kwargs))
            leaves, ends = (
                [each for each in values if isinstance(each, torch.Tensor) and each.requires_grad]
                for values in (tree_leaves((args, kwargs)), results)
            )
            if leaves and ends:
                results += torch.autograd.grad(ends, leaves, list(map(torch.ones_like, ends)), allow_unused=True)
            found = tree_map(account, (results, tree_leaves(args)))
        except Exception as error:
            found = type(error), str(error).partition("\n")[0]
    return found, sorted({(each.category.__name__, each.filename, each.lineno) for each in warned})


def operator_cases(info, device, count, draw):
    types = sorted(info.supported_dtypes(device), key=str)
    for dtype in dict.fromkeys([torch.float32] * (torch.float32 in types) + draw.sample(types, min(len(types), 1))):
        differentiates = info.supports_autograd and dtype in info.supported_backward_dtypes(device)
        samples = list(itertools.islice(info.sample_inputs(device, dtype, requires_grad=differentiates), 6 * count))
        for sample in draw.sample(samples, min(count, len(samples))):
            given = (sample.input, *sample.args), sample.kwargs
            yield f"{info.full_name} {dtype}", info.op, given, True
            if info.inplace_variant:
                yield f"{info.full_name} {dtype} in place", info.inplace_variant, given, False
    for mistake in itertools.islice(info.error_inputs(device), count) if info.error_inputs_func else ():
        sample = mistake.sample_input
        yield f"{info.full_name} refused", info.op, ((sample.input, *sample.args), sample.kwargs), False


def module_cases(info, device, count, draw):
    def run(making, *args, **kwargs):
        made_with = copy.deepcopy((making.args, making.kwargs))
        return info.module_cls(*made_with[0], **made_with[1]).to(device)(*args, **kwargs)

    samples = info.module_inputs_func(info, device=device, dtype=torch.float32, requires_grad=True, training=True)
    for sample in draw.sample(samples := [each for each in samples if each.forward_input], min(count, len(samples))):
        given = sample.forward_input.args, sample.forward_input.kwargs
        yield info.name, functools.partial(run, sample.constructor_input), given, True


@contextlib.contextmanager
def hooked(device):
    """On the CPU as a capture has them, and on the GPU as a watch has."""
    heard = []

    def listener(operator, given, call, on_gpu):
        heard[:] = [operator]
        return call()

    with cgi.watch() as watch, hooks.listening(listener, on_host=device == "cpu"):
        yield
    assert heard and not watch.findings


def differences(device, entries, samples, seed=0):
    """How many calls gave a result, and the ones that differ, for so many operators and a fifth as many modules."""
    draw, cases = random.Random(seed), []
    operators = [info for info in op_db if not info.name.startswith((*UNDEFINED, "jiterator"))]
    for cases_of, infos, count in ((operator_cases, operators, entries), (module_cases, module_db, entries // 5)):
        for info in draw.sample(infos, min(count, len(infos))):
            cases += cases_of(info, device, samples, draw)
    cases = [(name, function, given, kind, flag) for name, function, given, flag in cases for kind in KINDS]
    # The first run has the warnings that come once, and tells which results are the same each time.
    first, expected = ([outcome(*case[1:]) for case in cases] for _ in range(2))
    with hooked(device):
        found = [outcome(*case[1:]) for case in cases]
    compared = [each for each in zip(cases, first, expected, found, strict=True) if each[1][0] == each[2][0]]
    differing = [(case[0], case[3], then, now) for case, _, then, now in compared if then != now]
    return sum(not isinstance(then[0][0], type) for _, _, then, _ in compared), differing
