"""Plans for test_cudnn.py: the real ones, and twins on the driver API that own code and host memory in the same way."""

import ctypes
import os

import numpy as np
from cuda.bindings import driver as cuda

from cudagraph_inspector.driver.api import entry_point
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import Array, check

_libc = ctypes.CDLL(None)
_libc.malloc.restype = ctypes.c_void_p
# A destructor may not call CUDA, so it only moves the plan.
_retained, _handed_back = {}, []
_hand_back = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda key: _handed_back.append(_retained.pop(key)))


def kernel_params(module, name, *arguments):
    """For one of toy's kernels, over all of its first array."""
    params, arguments = cuda.CUDA_KERNEL_NODE_PARAMS(), (*arguments, arguments[0].size)
    params.func = check(cuda.cuModuleGetFunction(module, name.encode()))
    params.gridDimX = params.gridDimY = params.gridDimZ = params.blockDimY = params.blockDimZ = 1
    params.blockDimX = 64
    kinds = tuple({float: ctypes.c_float, int: ctypes.c_int}.get(type(each), ctypes.c_void_p) for each in arguments)
    params.kernelParams = (tuple(getattr(each, "address", each) for each in arguments), kinds)
    return params


def retain_on(graph, plan):
    """As frontend 1.35 does: the graph, its clones and its executables keep the plan, through a user object."""
    if os.environ.get("CUDNN_CUDA_GRAPH_RETENTION") == "per_graph":
        _retained[id(plan)], user_object = plan, ctypes.c_uint64()
        assert not entry_point("cuUserObjectCreate", 11030, 5)(ctypes.byref(user_object), id(plan), _hand_back, 1, 1)
        check(cuda.cuGraphRetainUserObject(graph, cuda.CUuserObject(user_object.value), 1, 1))


class TwinMatmul:
    """For inputs of ones and k = 8, `0.5 * a @ b` is `4 * a`. The bias goes by value, through a workspace."""

    def __init__(self, a, b, runtime_compiled=True):
        self.own_module = check(cuda.cuModuleLoadData(toy.ptx())) if runtime_compiled else None
        self.factor, self.workspace = (4.0, Array(a.size)) if runtime_compiled else (8.0, None)

    def __del__(self):
        if self.own_module:
            cuda.cuModuleUnload(self.own_module)

    def _launches(self, a, b, bias, out):
        biased = [("fill", self.workspace, float(bias)), ("add", out, out, self.workspace)] if self.workspace else []
        return [(self.own_module or toy._module(), *each) for each in (("scale", out, a, self.factor), *biased)]

    def populate(self, graph, *operands):
        retain_on(graph, self)
        last = []
        for launch in self._launches(*operands):
            last = [check(cuda.cuGraphAddKernelNode(graph, last or None, len(last), kernel_params(*launch)))]

    def update(self, graph, *operands):
        launches = self._launches(*operands)
        for node, launch in zip(check(cuda.cuGraphGetNodes(graph, len(launches)))[0], launches, strict=True):
            check(cuda.cuGraphKernelNodeSetParams(node, kernel_params(*launch)))

    def execute(self, stream, *operands):
        retain_on(check(cuda.cuStreamGetCaptureInfo(stream))[2], self)
        for module, name, *arguments in self._launches(*operands):
            toy.launch(name, *arguments, arguments[0].size, stream=stream, module=module)


class TwinAttention:
    """Copies slopes from memory that only it knows of, and scribbles over them when it dies."""

    def __init__(self, q):
        self.own_module, self.workspace = check(cuda.cuModuleLoadData(toy.ptx())), Array(q.size)
        self._slopes = lambda address=_libc.malloc(q.nbytes): address  # noqa: B008
        self._view()[:] = 0.5

    def _view(self):
        return np.ctypeslib.as_array((ctypes.c_float * self.workspace.size).from_address(self._slopes()))

    def __del__(self):
        self._view()[:] = np.nan
        cuda.cuModuleUnload(self.own_module)

    def _copy(self):
        copy, kinds = cuda.CUDA_MEMCPY3D(), cuda.CUmemorytype
        copy.srcMemoryType, copy.srcHost = kinds.CU_MEMORYTYPE_HOST, self._slopes()
        copy.dstMemoryType, copy.dstDevice = kinds.CU_MEMORYTYPE_DEVICE, self.workspace.address
        copy.WidthInBytes, copy.Height, copy.Depth = self.workspace.nbytes, 1, 1
        return copy

    def populate(self, graph, q, out):
        copy = check(cuda.cuGraphAddMemcpyNode(graph, None, 0, self._copy(), check(cuda.cuCtxGetCurrent())))
        check(
            cuda.cuGraphAddKernelNode(graph, [copy], 1, kernel_params(self.own_module, "add", out, q, self.workspace))
        )

    def update(self, graph, q, out):
        copy, add = check(cuda.cuGraphGetNodes(graph, 2))[0]
        check(cuda.cuGraphMemcpyNodeSetParams(copy, self._copy()))
        check(cuda.cuGraphKernelNodeSetParams(add, kernel_params(self.own_module, "add", out, q, self.workspace)))


class Attention:
    """cuDNN's causal self-attention with ALiBi."""

    def __init__(self, q):
        import cudnn
        import torch

        kinds, self.handle = cudnn.data_type, cudnn.create_handle()
        types = {"io_data_type": kinds.HALF, "intermediate_data_type": kinds.FLOAT, "compute_data_type": kinds.FLOAT}
        self.plan = plan = cudnn.pygraph(handle=self.handle, **types)
        inputs = {name: plan.tensor_like(q).set_uid(uid) for uid, name in enumerate("qkv", 1)}
        out, _ = plan.sdpa(**inputs, generate_stats=False, attn_scale=0.125, use_alibi_mask=True, use_causal_mask=True)
        out.set_output(True).set_uid(4).set_dim(list(q.shape)).set_stride(list(q.stride()))
        plan.validate()
        plan.build_operation_graph()
        plan.create_execution_plans([cudnn.heur_mode.A])
        plan.select_behavior_notes([cudnn.behavior_note.SUPPORTS_CUDA_GRAPH_NATIVE_API])
        plan.check_support()
        plan.build_plans()
        self.workspace = torch.empty(max(plan.get_workspace_size(), 1), dtype=torch.uint8, device="cuda")

    def _arguments(self, q, out):
        return self.handle, {**dict.fromkeys((1, 2, 3), q.data_ptr()), 4: out.data_ptr()}, self.workspace.data_ptr()

    def populate(self, graph, q, out):
        self.plan.populate_cuda_graph(*self._arguments(q, out), int(graph))

    def update(self, graph, q, out):
        self.plan.update_cuda_graph(*self._arguments(q, out), int(graph))
