"""Run the functions of rank_programs.py as the ranks of a job, each forked from one process that has imported torch."""

import contextlib
import faulthandler
import gc
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import cudagraph_inspector as cgi

DEVICES = 4


@contextlib.contextmanager
def launcher():
    """Yields a function that runs a job in a folder, and returns each rank's exit status and all that it printed."""
    command, pipe = [sys.executable, "-m", __name__], subprocess.PIPE
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], stdin=pipe, stdout=pipe, text=True) as server:

        def run(folder, program, size, *arguments, backend="nccl"):
            print(json.dumps([str(folder), program, size, arguments, backend]), file=server.stdin, flush=True)
            statuses = json.loads(server.stdout.readline())
            return [(status, (folder / f"{rank}.log").read_text()) for rank, status in enumerate(statuses)]

        yield run


def _be_rank(rank, folder, program, size, arguments, backend):
    log = os.open(f"{folder}/{rank}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log, 1), os.dup2(log, 2)
    faulthandler.dump_traceback_later(150, exit=True)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(folder)
    torch.cuda.set_device(rank)
    if backend:
        torch.distributed.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=size)
    getattr(rank_programs, program)(rank, size, *arguments)
    assert not cgi.emulator.take_crashes()
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    sys.exit()


if __name__ == "__main__":
    cgi.emulator.install(devices=DEVICES)
    import torch._dynamo

    from support import rank_programs

    torch.set_num_threads(1)
    # Each rank would otherwise pay for these, and for collecting garbage among all that was imported.
    cgi.watch().stop()
    gc.freeze()
    for line in sys.stdin:
        job = json.loads(line)
        children = [os.fork() or _be_rank(rank, *job) for rank in range(job[2])]
        print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(each, 0)[1]) for each in children]), flush=True)
