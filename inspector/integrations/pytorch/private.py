"""Every private name of torch that the inspector uses, with what is lost if a release drops it."""

import contextlib
import functools
import sys
import types
from typing import Any

import torch

from ..private_names import Loss, MissingName, PrivateNames

OPERATORS = Loss("its operators cannot be watched")
WAITS = Loss("its waits cannot be watched, nor the work around a graph")
VALUES = Loss("a change in a tensor or a module may be missed")
MODULES = Loss("it is not known which module or phase launched a node, nor whose settings a graph froze")
SCRATCH = Loss("the scratch memory of its operators is not counted")
CALLABLES = Loss("the module behind a graph of make_graphed_callables is not known")
RANKS = Loss("the collectives of its ranks cannot be compared")
COMPILER = Loss("the functions of torch.compile cannot be followed")
LABELS = Loss("its NVTX ranges label no node", breaks_watch=False)
RERUNS = Loss("a tool that runs the code again may fail, or may not put everything back", breaks_watch=False)
BLOCKERS = Loss("blockers cannot be searched for", breaks_watch=False)

NAMES = PrivateNames(f"torch {torch.__version__}")
_find = NAMES.find


def _in_cuda_builds(loss: Loss) -> Loss | None:
    return loss if torch.backends.cuda.is_built() else None


def _nothing(*_: object) -> None:
    pass


def _public_stream(device: int) -> int:
    return torch.cuda.current_stream(device).cuda_stream


# The dispatcher.
new_library = _find("torch._C:_dispatch_library", OPERATORS)
registrations_for = _find("torch._C:_dispatch_get_registrations_for_dispatch_key", OPERATORS)
find_operator = _find("torch._C:_dispatch_find_schema_or_throw", OPERATORS)
find_overload = _find("torch._C:_get_operation_overload", OPERATORS)
keys_after = _find("torch._C:_dispatch_keyset_full_after", OPERATORS)
DispatchKey = _find("torch._C:DispatchKey", OPERATORS)
_find("torch._C:DispatchKey.BackendSelect", OPERATORS)
_find("torch._C:DispatchKey.PrivateUse3", OPERATORS)
key_set = _find("torch._C:DispatchKeySet", OPERATORS)
keys_from_number = _find("torch._C:DispatchKeySet.from_raw_repr", OPERATORS)
_find("torch._C:DispatchKeySet.raw_repr", OPERATORS)
_find("torch._C:_DispatchOperatorHandle.redispatch_boxed", OPERATORS)
unregister = _find("torch._C:_DispatchModule.reset", OPERATORS)
new_tensor = _find("torch._C:TensorBase.__new__", OPERATORS)
EXTENSION, KERNEL_GETTER = torch._C, "_dispatch_get_computed_kernel_for_dispatch_key"
get_kernel = _find(f"torch._C:{KERNEL_GETTER}", OPERATORS if hasattr(torch.library, "get_kernel") else None)
make_subclass = _find("torch._C:TensorBase._make_subclass", OPERATORS)
_backward_task = _find("torch._C:_current_graph_task_id", OPERATORS)
FrameStrategy = _find("torch._C:_dynamo.eval_frame._FrameExecStrategy", OPERATORS)
SKIP_FRAME = _find("torch._C:_dynamo.eval_frame._FrameAction.SKIP", OPERATORS)
set_frame_strategy = _find("torch._C:_dynamo.eval_frame.set_code_exec_strategy", OPERATORS)

BACKWARD_RUNNER, DEVICE_WAITS = "_engine_run_backward", ("_cuda_synchronize", "_accelerator_synchronizeDevice")
_find(f"torch.autograd:{BACKWARD_RUNNER}", WAITS)
_find(f"torch._C:{DEVICE_WAITS[0]}", _in_cuda_builds(WAITS))

# These disable subclasses and modes, which are the user's code. Enter them directly in a `with`, since Ctrl-C inside
# a generator's or an ExitStack's Python code would leave them disabled for good.
no_torch_function = _find("torch._C:DisableTorchFunction", VALUES, contextlib.nullcontext)
no_torch_dispatch = _find("torch._C:_DisableTorchDispatch", VALUES, contextlib.nullcontext)
_storage_uses = _find("torch._C:_storage_Use_Count", VALUES)
storage_id_of = _find("torch._C:_storage_address", VALUES)
_find("torch._C:StorageBase._cdata", VALUES)
_find("torch._C:TensorBase._base", VALUES)
COO_COMPONENTS = ("_indices", "_values")
for _name in COO_COMPONENTS:
    _find(f"torch._C:TensorBase.{_name}", VALUES)

