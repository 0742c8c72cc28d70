"""Run torch's op_db on the emulated driver with the emulator's kernels off, and print all that each call does.

Nothing computes then, but the inspector's hooks lie directly over torch's CUDA kernels, as they do on a GPU.
bare_sweep.py runs this with a watch and without one, and compares the two.
"""

import contextlib
import ctypes
import faulthandler
import io
import itertools
import logging
import random
import re
import sys
import warnings
import zlib

import cudagraph_inspector as cgi

cgi.emulator.install()

import torch  # noqa: E402
from cuda.bindings import driver as cuda  # noqa: E402
from torch.testing._internal import common_methods_invocations as samples_module  # noqa: E402
from torch.utils._pytree import tree_leaves, tree_map  # noqa: E402

from cudagraph_inspector.emulator import capture, work  # noqa: E402
from cudagraph_inspector.emulator.libraries import torch_kernels  # noqa: E402
from cudagraph_inspector.integrations.pytorch.dispatch import EMULATORS_KERNELS  # noqa: E402

# It would seed the generator around each call, which a capture refuses.
samples_module.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
_launches = io.StringIO()


def _operators():
    """It is no variable, since a watch would search all of op_db at each capture."""
    return {op.full_name: op for op in samples_module.op_db if not op.name.startswith("jiterator")}


def _go_bare():
    for library in torch_kernels._libraries:
        library._destroy()
    EMULATORS_KERNELS.clear()
    logging.disable(logging.WARNING)
    submit = capture.submit

    def noting(stream, job):
        is_kernel = isinstance(job, work.Kernel)
        launch = zlib.crc32(f"{job.function.name}{job.grid}".encode()) if is_kernel else job.type.name
        _launches.write(f" {launch}")
        return submit(stream, job)

    capture.submit = noting


def _on_device(value):
    if isinstance(value, torch.Tensor):
        return value.detach().cuda().requires_grad_(value.requires_grad)
    return "cuda" if isinstance(value, str | torch.device) and str(value) == "cpu" else value


def _with_numbers(arguments):
    """op_db seldom gives a number for a tensor, and torch wraps one in ways of its own."""
    first, args, kwargs = arguments
    if torch.is_tensor(first) and args and torch.is_tensor(args[0]):
        yield 2, args, kwargs
        yield first, (2.5, *args[1:]), kwargs


def _calls(op, samples_each):
    """The samples are made on the CPU, since making them takes kernels that compute."""
    draw, types = random.Random(op.full_name), sorted(op.supported_dtypes("cuda"), key=str)
    for dtype in dict.fromkeys([torch.float32] * (torch.float32 in types) + draw.sample(types, min(len(types), 1))):
        torch.manual_seed(0)
        has_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes("cuda")
        try:
            samples = list(itertools.islice(op.sample_inputs("cpu", dtype, has_gradient, set_seed=False), 24))
        except RuntimeError:
            # The CPU lacks this type.
            continue
        for sample in draw.sample(samples, min(samples_each, len(samples))):
            arguments = sample.input, sample.args, sample.kwargs
            for given in (arguments, *_with_numbers(arguments)):
                yield f"{dtype} {type(given[0]).__name__} {[type(arg).__name__ for arg in given[1]]}", given


def _run(op, arguments):
    first, args, kwargs = arguments
    results = tree_leaves(op(first, *args, **kwargs))
    leaves, ends = (
        [value for value in values if getattr(value, "requires_grad", False) and value.layout is torch.strided]
        for values in (tree_leaves(arguments), results)
    )
    if leaves and ends:
        results += torch.autograd.grad(ends, leaves, list(map(torch.ones_like, ends)), allow_unused=True)
    return [
        (result.dtype, tuple(result.shape), result.device.type, type(result.grad_fn).__name__)
        if torch.is_tensor(result)
        else type(result).__name__
        for result in results
    ]


@contextlib.contextmanager
def _capturing(stream):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        graph.capture_begin(capture_error_mode="relaxed")
        try:
            yield
        except Exception:
            # torch recovers only by ending a capture that is whole. The C functions go unseen by the watch.
            runtime, handle, ended = ctypes.CDLL(None), ctypes.c_void_p(stream.cuda_stream), ctypes.c_void_p()
            runtime.cudaStreamEndCapture(handle, ctypes.byref(ended))
            runtime.cudaStreamBeginCapture(handle, int(cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
            runtime.cudaGetLastError()
            raise
        finally:
            graph.capture_end()


def _outcome(op, given, around):
    """The results' types or the error, and every launch."""
    try:
        arguments = tree_map(_on_device, given)
        _launches.seek(0), _launches.truncate()
        with around:
            found = _run(op, arguments)
    except Exception as error:
        found = type(error).__name__, re.sub(r"0x\w+", "", str(error).partition("\n")[0][:200])
    torch.cuda.synchronize()
    return f"{found}{_launches.getvalue()}"


def main(samples_each, is_watched, chosen):
    names = chosen or list(_operators())
    if chosen and chosen[0].isdigit():
        names = list(dict.fromkeys(random.Random(0).sample(sorted(_operators()), int(chosen[0])) + chosen[1:]))
    print("names", *names, sep="\t")
    _go_bare()
    warnings.simplefilter("ignore")
    watch = cgi.Watch(announce=lambda finding: None) if is_watched else None
    # With a graph alive, the watch checks every operator's operands against that graph's memory.
    stream, graph, buffer = torch.cuda.Stream(), torch.cuda.CUDAGraph(), torch.ones(4, device="cuda")
    with torch.cuda.graph(graph):
        buffer += 1
    for name in names:
        print("begins", name, sep="\t", flush=True)
        faulthandler.dump_traceback_later(60, exit=True)
        for index, (about, given) in enumerate(_calls(op := _operators()[name], samples_each)):
            graph.replay()
            for where, around in (("eager", contextlib.nullcontext()), ("captured", _capturing(stream))):
                print("outcome", f"{name} #{index} {where} {about}: {_outcome(op, given, around)}", sep="\t")
        for finding in watch.findings if watch else ():
            if finding.rule == "watch-failed":
                print("outcome", f"{name} watch: {finding.message}", sep="\t")
        if watch:
            watch.clear()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2] == "watched", sys.argv[3:])
