"""`%%cudagraph` and `%cudagraph`. They parse, call the public API and display."""

from typing import Any

from ...render.layout import engine
from .magics import CudaGraphMagics


def register(shell: Any) -> None:
    # After %reload_ext the first instance stays, with its graphs and its hooks.
    if CudaGraphMagics.__name__ not in shell.magics_manager.registry:
        shell.register_magics(CudaGraphMagics(shell))
    engine.start()
