"""Compare the device with the CPU over torch's own samples of its operators: eagerly, backward and replayed.

operator_sweep.py runs this in a process of its own, since importing op_db changes torch's settings for good.
"""

import contextlib
import ctypes
import functools
import itertools
import logging
import random
import sys
import warnings

import cudagraph_inspector as cgi

if __name__ == "__main__":
    cgi.emulator.install()

import torch
from cuda.bindings import driver as cuda
from torch.testing._internal import common_methods_invocations as samples_module
from torch.utils._pytree import tree_leaves, tree_map

from cudagraph_inspector.emulator import computations

TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 4e-2}
# Their results are uninitialised, or depend on what lies beside a view, which a copy to the CPU leaves behind.
_UNDEFINED = ("empty", "new_empty", "resize", "as_strided")
# op_db lists these for CUDA too, and then skips them.
_CPU_ONLY = ("sparse.mm", "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu")
OPERATORS = {op.full_name: op for op in samples_module.op_db if not op.name.startswith(_UNDEFINED + _CPU_ONLY)}
# It would seed the generator around each call, which hides that an operator draws, and which a capture refuses.
samples_module.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
_STREAM = torch.cuda.Stream()


class _Admissions(logging.Handler):
    """What the emulator has said that it cannot compute."""

    def __enter__(self):
        self.said = []
        computations._reported.clear()
        logging.getLogger("cudagraph_inspector.emulator").addHandler(self)
        return self.said

    def __exit__(self, *_):
        logging.getLogger("cudagraph_inspector.emulator").removeHandler(self)

    def emit(self, record):
        self.said.append(record.getMessage())


def _on_cpu(value, widens=False):
    if isinstance(value, torch.Tensor):
        copy = value.detach().to("cpu", copy=True)
        return (copy.float() if widens and copy.dtype == torch.bfloat16 else copy).requires_grad_(value.requires_grad)
    if isinstance(value, str | torch.device) and str(value).startswith("cuda"):
        return "cpu"
    return torch.float32 if widens and value is torch.bfloat16 else value


def _results(op, arguments):
    """The outputs, and the gradients of a sum of them in which each element has its own weight."""
    first, args, kwargs = arguments
    outputs = tree_leaves(op(first, *args, **kwargs))
    leaves = [each for each in tree_leaves(arguments) if getattr(each, "requires_grad", False)]
    varying = [each for each in outputs if getattr(each, "requires_grad", False) and each.layout is torch.strided]
    if leaves and varying:
        weights = [
            (torch.arange(each.numel(), device=each.device) % 3 + 1).view(each.shape).to(each.dtype) for each in varying
        ]
        outputs += torch.autograd.grad(varying, leaves, weights, allow_unused=True)
    return [each.detach() if isinstance(each, torch.Tensor) else each for each in outputs]


def _scale(values):
    """Where terms cancel, the error is in proportion to the usual size of a result."""
    inexact = [each for each in values if torch.is_tensor(each) and (each.is_floating_point() or each.is_complex())]
    sizes = [each.cdouble().abs().nan_to_num(0, 0).median().item() for each in inexact if each.numel()]
    return max(1, min(sizes, default=1))


def _difference(found, references, tolerance):
    def plain(value):
        return value.cpu().to_dense() if isinstance(value, torch.Tensor) else value

    for reference in references:
        try:
            values = tree_map(plain, (found, reference))
            torch.testing.assert_close(
                *values, rtol=tolerance, atol=tolerance * _scale(values[1]), equal_nan=True, check_dtype=False
            )
            return None
        except AssertionError as error:
            difference = " ".join(str(error).split())
    return difference


class _NotCaptured(Exception):
    pass


@contextlib.contextmanager
def _capturing(graph):
    torch.cuda.synchronize()
    with torch.cuda.stream(_STREAM):
        graph.capture_begin(capture_error_mode="relaxed")
        try:
            yield
        except Exception as error:
            # torch recovers only by ending a capture that is whole.
            cuda.cuStreamEndCapture(_STREAM.cuda_stream)
            cuda.cuStreamBeginCapture(_STREAM.cuda_stream, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
            ctypes.CDLL(None).cudaGetLastError()
            raise _NotCaptured(error) if "captur" in str(error).lower() else error from None
        finally:
            graph.capture_end()


def _replayed(op, arguments):
    """The inputs are zero during the capture, so only a replay that reads them can be right."""
    tensors = [each for each in tree_leaves(arguments) if getattr(each, "is_cuda", False)]
    storages = [each.untyped_storage() for each in tensors if each.layout is torch.strided]
    saved = [each.clone() for each in storages]
    for each in storages:
        each.fill_(0)
    graph = torch.cuda.CUDAGraph()
    with _capturing(graph):
        outputs = _results(op, arguments)
    for each, values in zip(storages, saved, strict=True):
        each.copy_(values)
    graph.replay()
    return tree_map(_on_cpu, outputs)


def _kind_of(error):
    return "admitted" if "emulated device" in str(error) else "bare error"


def _judge(op, sample, dtype):
    arguments, references = (sample.input, sample.args, sample.kwargs), []
    state = torch.get_rng_state()
    for widens in (False, True)[: 1 + (dtype == torch.bfloat16)]:
        with contextlib.suppress(Exception):
            references.append(_results(op, tree_map(functools.partial(_on_cpu, widens=widens), arguments)))
    if not references or not torch.equal(state, torch.get_rng_state()):
        return "no reference", ""
    with _Admissions() as said:
        try:
            if difference := _difference(_results(op, arguments), references, TOLERANCES[dtype]):
                return ("admitted", said[0]) if said else ("wrong", difference)
            difference = _difference(_replayed(op, arguments), references, TOLERANCES[dtype])
        except _NotCaptured as error:
            return "right, and not captured", str(error)
        except Exception as error:
            return _kind_of(error), repr(error)
    return ("right", "") if not difference else ("admitted", said[0]) if said else ("wrong in a replay", difference)


def verdicts(name, samples_each, seed=0):
    """For a few samples in each type: the verdict, and a line about it."""
    op = OPERATORS[name]
    for dtype in (each for each in TOLERANCES if op.supports_dtype(each, "cuda")):
        # Rounding in half precision moves the kinks of a gradient.
        has_gradient = dtype == torch.float32 and op.supports_autograd and dtype in op.supported_backward_dtypes("cuda")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.manual_seed(seed)
            samples = list(itertools.islice(op.sample_inputs("cuda", dtype, has_gradient, set_seed=False), 24))
            for sample in random.Random(seed).sample(samples, min(samples_each, len(samples))):
                verdict, detail = _judge(op, sample, dtype)
                yield verdict, f"{name}, {dtype}: {detail.partition(chr(10))[0][:200]} {sample.summary()[:300]}"


def main(samples_each, chosen):
    """Prints the names of the operators, and then each one's name as it begins and its verdicts."""
    names = chosen or list(OPERATORS)
    if len(chosen) == 1 and chosen[0].isdigit():
        names = random.Random(0).sample(sorted(OPERATORS), int(chosen[0]))
    print("names", *names, sep="\t")
    for name in names:
        print("begins", name, sep="\t", flush=True)
        try:
            for verdict, line in verdicts(name, samples_each):
                print(verdict, " ".join(line.split()), sep="\t", flush=True)
        except Exception as error:
            print(_kind_of(error), f"{name}: {error!r:.300}", sep="\t", flush=True)
        torch.cuda.synchronize()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
