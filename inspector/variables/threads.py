"""The program's other threads."""

import re
import threading
from typing import Any

# The modules whose threads belong to the notebook or to a tool, and never launch work on the GPU.
HOUSEKEEPING = re.compile(
    r"ipykernel|IPython|jupyter|zmq|debugpy|_pydev|pydevd|tqdm|asyncio|cudagraph_inspector|pytest"
)


def others() -> list[threading.Thread]:
    return [each for each in threading.enumerate() if each is not threading.current_thread() and is_the_programs(each)]


def is_the_programs(thread: Any) -> bool:
    """Whether Python started it, and it may be doing the program's own work."""
    modules = (type(thread).__module__, getattr(getattr(thread, "_target", None), "__module__", ""))
    return type(thread).__name__ != "_DummyThread" and not any(HOUSEKEEPING.match(str(each)) for each in modules)
