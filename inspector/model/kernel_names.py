"""Short names for kernels: `add`, not 900 characters of templates."""

import functools
import re
from typing import NamedTuple

import pycxxfilt

# A symbol longer than any real one is left mangled, because the demangler recurses on nesting.
_LONGEST_DEMANGLED = 8000
_LIBRARIES = [
    (library, re.compile(pattern, re.IGNORECASE))
    for library, pattern in (
        ("NCCL", r"^nccl"),
        ("Triton", r"^triton_"),
        ("CuPy", r"^cupy_"),
        ("Warp", r"_cuda_kernel_(for|back)ward$"),
        ("cuDNN", r"cudnn|xmma_(fprop|dgrad|wgrad)"),
        ("cuBLAS", r"cublas|^nvjet|xmma_gemm|^gemv|^gemm[kS]|^[sdh]gemm_|^(ampere|volta|turing)_\w*gemm"),
        ("PyTorch", r"^(at|at_cuda_detail|c10|pytorch_flash)::|^fmha_|softmax_warp_|^elementwise_kernel_with_index"),
        ("CUTLASS", r"^cutlass"),
        ("CUB", r"^cub::"),
        ("cuFFT", r"^(vector|regular)_fft"),
    )
]
_MATH_JOBS = [
    (job, re.compile(pattern))
    for job, pattern in (
        ("attention backward", r"(sdpa|fmha|flash)\w*(bprop|bwd)"),
        ("attention", "sdpa|fmha|flash"),
        ("conv", "fprop"),
        ("conv data grad", "dgrad"),
        ("conv weight grad", "wgrad"),
        ("split-k reduce", "splitKreduce"),
        ("epilogue", "epilogue::"),
        ("gemv", "gemv"),
        ("gemm", "gemm|^nvjet|matMul"),
    )
]
# torch runs most operators through a few generic kernels; the operator is among their template arguments.
_GENERIC = re.compile(r"elementwise_(kernel|grid)|^reduce_kernel$|^multi_tensor_apply_kernel$|^tensor_kernel_scan")
_OPERATOR_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"CUDAFunctor(?:OnSelf|OnOther)?_(\w+)",
        r"\b(?!gpu_|launch_|vectorized_|unrolled_|elementwise_|reduce_kernel)(\w+?)_(?:kernel|cuda_out)\w*[(<]",
        r"::(\w+?)CUDAKernelImpl",
        r"::launch_(\w+?)(?:_scalar)?\(",
        r"std::(plus|minus|multiplies|divides|negate)<",
        r"::(?!(?:[AB]Unary|Binary|Unary)Functor|\w+Op\w*Functor)(\w+?)(?:Functor|_functor|Ops)\b",
        r"::(Sqrt|Exp|Log|Neg|Abs|Reciprocal|Rsqrt)<",
        r"::(\w+?)(?:Op\w*)?Functor\b",
        r"(\w+)\(at::",
    )
]
_PLAIN_WORDS = {
    "plus": "add",
    "minus": "sub",
    "multiplies": "mul",
    "divides": "div",
    "negate": "neg",
    "direct_copy": "copy",
    "bfloat16_copy": "cast",
    "float16_copy": "cast",
    "pow_tensor_scalar": "pow",
    "arg_max": "argmax",
    "arg_min": "argmin",
}
# These libraries leave old addresses in their kernels' structs, and keep all their workspaces in the graph's pool.
PADDED_KERNELS = ("PyTorch",)


class KernelName(NamedTuple):
    """A kernel's short name, and the library that it seems to be from."""

    short: str
    library: str | None


@functools.lru_cache(maxsize=4096)
def demangle(symbol: str) -> str:
    try:
        return (len(symbol) <= _LONGEST_DEMANGLED and pycxxfilt.demangle(symbol)) or symbol
    except ValueError:
        return symbol


