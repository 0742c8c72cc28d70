"""Run scripts under a watch, each forked from one process that has imported torch. A script may then kill CUDA."""

import contextlib
import faulthandler
import gc
import json
import os
import runpy
import subprocess
import sys
import traceback
from pathlib import Path

import cudagraph_inspector as cgi
from cudagraph_inspector.model.formats.files import open_file
from support import settings


@contextlib.contextmanager
def launcher():
    """Yields a function that runs a script in a folder, and returns all that it printed and the watch's findings."""
    command, pipe = [sys.executable, "-m", __name__, *(["--gpu"] if settings.on_gpu else [])], subprocess.PIPE
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], stdin=pipe, stdout=pipe, text=True) as server:

        def run(folder, script, *arguments):
            print(json.dumps([str(folder), str(script), *arguments]), file=server.stdin, flush=True)
            status, printed = int(server.stdout.readline()), (folder / "printed.txt").read_text()
            assert not status, printed
            return printed, open_file(str(folder / "watch.json")).report

        yield run


def _run(folder, script, *arguments):
    os.chdir(folder)
    log = os.open("printed.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log, 1), os.dup2(log, 2)
    faulthandler.dump_traceback_later(150, exit=True)
    sys.argv = [script, *arguments]
    try:
        with watch:
            variables = runpy.run_path(script, run_name="__main__")  # noqa: F841
    except Exception:
        traceback.print_exc()
    watch.save("watch.json")
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    if "--gpu" not in sys.argv:
        cgi.emulator.install()
    import torch._dynamo

    torch.set_num_threads(1)
    # Each script would otherwise pay for the hooks, and for collecting garbage among all that was imported.
    watch = cgi.watch()
    gc.freeze()
    for line in sys.stdin:
        child = os.fork() or _run(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
