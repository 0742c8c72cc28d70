"""A watch beside the real NCCL, with one rank. Each test has a process of its own, since a failure may be a hang."""

import pytest

from support import settings
from support.programs import python

pytestmark = pytest.mark.libraries

JOB = """
import faulthandler, torch, torch.distributed as dist
faulthandler.dump_traceback_later(60, exit=True)
dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=torch.device("cuda", 0))
x, gathered, graph = torch.ones(1024).cuda(), torch.zeros(1024).cuda(), torch.cuda.CUDAGraph()
def step():
    # With one rank, a plain sum in place launches nothing.
    dist.all_reduce(x, dist.ReduceOp.AVG)
    dist.all_gather_into_tensor(gathered, x)
    return gathered * 2
step()
with torch.cuda.graph(graph):
    y = step()
x.fill_(3)
graph.replay()
assert y.tolist() == [6] * 1024
{ending}
dist.destroy_process_group()
"""


@pytest.mark.parametrize("ending", ["graph.reset()", "del graph"])
def test_a_graph_of_collectives_is_listed_clean_and_lets_its_group_go(tmp_path, ending):
    (tmp_path / "job.py").write_text(JOB.format(ending=ending))
    done = python(
        "-m", "cudagraph_inspector", "run", *["--emulate"] * (not settings.on_gpu), "--strict", "job.py", cwd=tmp_path
    )
    assert done.returncode == 0 and "1 graph checked · 1 replay" in done.stderr, done.stderr
