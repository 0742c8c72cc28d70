"""The cell did something that a capture cannot record.

Capturing records work without running it, so nothing in the cell can wait for the GPU or read a result: `.item()`,
printing a tensor, indexing with a mask, a synchronize. First-use set-up and autotuning often wait too. A library's own
refusal (`.cpu()`, an optimiser that is not `capturable`, CuPy's `@`) is reported the same way.

The line is certain. For torch, the cause comes from the operator that failed, its operands and the stack; for raw
driver calls, from CUDA's error and the function called. `--blockers` lists all such statements of a cell at once.
Where another thread's call through torch broke the capture, the finding is at that call, and names the thread.

    if loss.item() > 1:
        loss = loss / 2

Instead, keep the choice on the GPU, or read the value after Replay:

    loss = torch.where(loss > 1, loss / 2, loss)
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath

from ..model import wording
from ..model.facts import DEVICE_WAIT, Blocker, CaptureFailure, Facts, OtherThreadCall
from ..model.findings import ERROR, Finding
from ..model.location import Stack
from ..model.mentions import describe_line
from ..model.snapshot import Snapshot
from .rule import Rule
from .words import words_for

RULE = Rule("capture-invalidated", ERROR)

_WARM_UP = "{words.warm_up}, so that it happens before the capture."
_MOVE_OUT = "Do it before {words.capture}."
_READ_LATER = "Read the value after {words.replay}, or keep the choice on the GPU (with torch.where, say)."
_INVALID_VALUE, _UNSUPPORTED, _ISOLATION, _IMPLICIT, _CAPTURED_EVENT = 1, 900, 905, 906, 907
# Libraries raise these errors without breaking the capture. A row has a pattern, what the line does, and the remedy.
_REFUSALS = [
    (
        "capture of step\\(\\).*capturable is False",
        "steps an optimiser that keeps its step count on the CPU",
        "Create the optimiser with capturable=True.",
    ),
    (
        "between CPU and CUDA tensors during CUDA graph capture|capturing, so H2D",
        "copies between ordinary host memory and the GPU, which the library refuses during a capture",
        "Make GPU values before {words.capture} and read results after {words.replay}, or copy with pinned memory.",
    ),
    (
        "calling cuBLAS API during stream capture",
        "calls cuBLAS through CuPy, which CuPy refuses during a capture",
        "Multiply with torch (torch.from_dlpack shares the memory) or with a kernel of your own.",
    ),
    (
        "calling cuRAND API during stream capture",
        "draws random numbers through CuPy, which CuPy refuses during a capture",
        "Draw them before {words.capture} and refill that array in place between replays, or draw them with torch.",
    ),
]
_FILL_OUTSIDE = "Make it on the GPU before {words.capture}, and refill it in place if it changes."
# This table gives what the line does, and the remedy, for each kind of `Blocker`.
_BLOCKERS = {
    "read": ("waits for the GPU to read a value of {operand}, which a capture cannot do", _READ_LATER),
    "anomaly check": (
        "runs backward under anomaly detection, which waits for the GPU to look for NaNs",
        "Turn it off for the capture, or give it check_nan=False.",
    ),
    "download": ("copies between the GPU and host memory, to read {operand}", "Read it after {words.replay}."),
    "upload": ("copies between ordinary host memory and the GPU, to bring {operand} there", _FILL_OUTSIDE),
    "host operand": ("gives `{operator}` an operand that is on the CPU: {operand}", _FILL_OUTSIDE),
    "mask": (
        "indexes with a mask, so the size of the result depends on values, and it waits for the GPU",
        "Keep the shape fixed: use torch.where or masked_fill, and divide by mask.sum() for a mean.",
    ),
    "shape": (
        "calls `{operator}`, whose result has a size that depends on values, so it waits for the GPU",
        "Keep the shape fixed, with torch.where, torch.nonzero_static or an output_size.",
    ),
    "inner wait": (
        "calls `{operator}`, which waits for the GPU inside",
        "If that is set-up on first use, {words.warm_up}. Otherwise use another operator, or leave it out.",
    ),
    "body allocation": (
        "allocates memory in the body of a conditional node, which CUDA does not allow",
        "Allocate it beforehand, and use it again in each pass.",
    ),
    "status": (
        "calls `torch.{operator}`, which waits for the GPU to learn whether it succeeded",
        "Call torch.{operator}_ex, which returns that status beside its result, and check it after {words.replay}.",
    ),
    "solver": (
        "calls `torch.{operator}`, which waits for the GPU to learn whether it succeeded",
        "It has no form that does not wait, so call it outside {words.capture}.",
    ),
    "wait": (
        "waits for the GPU, which a capture cannot do",
        "Remove it, and wait after {words.replay} if you need to.",
    ),
    "optimizer": _REFUSALS[0][1:],
    "other stream": (
        "launches work on a stream that does not wait for this one, so the graph would lack it",
        "Call its wait_stream(torch.cuda.current_stream()) first, and wait for it afterwards.",
    ),
    "old autograd": (
        "runs part of the backward pass on another stream, because an earlier result holds its autograd graph",
        "Delete that tensor, or rebind it to its .detach().",
    ),
}
# These library functions explain a failure when they are on the stack. The key is the file and the function.
_IN_LIBRARIES = {
    ("grad_scaler.py", "_maybe_opt_step"): (
        "steps a GradScaler, which waits for the GPU to learn whether the gradients overflowed",
        "Create the optimiser with fused=True, which decides that on the GPU.",
    ),
    ("graphs.py", "__enter__"): ("begins a capture inside this one", "Take the inner capture out, and keep its body."),
    ("graphs.py", "capture_begin"): ("begins a capture inside this one", "Take the inner capture out."),
    ("graphs.py", "new_fwd"): (
        "calls a module that is graphed already, and so launches another graph, which a capture cannot record",
        "Give the module its own forward method back first, with `del module.forward`.",
    ),
    ("graphs.py", "replay"): (
        "launches another graph, which a capture cannot record",
        "Put that graph's own code here.",
    ),
    ("_tensor_str.py", "_str"): (
        "prints a tensor, and so waits for the GPU to read a value",
        "Print it after {words.replay}.",
    ),
    ("__init__.py", "synchronize"): _BLOCKERS["wait"],
    ("streams.py", "synchronize"): _BLOCKERS["wait"],
}
# These files of torch read a GPU value themselves.
_READS_IN_TORCH = {
    "torch/distributions/distribution.py": (
        "checks a distribution's arguments, which waits for the GPU to read the result",
        "Make the distribution with validate_args=False.",
    ),
    "torch/nn/modules/batchnorm.py": (
        "runs a batch norm with momentum=None, which waits for the GPU to read its count of batches",
        "Give it a number as its momentum.",
    ),
}
_OTHER_REFUSAL = "during (a )?(CUDA )?(graph|stream) capture|stream is capturing, so"
_STALE_AUTOGRAD = "has a stale reference to the default stream"
_SET_UP = r"CUBLAS_STATUS|CUDNN_STATUS|CUFFT_|CUSOLVER_|CUSPARSE_|autotun|do_bench|convert_frame|compile_fx"
# The next patterns are matched against `Failure.calls`.
_SYNCHRONOUS_COPY = r"[mM]em(cpy([HD]to[HD])?|set(D\d+)?)$"
_WARP_READS = r"/warp/.*:numpy$"
_WAITS = r"[sS]ynchronize\w*$|(Stream|Event|stream|event)Query$"
_ALLOCATES = r"^cu(da)?(MemAlloc|MemFree|Malloc|Free|MemHostAlloc)(Host|Managed)?$"
_AUTOGRAD = r"autograd.*:\w*(backward|grad)$"


def is_refusal(error: str) -> bool:
    """Tell whether an exception's text says that the call is not allowed during a capture."""
    patterns = [pattern for pattern, _, _ in _REFUSALS]
    patterns += [_OTHER_REFUSAL, _STALE_AUTOGRAD, "stream is capturing|STREAM_?CAPTURE_|capturing blocking"]
    return any(re.search(pattern, error) for pattern in patterns)