# What every module keeps in its `__dict__`.
MODULE_INTERNALS = frozenset(vars(torch.nn.Module()))
MODULE_PARTS = ("_parameters", "_buffers", "_modules")
MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks")
for _name in MODULE_PARTS + MODULE_HOOKS:
    if _name not in MODULE_INTERNALS:
        NAMES.note_missing(f"torch.nn.Module.{_name}", VALUES)

module_call = _find("torch.nn:Module._call_impl", MODULES)
current_autograd_node = _find("torch._C:_current_autograd_node", MODULES)
_find("torch.autograd.function:BackwardCFunction._sequence_nr", MODULES)
next_autograd_number = _find("torch.autograd:_get_sequence_nr", MODULES)

# The local variables in which make_graphed_callables has its graphs and its static arguments.
GRAPHED_GRAPHS, GRAPHED_ARGUMENTS = ("fwd_graphs", "bwd_graphs"), "_sample_args"
GRAPHED_INPUTS = "static_input_surface"
for _name in {*GRAPHED_GRAPHS, GRAPHED_ARGUMENTS, GRAPHED_INPUTS} - set(
    torch.cuda.make_graphed_callables.__code__.co_varnames
):
    NAMES.note_missing(f"make_graphed_callables.<{_name}>", CALLABLES)

DEFAULT_GROUP_SETTER = "_update_default_pg"
_RANKS_IF_BUILT = RANKS if torch.distributed.is_available() else None
_find(f"torch.distributed.distributed_c10d:{DEFAULT_GROUP_SETTER}", _RANKS_IF_BUILT)
# torch 2.8 has no public ProcessGroup.get_group_store.
store_of_group = _find("torch.distributed.distributed_c10d:_get_process_group_store", _RANKS_IF_BUILT)

memory_statistics = _find("torch._C:_cuda_memoryStats", _in_cuda_builds(SCRATCH))
# The same from 2.9 on, without the figures for each private pool, which take time in proportion to the graphs alive.
memory_statistics = _find("torch._C:_accelerator_getDeviceStats", None, memory_statistics)
NVTX_HOLDER = "_nvtx"
_find(f"torch.cuda.nvtx:{NVTX_HOLDER}", LABELS)
CAPTURE_PROBE = "_cuda_isCurrentStreamCapturing"
_find(f"torch.cuda.graphs:{CAPTURE_PROBE}", BLOCKERS)

tree_leaves = _find("torch.utils._pytree:tree_leaves", RERUNS, lambda value: [value])
tree_map = _find("torch.utils._pytree:tree_map", RERUNS, lambda function, value: function(value))
_find("torch._C:TensorBase._version", RERUNS)
set_versions = _find("torch._C:_autograd._unsafe_set_version_counter", RERUNS, _nothing)
FILE_OPENER = "_open_zipfile_writer"
_find(f"torch.serialization:{FILE_OPENER}", RERUNS)
ScriptModule = _find("torch._C:ScriptModule", RERUNS)
script_contents = _find("torch._C:_jit_debug_module_iterators", RERUNS)

# Nothing is lost without these. The first three are only quicker, and older releases have no such warning.
address_of = _find("torch._C:TensorBase.data_ptr", None, torch.Tensor.data_ptr)
current_device = _find("torch._C:_cuda_getDevice", None, torch.cuda.current_device)
current_stream = _find("torch._C:_cuda_getCurrentRawStream", None, _public_stream)
warns_of_gradient_streams = _find("torch._C:_warn_on_accumulate_grad_stream_mismatch", None, bool)
set_gradient_stream_warning = _find("torch._C:_set_warn_on_accumulate_grad_stream_mismatch", None, _nothing)

# The packages whose frames show that torch.compile is making a graph, or listing the functions that it can trace.
COMPILER_PACKAGE, COMPILERS_SUBSTITUTES = "torch._inductor", "torch._dynamo.polyfills"


