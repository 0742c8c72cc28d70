"""What a serving engine needs of the emulated device before it starts: NVML, every symbol, NCCL, and its operators."""

import ctypes
import subprocess
import uuid

import numpy as np
import pytest
from cuda.bindings import driver as cuda

import cudagraph_inspector as cgi
from cudagraph_inspector.emulator import loader
from cudagraph_inspector.examples.toy import check

pytestmark = pytest.mark.emulator

# The emulated device has no tensor cores, so this kernel computes nothing.
PTX = b""".version 8.0
.target sm_90a
.address_size 64
.visible .entry fused_scale() { wgmma.fence.sync.aligned; ret; }
"""


def test_nvml_and_the_driver_describe_the_same_device():
    nvml, handle, text = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p(), ctypes.create_string_buffer(96)
    memory, count = (ctypes.c_uint64 * 3)(), ctypes.c_uint()
    assert not nvml.nvmlInit_v2() and not nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    assert count.value == check(cuda.cuDeviceGetCount())
    assert nvml.nvmlDeviceGetHandleByIndex_v2(count, ctypes.byref(handle)) == 2
    assert not nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(handle))
    assert not nvml.nvmlDeviceGetUUID(handle, text, 96) and not nvml.nvmlDeviceGetMemoryInfo(handle, memory)
    assert bytes.fromhex(text.value.decode()[4:].replace("-", "")) == check(cuda.cuDeviceGetUuid(0)).bytes
    assert (memory[1], memory[0]) == cuda.cuMemGetInfo()[1:]
    assert nvml.nvmlDeviceGetUUID(handle, text, 8) == 7


def test_an_extension_that_links_to_a_lacking_function_loads_and_fails_only_in_the_call(tmp_path, caplog):
    source = "int cuTensorMapEncodeTiled(void); int encode(void) { return cuTensorMapEncodeTiled(); }"
    command = ["cc", "-shared", "-fPIC", "-o", tmp_path / "ext.so", loader.paths[loader.DRIVER], "-x", "c", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    extension = ctypes.CDLL(str(tmp_path / "ext.so"))
    assert not caplog.text and extension.encode() == 801
    assert "The emulated device lacks cuTensorMapEncodeTiled" in caplog.text


@pytest.mark.libraries
def test_a_runtime_that_the_program_opens_maps_pinned_memory(torch):
    runtime, pinned, mapped = ctypes.CDLL("libcudart.so.13"), torch.zeros(4).pin_memory(), ctypes.c_void_p()
    assert not runtime.cudaHostGetDevicePointer(ctypes.byref(mapped), ctypes.c_void_p(pinned.data_ptr()), 0)
    assert mapped.value == pinned.data_ptr()


@pytest.mark.libraries
def test_an_nccl_that_the_program_opens_is_the_emulated_one(torch):
    class UniqueId(ctypes.Structure):
        _fields_ = [("text", ctypes.c_byte * 128)]

    nccl, unique_id, communicator = ctypes.CDLL("libnccl.so.2"), UniqueId(), ctypes.c_void_p()
    source, target = torch.arange(4.0, device="cuda"), torch.zeros(4, device="cuda")
    assert not nccl.ncclGetUniqueId(ctypes.byref(unique_id))
    assert not nccl.ncclCommInitRank(ctypes.byref(communicator), 1, unique_id, 0)
    pointers, float32, add = map(ctypes.c_void_p, (source.data_ptr(), target.data_ptr(), 4)), 7, 0
    assert not nccl.ncclAllReduce(*pointers, float32, add, communicator, None)
    assert target.tolist() == [0, 1, 2, 3] and not nccl.ncclCommDestroy(communicator)


@pytest.fixture
def scale(torch, request):
    """An operator whose CUDA kernel is registered through torch's C interface, as an extension's is."""
    namespace, library = f"extension_{uuid.uuid4().hex}", ctypes.c_void_p()
    request.node.definition = torch.library.Library(namespace, "DEF")
    request.node.definition.define("scale(Tensor! out, Tensor x, float gain=2.0) -> ()")
    function = check(cuda.cuModuleGetFunction(check(cuda.cuModuleLoadData(PTX)), b"fused_scale"))

    @ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_void_p), ctypes.c_uint64, ctypes.c_uint64)
    def launch(stack, *counts):
        check(cuda.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, torch.cuda.current_stream().cuda_stream, 0, 0))
        for tensor in stack[:2]:
            shim.aoti_torch_delete_tensor_object(ctypes.c_void_p(tensor))

    shim = ctypes.CDLL("libtorch_cpu.so")
    assert not shim.aoti_torch_library_init_impl(namespace.encode(), b"CUDA", b"scale.cu", 1, ctypes.byref(library))
    assert not shim.aoti_torch_library_impl(library, b"scale", launch)
    yield getattr(torch.ops, namespace).scale


@pytest.mark.libraries
def test_a_compiled_operator_with_no_function_is_a_gap_that_says_how_to_register_one(torch, scale):
    x, out, graph = torch.ones(4, device="cuda"), torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph()
    with cgi.watch() as watch:
        scale(out, x)
        with torch.cuda.graph(graph):
            scale(out, x)
        graph.replay()
    (gap,) = [gap for gap in watch.findings.gaps if gap.kind == "uncomputed-kernel"]
    assert "`fused_scale`" in gap.message and f'@cgi.emulator.operator("{scale.default.name()}")' in gap.message


@pytest.mark.libraries
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_registered_function_gives_values_at_each_replay(torch, scale, dtype):
    @cgi.emulator.operator(scale.default.name())
    def _(target, source, factor):
        assert source.dtype == getattr(torch, dtype) and not source.is_cuda
        target.copy_(source * factor)

    x, out = torch.ones(2, 4, device="cuda", dtype=getattr(torch, dtype))
    with cgi.capture(lambda: scale(out, x)) as graph:
        assert [node["name"] for node in graph.snapshot.nodes] == ["fused_scale"] and not graph.snapshot.notes
        x.fill_(3)
        graph.replay()
        assert out.tolist() == [6] * 4 and graph.verify().ok


@pytest.mark.libraries
def test_a_registered_function_that_returns_too_little_is_a_gap(torch, monkeypatch):
    ops = pytest.importorskip("torchvision").ops
    image, boxes = torch.rand(1, 1, 8, 8), torch.tensor([[0.0, 1, 1, 6, 6]])
    expected = ops.roi_align(image, boxes, 2)
    np.testing.assert_allclose(ops.roi_align(image.cuda(), boxes.cuda(), 2).cpu(), expected)
    monkeypatch.setattr(cgi.emulator.modules, "operators", {})
    cgi.emulator.operator("torchvision::roi_align")(lambda *arguments: None)
    with cgi.watch() as watch:
        ops.roi_align(image.cuda(), boxes.cuda(), 2).cpu()
    assert any("does not return the tensor of shape [1, 1, 2, 2]" in gap.message for gap in watch.findings.gaps)


@pytest.mark.parametrize("name", ["rms_norm", "_C.rms_norm", "_C::rms_norm.default", len])
def test_an_operator_goes_by_its_namespace_and_name(name):
    with pytest.raises(cgi.OptionError, match="_C::rms_norm"):
        cgi.emulator.operator(name)