def is_default_stream_work(failure: CaptureFailure) -> bool:
    is_launch = not _was_in(failure, f"{_SYNCHRONOUS_COPY}|{_WARP_READS}|{_WAITS}|{_AUTOGRAD}")
    return failure.was_refused or (failure.code == _IMPLICIT and is_launch)


def _was_in(failure: CaptureFailure, pattern: str) -> bool:
    return any(re.search(pattern, call) for call in failure.calls)


def aftermath(snapshot: Snapshot, failure: CaptureFailure) -> str:
    """Return a sentence that says what was recorded, whether CUDA still works, and CUDA's name for the error."""
    recorded = f"{wording.count(len(snapshot.nodes), 'node')} had been" if snapshot.nodes else "Nothing had been"
    cuda = "CUDA still works" if failure.cuda_works else f"CUDA no longer works: {words_for(snapshot).restart}"
    return f"{recorded} recorded; {cuda}." + (f" ({failure.code_name}, {failure.code})" if failure.code else "")


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    failure = facts.failure
    if failure and failure.intruder:
        yield _intruder_finding(snapshot, failure, failure.intruder)
    elif failure and failure.unjoined_nodes is None and not (is_default_stream_work(failure) or failure.other_device):
        does, remedy = _cause(failure)
        yield failure_finding(RULE, snapshot, failure, does, remedy)


