"""Notice the Python processes that a program starts afresh, and that its watch therefore does not reach."""

import multiprocessing.util
import os
import re
import sys
import traceback
from collections.abc import Callable
from typing import Any

_PYTHON = re.compile(r"(?<![\w.-])(python[\d.]*|torchrun|accelerate|deepspeed)(?![\w./-])|\.py\b")
# These start helpers of their own, which capture no graph.
_HELPERS = re.compile(
    r"torch\._inductor|torch\.utils\.data|triton|multiprocessing\.(resource_tracker|managers)|cudagraph_inspector\.(render|emulator)"
)


def on_unwatched_python(hear: Callable[[str], None]) -> None:
    """`hear` is told what started it. The command itself is not passed on, since it may hold a secret."""

    def note(how: str) -> None:
        modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe(1)))
        if not any(map(_HELPERS.match, modules)):
            hear(how)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"):
            command = arguments[0 if event == "os.system" else 1]
            words = [command] if isinstance(command, str | bytes | os.PathLike) else list(command)
            # The third word is a shell's command.
            heads = [words[0], *(words[2:3] if words[1:2] == ["-c"] else ())]
            if any(_PYTHON.search(os.fsdecode(each)) for each in heads):
                note(event)

    def spawn(*arguments: Any) -> int:
        note("multiprocessing")
        return original(*arguments)

    sys.addaudithook(audit)
    # It raises no audit event.
    original = multiprocessing.util.spawnv_passfds
    multiprocessing.util.spawnv_passfds = spawn  # type: ignore[assignment]
