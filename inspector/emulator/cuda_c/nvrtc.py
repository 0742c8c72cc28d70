"""Keep the PTX behind each cubin that NVRTC makes, since only the PTX can be translated.

The PTX is stored on disk under the cubin's digest, because programs cache their cubins and then do not compile again.
"""

import hashlib
import importlib
import tempfile
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import wrapt

from ...integrations.events import wrap_permanently
from .. import cubins, loader

_BINDINGS = "cuda.bindings.nvrtc"


def _path(cubin: bytes) -> Path:
    return loader.cache_folder() / f"{hashlib.sha256(cubin).hexdigest()[:32]}.ptx"


def ptx_of(cubin: bytes) -> str | None:
    path = _path(cubin)
    return path.read_text(errors="replace") if path.exists() else None


def _remember(program: Any) -> None:
    nvrtc, outputs = importlib.import_module(_BINDINGS), []
    for size_of, get in ((nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), (nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)):
        error, size = size_of(program)
        if error or size <= 1:
            return
        outputs.append(bytes(size))
        get(program, outputs[-1])
    cubin, text = outputs
    if not (path := _path(cubins.cubin_at(cubin))).exists():
        # The file is written under another name first, so that a second process never reads half of it.
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(text.rstrip(b"\0"))
        Path(file.name).replace(path)


def _compile_with_bindings(compile_program: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    if not (result := compile_program(*args, **kwargs))[0]:
        _remember(args[0] if args else kwargs["prog"])
    return result


def _compile_with_core(compile_program: Callable[..., Any], program: Any, args: Any, kwargs: Any) -> Any:
    code = compile_program(*args, **kwargs)
    if program.backend == "NVRTC":
        _remember(program.handle)
    return code


def _hook_bindings(module: types.ModuleType) -> None:
    wrap_permanently(module, "nvrtcCompileProgram", _compile_with_bindings)


def _hook_core(module: types.ModuleType) -> None:
    wrap_permanently(module.Program, "compile", _compile_with_core)


def install() -> None:
    wrapt.register_post_import_hook(_hook_bindings, _BINDINGS)
    wrapt.register_post_import_hook(_hook_core, "cuda.core._program")