def _intruder_finding(snapshot: Snapshot, failure: CaptureFailure, intruder: OtherThreadCall) -> Finding:
    place = intruder.stack[0]
    message = (
        f"The thread `{intruder.thread}` called `{intruder.call}` at {place.short} while "
        f"{describe_line(snapshot, failure.line)} was being captured. CUDA refused the call, and broke the capture."
    )
    remedy = "Keep that thread off the GPU during the capture"
    if intruder.call != DEVICE_WAIT:
        remedy += ', or capture with capture_error_mode="thread_local"' if snapshot.file else ", or leave --mode out"
    found = RULE.finding(snapshot, message, f"{remedy}. {aftermath(snapshot, failure)}", line=place.line)
    return replace(found, file=place.file, stack=intruder.stack)


def failure_finding(rule: Rule, snapshot: Snapshot, failure: CaptureFailure, does: str, remedy: str) -> Finding:
    advice = f"{remedy.format(words=words_for(snapshot))} {aftermath(snapshot, failure)}"
    return rule.finding(snapshot, _message(snapshot, failure, does), advice, line=failure.line, stack=failure.stack)


def _message(snapshot: Snapshot, failure: CaptureFailure, does: str) -> str:
    """Return the message, which names the user's line and then the inner statement that the remedy refers to."""
    message = f"{describe_line(snapshot, failure.line)} {does}."
    if failure.statement:
        place, text = failure.statement
        message += f" The statement is {f'`{wording.clipped(text, 80)}`, ' if text else ''}at {place}."
    return message


def observed_cause(blocker: Blocker | None, stack: Stack) -> tuple[str, str] | None:
    """Return what the line does and the remedy, if the stack or the observed blocker shows the cause."""
    functions = ((PurePath(place.file or "").name, place.function) for place in stack[1:])
    known = next((_IN_LIBRARIES[function] for function in functions if function in _IN_LIBRARIES), None)
    # A GradScaler is also on the stack when the optimiser that it calls refuses, and then the optimiser is the cause.
    if known and not (blocker and blocker.kind == "optimizer"):
        return known
    if blocker is None:
        return None
    if stack and blocker.kind == "read":
        innermost = PurePath(stack[-1].file or "").as_posix()
        if known := next((cause for end, cause in _READS_IN_TORCH.items() if innermost.endswith(end)), None):
            return known
    does, remedy = _BLOCKERS[blocker.kind]
    operand = f"`{blocker.operand}`" if blocker.operand else "a tensor"
    return does.format(operator=blocker.operator, operand=operand), remedy.replace("{operator}", blocker.operator)


def blocker_finding(snapshot: Snapshot, failure: CaptureFailure, count: int) -> Finding:
    """Return the finding for a statement that would break a capture, and that an eager run executed `count` times."""
    does, remedy = observed_cause(failure.blocker, failure.stack) or ("", "")
    times = f" It happens {count:,} times." if count > 1 else ""
    return RULE.finding(
        snapshot,
        _message(snapshot, failure, does) + times,
        remedy.format(words=words_for(snapshot)),
        line=failure.line,
        stack=failure.stack,
    )