@functools.lru_cache(maxsize=4096)
def kernel_name(symbol: str) -> KernelName:
    full = demangle(symbol).replace("(anonymous namespace)::", "") if symbol.startswith("_Z") else symbol
    qualified = symbol if full is symbol else qualified_name(full)
    base = qualified.rpartition("::")[2] or symbol
    if qualified.startswith("cutlass") and (wrapped := re.search(r"<(?:\w+::)*(\w+)", full)):
        base = wrapped[1]
    library = next((name for name, pattern in _LIBRARIES if pattern.search(qualified)), None)
    if library is None and "cublas" in full:
        library = "cuBLAS"
    return KernelName(_shortened(base, full, library) or base, library)


def qualified_name(signature: str) -> str:
    """Return the qualified name, without return type, template arguments or parameters."""
    depth, kept = 0, []
    for piece in re.split(r"([<>(])", signature):
        if piece == "(" and depth == 0:
            break
        depth += (piece == "<") - (piece == ">")
        if depth == 0 and piece != ">":
            kept.append(piece)
    return "".join(kept).strip().rpartition(" ")[2]


def _shortened(base: str, full: str, library: str | None) -> str:
    match library:
        case "PyTorch":
            return _torch_name(base, full)
        case "cuBLAS" | "cuDNN" | "CUTLASS":
            text = f"{base} {full[:80]}"
            base = next((job for job, pattern in _MATH_JOBS if pattern.search(text)), _trimmed(base))
        case "CuPy":
            return base.removeprefix("cupy_").partition("__")[0]
        case "Warp":
            # A kernel that is defined inside a function is often just called `kernel`, so the function's name is used.
            name = re.sub(r"(__locals__kernel)?(_[0-9a-f]{8})?_cuda_kernel_\w+$", "", base).rpartition("__locals__")[2]
            return f"{name} backward" if base.endswith("backward") else name
        case "Triton":
            base = re.sub(r"^triton_(\w{3}_)?(fused_+)?|_\d+$", "", base) or base
            # Inductor gives only a number to a kernel that combines several.
            base = f"fused kernel {base}" if base.isdecimal() else base
        case "NCCL":
            base = re.sub(r"^nccl(Dev)?Kernel_", "", base).partition("_")[0]
        case None:
            return base
    return f"{base} ({library})"


def _trimmed(base: str) -> str:
    return re.sub(r"_?(cuda_)?[kK]ernel(_cuda|_impl)?|^vectorized_", "", base)


def _torch_name(base: str, full: str) -> str:
    if not _GENERIC.search(base):
        if re.match("fmha_|flash_", base):
            return "attention backward" if re.search("_bwd|cutlassB", base) else "attention"
        if "softmax" in base.lower():
            return "softmax_backward" if "backward" in base.lower() else "softmax"
        return "cat" if base.startswith("CatArray") else _trimmed(base)
    arguments = full.partition("<")[2]
    for pattern in _OPERATOR_PATTERNS:
        if found := pattern.search(arguments):
            operator = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", found[1]).lower()
            prefix = "scan " if "scan" in base else ""
            if base.startswith("multi_tensor"):
                prefix = "foreach "
            return prefix + _PLAIN_WORDS.get(operator, operator)
    return _trimmed(base)


def name_after_operator(symbol: str | None, operator: str) -> str | None:
    """Return the operator's name for a torch elementwise kernel, whose own name can mislead: relu runs as a clamp."""
    name = operator.partition(".")[2].strip("_")
    is_elementwise = symbol and "elementwise" in symbol and kernel_name(symbol).library == "PyTorch"
    return name if is_elementwise and name not in ("to_copy", "clone") else None


def kernel_attributes(symbol: str | None) -> dict[str, str | None]:
    """Return the `name`, `symbol` and `library` of a kernel node."""
    name = kernel_name(symbol) if symbol else KernelName("kernel", None)
    return {"name": name.short, "symbol": symbol, "library": name.library}
