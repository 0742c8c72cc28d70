"""Several emulated devices, and the emulated NCCL between them. The programs are in support/rank_programs.py."""

import functools
import signal
from pathlib import Path

import pytest

import cudagraph_inspector as cgi
from support import forked

pytestmark = [pytest.mark.emulator, pytest.mark.libraries]
both_process_groups = pytest.mark.parametrize("backend", ["nccl", "nccl2"])


@pytest.fixture(scope="module")
def launch():
    pytest.importorskip("torch")
    with forked.launcher() as run:
        yield run


@pytest.fixture
def job(launch, tmp_path, request):
    if "nccl2" in request.node.name and not hasattr(pytest.importorskip("torch").distributed, "ProcessGroupNCCL2"):
        pytest.skip("this torch has only the old process group")
    return functools.partial(launch, tmp_path)


def passes(ranks):
    assert not any(status for status, _ in ranks), "\n".join(printed for _, printed in ranks)
    return ranks[0][1]


@pytest.mark.parametrize("program", ["compute_on_each_device", "capture_a_function_on_the_wrong_device"])
def test_torch_has_several_devices(job, program):
    passes(job(program, 1, backend=None))


def test_cupy_has_several_devices(job):
    pytest.importorskip("cupy")
    passes(job("compute_with_cupy", 1, backend=None))


def test_work_on_another_device_is_named_unless_it_was_forked_from_the_capture(job):
    passes(job("capture_on_the_wrong_device", 1, backend=None))


def test_a_bad_number_of_devices_is_refused():
    with pytest.raises(cgi.OptionError, match="from 0 to 64, not -1"):
        cgi.emulator.install(devices=-1)


@both_process_groups
def test_every_collective_gives_the_cpus_values_and_opens_no_port(job, backend):
    passes(job("every_collective", 3, backend=backend))


@both_process_groups
def test_a_group_is_split(job, backend):
    passes(job("split_groups", 3, backend, backend=None))


@pytest.mark.parametrize(("size", "backend"), [(2, "nccl2"), (4, "nccl")])
def test_ddp_fsdp_and_tensor_parallelism_give_one_cpus_weights_and_no_finding(job, size, backend):
    passes(job("train_watched", size, "ddp", "fsdp", "tensor", backend=backend))


def test_a_graph_has_nccls_nodes_and_holds_its_communicator(job):
    passes(job("look_at_a_graph", 2))


def test_a_slow_rank_and_groups_in_another_order_are_waited_for(job):
    passes(job("in_other_orders", 2))


@both_process_groups
def test_ranks_that_differ_or_would_hang_each_get_an_error_and_keep_their_data(job, backend):
    passes(job("disagree", 2, backend=backend))


def test_three_ranks_that_wait_in_a_circle_of_groups_are_stopped_and_can_abort(job):
    passes(job("wait_in_a_circle", 3))


@pytest.mark.parametrize(
    ("how", "status", "words"),
    [
        ("is killed", -signal.SIGKILL, "rank 1 has exited or died"),
        ("is interrupted", -signal.SIGINT, "rank 1 has exited or died"),
        ("before its first call", -signal.SIGKILL, "waits for rank 1, but a rank has exited or died"),
        ("destroys its group", 0, "rank 1 has destroyed its communicator"),
    ],
)
def test_a_rank_that_has_gone_is_missed_and_leaves_nothing(job, how, status, words):
    (survivor, said), (lost, printed) = job("lose_a_rank", 2, how)
    assert (survivor, lost) == (1, status) and "The emulated device stopped" in said and words in said, said
    sockets = [name for text in (said, printed) for name in text.splitlines()[0].split()]
    assert sockets and all(name.startswith("@") for name in sockets)
    assert not any(name in Path("/proc/net/unix").read_text() for name in sockets)


def test_two_ranks_on_one_device_are_refused(job):
    assert all(status and "both on emulated device 0" in said for status, said in job("share_a_device", 2))
