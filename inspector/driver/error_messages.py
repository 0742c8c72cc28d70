"""Explains the CUDA errors of a replay, and says what to do about each."""

from .api import cuda, error_name, label, optional

_CONTEXT_DESTROYED = 709
_SANITIZE = "compute-sanitizer shows the exact access."
_MEANINGS = {
    1: ("The driver rejected the launch.", "A graph that allocates memory and never frees it can do this."),
    2: ("The GPU is out of memory.", "Close graphs that you no longer need, or free some arrays."),
    700: ("The graph touched memory that is not there.", f"Check its pointers, sizes and indices. {_SANITIZE}"),
    701: ("A kernel needs more registers or threads than a block can have.", "Launch it with a smaller block."),
    702: ("A kernel ran for so long that the display's watchdog ended it.", "Split it into shorter launches."),
    709: ("The graph's context was destroyed.", "Capture it again in a live context."),
    710: ("An assert in a kernel failed.", "In torch this is usually an index or a class label out of range."),
    714: ("A kernel overflowed or corrupted its stack.", "Look for deep recursion or large local arrays."),
    715: ("A kernel ran an illegal instruction.", "Check that it was compiled for this GPU."),
    716: ("A kernel used a misaligned address.", f"Check pointer offsets and vector loads. {_SANITIZE}"),
    719: ("A node failed on the GPU, most often on a bad pointer.", f"Check its pointers and sizes. {_SANITIZE}"),
    900: ("A capture is running in this context.", "Replay once it has ended."),
}


def explain(code: int, still_works: bool) -> str:
    """Return the message for an error code. `still_works` says whether the context survived the error."""
    text = optional("cuGetErrorString", getattr(cuda.CUresult, error_name(code)))
    fallback = f"The driver says: {text.decode()}." if text else "The driver gave no reason."
    meaning, advice = _MEANINGS.get(code, (fallback, "Press Validity, and capture the cell again."))
    if still_works:
        aftermath = " CUDA still works; there is no need to restart."
    elif code == _CONTEXT_DESTROYED:
        aftermath = ""
    else:
        aftermath = " CUDA is unusable in this process now: restart it, or the notebook kernel."
    return f"{meaning} ({label(code)}) {advice}{aftermath}"
