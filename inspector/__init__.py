"""A debugger for CUDA graphs. In a notebook: `%load_ext cudagraph_inspector`, then `%%cudagraph` above a cell."""

from typing import Any

import lazy_loader
import wrapt

__version__ = "0.1.0"
# The names in __init__.pyi load on first use, so that importing the package loads no CUDA, IPython or widget code.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# A kernel's source is visible only while it compiles, perhaps long before a capture, so hook the compilers on import.
for _compiler in ("cuda.bindings.nvrtc", "cuda.bindings.driver", "cuda.core._program", "cupy.cuda.compiler"):
    wrapt.register_post_import_hook(f"{__name__}.integrations.cuda_c.nvrtc:follow_sources", _compiler)


def load_ipython_extension(shell: Any) -> None:
    from .frontends.magic import register

    register(shell)
