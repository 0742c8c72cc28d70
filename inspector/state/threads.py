"""The program's other threads, and what their code can reach."""

import re
import sys
import threading
from typing import Any

from ..variables.files import is_users_file
from ..variables.scope import locals_of
from .reach import Reach

# The modules whose threads belong to the notebook or to a tool, and never launch work on the GPU.
_HOUSEKEEPING = re.compile(
    r"ipykernel|IPython|jupyter|zmq|debugpy|_pydev|pydevd|tqdm|asyncio|cudagraph_inspector|pytest"
)


def others() -> list[threading.Thread]:
    return [each for each in threading.enumerate() if each is not threading.current_thread() and is_the_programs(each)]


def is_the_programs(thread: Any) -> bool:
    """Whether Python started it, and it may be doing the program's own work."""
    modules = (type(thread).__module__, getattr(getattr(thread, "_target", None), "__module__", ""))
    return type(thread).__name__ != "_DummyThread" and not any(_HOUSEKEEPING.match(str(each)) for each in modules)


def reach_of_others() -> Reach:
    """From the frames of the user's own code that they are in now."""
    reach = Reach()
    for thread in others():
        frame = sys._current_frames().get(thread.ident or 0)
        while frame:
            if is_users_file(frame.f_code.co_filename):
                reach.add_code(frame.f_code, frame.f_globals)
                for name, value in locals_of(frame, is_this_threads=False).items():
                    reach.add(name, value)
            frame = frame.f_back
    return reach.follow()
