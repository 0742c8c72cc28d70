"""A scaled matmul plus a by-value bias, as a cuDNN plan that fills a CUDA graph through cuDNN's native graph API."""

from typing import Any

from cuda.bindings import driver as cuda

from .toy import check


def as_child(populate: Any) -> tuple[Any, Any]:
    """Return a new graph with one child graph that `populate` has filled, and that child for later updates."""
    top, child = check(cuda.cuGraphCreate(0)), check(cuda.cuGraphCreate(0))
    populate(child)
    node = check(cuda.cuGraphAddChildGraphNode(top, None, 0, child))
    check(cuda.cuGraphDestroy(child))
    return top, check(cuda.cuGraphChildGraphNodeGetGraph(node))


class ScaledMatmul:
    """A cuDNN plan for `out = 0.5 * a @ b + bias` on half tensors. Dropping the plan unloads its kernel."""

    def __init__(self, a: Any, b: Any, runtime_compiled: bool = True) -> None:
        """Build the plan. Without `runtime_compiled` it is a plain `a @ b`, for which cuDNN has built-in kernels."""
        import cudnn
        import torch

        kinds, notes = cudnn.data_type, cudnn.behavior_note
        self.handle = cudnn.create_handle()
        self.plan = plan = cudnn.pygraph(
            io_data_type=kinds.HALF,
            intermediate_data_type=kinds.FLOAT,
            compute_data_type=kinds.FLOAT,
            handle=self.handle,
        )
        result = plan.matmul(plan.tensor_like(a).set_uid(1), plan.tensor_like(b).set_uid(2))
        if runtime_compiled:
            scalar = {"dim": [1, 1, 1], "stride": [1, 1, 1], "data_type": kinds.FLOAT, "is_pass_by_value": True}
            result = plan.add(plan.mul(result, plan.tensor(**scalar).set_uid(3)), plan.tensor(**scalar).set_uid(4))
        result.set_output(True).set_uid(5).set_data_type(kinds.HALF)
        plan.validate()
        plan.build_operation_graph()
        plan.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        if runtime_compiled:
            plan.select_behavior_notes([notes.SUPPORTS_CUDA_GRAPH_NATIVE_API])
        else:
            plan.deselect_behavior_notes([notes.RUNTIME_COMPILATION])
        plan.check_support()
        plan.build_plans()
        self.workspace = torch.empty(max(plan.get_workspace_size(), 1), dtype=torch.uint8, device="cuda")
        self._has_scalars = runtime_compiled
        self.scalars = torch.tensor([0.5, 0.0])

    def _arguments(self, a: Any, b: Any, bias: float, out: Any) -> tuple[Any, ...]:
        self.scalars[1] = bias
        tensors = {1: a, 2: b, 5: out, **({3: self.scalars[0], 4: self.scalars[1]} if self._has_scalars else {})}
        return self.handle, {uid: tensor.data_ptr() for uid, tensor in tensors.items()}, self.workspace.data_ptr()

    def populate(self, graph: Any, a: Any, b: Any, bias: float, out: Any) -> None:
        self.plan.populate_cuda_graph(*self._arguments(a, b, bias, out), int(graph))

    def update(self, graph: Any, a: Any, b: Any, bias: float, out: Any) -> None:
        self.plan.update_cuda_graph(*self._arguments(a, b, bias, out), int(graph))

    def execute(self, stream: int, a: Any, b: Any, bias: float, out: Any) -> None:
        import cudnn

        handle, pointers, workspace = self._arguments(a, b, bias, out)
        cudnn.set_stream(handle, int(stream))
        self.plan.execute(pointers, workspace, handle=handle)
