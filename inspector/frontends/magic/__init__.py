"""The magics `%%cudagraph`, `%cudagraph` and `%cudagraph_watch`, which parse, call the API and display.

Start with `magics.py`. `arguments.py` has the options, `cell.py` compiles a cell, and `screen.py` shows results.
"""

from typing import Any

from ...render.layout import engine
from .magics import CudaGraphMagics


def register(shell: Any) -> None:
    # After %reload_ext the first instance stays, with its graphs and its hooks.
    if CudaGraphMagics.__name__ not in shell.magics_manager.registry:
        shell.register_magics(CudaGraphMagics(shell))
    engine.start()