# The compiler. Importing it takes seconds, so each module's names are looked for only when the program has done so.
COMPILED_GRAPHS, TREES = "torch._inductor.output_code", "torch._inductor.cudagraph_trees"
SCHEDULER, CODE_CACHE = "torch._inductor.scheduler", "torch._inductor.codecache"
LAUNCHER, TUNERS = "torch._inductor.runtime.triton_heuristics", "._inductor.runtime."
GENERATED_MODULES = "torch._inductor.runtime.compile_tasks."
# Each module in SKIP_LOGGERS imports LOG_SKIP by name, so each needs its own hook.
LOG_SKIP, PLAIN_BACKEND = "log_cudagraph_skip_and_bump_counter", "torch._dynamo.backends.cudagraphs"
SKIP_LOGGERS = (COMPILED_GRAPHS, TREES, "torch._inductor.compile_fx", PLAIN_BACKEND)
TREE_RUN, POOL_HOLDER, WRAPPED_MODULE = "_run", "CUDAGraphTreeManager.__init__", "._orig_mod"
ALLOCATOR, RESUMED = "empty_strided_cuda", "torch_dynamo_resume_in_"
SPLITTING_SETTINGS = (
    "triton.cudagraph_skip_dynamic_graphs",
    "triton.cudagraph_min_partition_size",
    "custom_should_partition_ops",
    "cudagraph_unsafe_unbacked_ops",
)
# The methods and instance attributes that we use, by module and class.
COMPILERS_NAMES = {
    COMPILED_GRAPHS: {
        "CompiledFxGraph": """post_compile source_code inductor_post_grad_graph_str cache_linemap partition_maps
            device_types cudagraph_info disabled_cudagraphs_reason mutated_input_idxs fx_kwargs"""
    },
    TREES: {
        "CUDAGraphTreeManager": """_run run_eager record_function execute_node dealloc_current_path_weakrefs
            current_node ids_to_funcs warned_mutation user_invoked_mark_step in_new_torch_compile_invocation
            running_forwards_with_pending_backwards""",
        "CUDAGraphNode": """check_invariants parent graph outputs_weakrefs path_weakrefs cached_tensor_outputs
            get_output_refcount expected_dead_indices_before_graph static_input_data_ptrs reconstructed_inputs
            non_static_input_idx _path_from_root""",
    },
    LAUNCHER: {"CachingAutotuner": "run"},
    CODE_CACHE: {"PyCodeCache": "modules"},
}


def missing_from_compiler(module: Any) -> list[MissingName]:
    for owner, names in COMPILERS_NAMES.get(module.__name__, {}).items():
        kind = getattr(module, owner, object)
        of_instances = getattr(getattr(kind.__init__, "__code__", None), "co_names", ())
        for name in names.split():
            path = f"{module.__name__}.{owner}.{name}"
            is_present = hasattr(kind, name) or name in of_instances
            if not is_present and all(missing.name != path for missing in NAMES.missing):
                NAMES.note_missing(path, COMPILER)
    return [missing for missing in NAMES.missing if missing.name.startswith(f"{module.__name__}.")]


def without_scheduler_wrapper(function: Any) -> Any:
    """Return an optimiser's own `step`, which a learning rate scheduler wraps to note that it was called."""
    return function.__wrapped__ if "_wrapped_by_lr_sched" in vars(function) else function


def original_code(code: types.CodeType) -> Any:
    """Return the code that Dynamo rewrote into `code`, or None."""
    utilities = sys.modules.get("torch._dynamo.utils")
    return utilities and utilities.orig_code_map.get(code)


def compiler_setting(path: str) -> Any:
    """Return one of Inductor's settings, or None in a release that lacks it."""
    return functools.reduce(lambda at, name: getattr(at, name, None), path.split("."), torch._inductor.config)


def compilers_allocator() -> Any:
    return getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)


def path_to(node: Any) -> list[Any]:
    return list(node._path_from_root)


def is_held(node: Any, index: int) -> bool:
    """Tell whether the program holds the node's cached output. This query itself accounts for one reference."""
    return bool(node.get_output_refcount(index) > 2 or node.cached_tensor_outputs[index]._use_count() > 1)


def users_of(storage_reference: Any) -> int:
    return int(_storage_uses(storage_reference.ref.cdata))


def storage_behind(storage_reference: Any) -> int:
    return int(storage_reference.ref.cdata)


def id_of_storage(storage: Any) -> int:
    return int(storage._cdata)


# The functions that make a tensor or a storage raise on use, each with a getter of its argument's storage id.
ERROR_SETTERS = {
    "_set_storage_access_error_msg": lambda tensor: id_of_storage(tensor.untyped_storage()),
    "_set_storage_data_ptr_access_error_msg": int,
}


def is_in_backward() -> bool:
    return _backward_task() != -1


def views_of(storage: Any) -> int:
    # One use is the Python object itself.
    return 0 if NAMES.lacks(VALUES) else _storage_uses(storage._cdata) - 1


def version_of(tensor: Any) -> int | None:
    return None if tensor.is_inference() else getattr(tensor, "_version", None)


def autograd_number(node: Any) -> int:
    return node._sequence_nr()


def base_of(view: Any) -> Any:
    return getattr(view, "_base", None)