def _cause(failure: CaptureFailure) -> tuple[str, str]:
    """Return what the failing line does and the remedy, trying the most specific evidence first."""
    errors = "\n".join(failure.errors)
    if re.search("InductorError|BackendCompilerFailed", errors):
        return "compiles on first use, which a capture cannot record", _WARM_UP
    if "capturing, so D2H" in errors:
        return (
            "makes CuPy read a value into host memory, as .get(), float() or a mask does, which a capture forbids",
            _READ_LATER.replace("torch.", "cupy."),
        )
    if _was_in(failure, _WARP_READS):
        return "reads a Warp array on the host, which waits for the GPU", (
            "Read values after {words.replay}, or keep the choice on the GPU with wp.capture_if."
        )
    is_set_up = re.search(_SET_UP, errors) or _was_in(failure, _SET_UP)
    is_compiled = _was_in(failure, "cudagraph_trees")
    if not is_set_up and not is_compiled and (observed := observed_cause(failure.blocker, failure.stack)):
        return observed
    for pattern, does, remedy in _REFUSALS:
        if re.search(pattern, errors):
            return does, remedy
    if _STALE_AUTOGRAD in errors or (failure.code == _IMPLICIT and _was_in(failure, _AUTOGRAD)):
        holders = wording.listed([f"`{name}`" for name in failure.autograd_holders]) or "a tensor from an earlier run"
        return f"waits for the default stream, because {holders} still holds an autograd graph from there", (
            "Delete it or rebind it to its .detach(). In a notebook, also clear outputs that show it (%reset -f out)."
        )
    if is_compiled:
        return "runs compiled code that makes CUDA graphs of its own, which a capture cannot record", (
            'Compile it with mode="default" or "max-autotune-no-cudagraphs".'
        )
    if is_set_up:
        return "has had no warm-up: it sets a library up or tunes a kernel, which a capture cannot record", _WARM_UP
    if _was_in(failure, "[gG]raphLaunch$"):
        return "launches another graph, which a capture cannot record", "Put that graph's own code here."
    if re.search(_OTHER_REFUSAL, errors):
        return "does something that its library refuses during a capture", _MOVE_OUT
    if failure.code == _ISOLATION:
        return (
            "waits for an event that was recorded outside the capture",
            "Record it inside {words.capture}, or wait before.",
        )
    if failure.code == _CAPTURED_EVENT or _was_in(failure, _WAITS):
        return _BLOCKERS["wait"]
    if failure.code == _IMPLICIT or (_was_in(failure, _SYNCHRONOUS_COPY) and failure.code != _INVALID_VALUE):
        return "waits for the GPU in a synchronous copy or memset, which a capture cannot do", (
            "Read values after {words.replay}. To copy inside the graph, use the Async form on {words.stream}."
        )
    if failure.mode != "relaxed" and _was_in(failure, _ALLOCATES):
        return f"allocates or frees memory, which {failure.mode} mode forbids", _MOVE_OUT + " Or {words.relax}."
    if failure.code == _INVALID_VALUE:
        return "made a call with a value that the driver rejects", "Check the grid and block: 1,024 threads at most."
    return _unclear_cause(failure)


def _unclear_cause(failure: CaptureFailure) -> tuple[str, str]:
    if failure.code == _UNSUPPORTED:
        strict = "" if failure.mode == "relaxed" else " If it allocates memory, {words.relax}."
        return "makes a call that CUDA does not permit in a capture, as when it waits for the GPU", (
            "If it is first-use set-up, {words.warm_up}. Otherwise take that call out." + strict
        )
    usual = "a launch on the default stream, a wait, a synchronous copy or a bad launch size"
    if failure.other_threads:
        threads = wording.listed(failure.other_threads)
        return f"is where the capture broke, but it raised no error of its own, and another thread ran: {threads}", (
            f"Keep that thread off the GPU during the capture. If it is not the cause, look on this line for {usual}."
        )
    return "broke the capture, and the program went on: the error was caught or never raised", (
        f"Check the result of each call there. The usual causes are {usual}."
    )
