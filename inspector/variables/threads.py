"""Lists the program's other threads."""

import re
import threading
from typing import Any

# The threads of these modules belong to the notebook or to a tool, and never launch work on the GPU.
HOUSEKEEPING = re.compile(
    r"ipykernel|IPython|jupyter|zmq|debugpy|_pydev|pydevd|tqdm|asyncio|cudagraph_inspector|pytest"
)


def others() -> list[threading.Thread]:
    return [
        thread
        for thread in threading.enumerate()
        if thread is not threading.current_thread() and is_program_thread(thread)
    ]


def is_program_thread(thread: Any) -> bool:
    """Tell whether Python started the thread, and it may be doing the program's own work."""
    modules = (type(thread).__module__, getattr(getattr(thread, "_target", None), "__module__", ""))
    return type(thread).__name__ != "_DummyThread" and not any(HOUSEKEEPING.match(str(module)) for module in modules)
