"""Make Inductor compile as for a GPU, but without autotuning: emulated timing is slow and means nothing."""

from collections.abc import Callable
from typing import Any

import torch
import wrapt

# Worker processes would have no device, and the static launcher hides which source a kernel has.
_SETTINGS = {
    "compile_threads": 1,
    "use_static_cuda_launcher": False,
    "triton.autotune_pointwise": False,
    "dynamic_scale_rblock": False,
}


def install() -> None:
    for module, hook in {
        "config": _configure,
        "select_algorithm": _take_first_algorithm,
        "runtime.triton_heuristics": _take_first_configuration,
        "runtime.benchmarking": _time_nothing,
    }.items():
        wrapt.register_post_import_hook(hook, f"torch._inductor.{module}")


def _configure(config: Any) -> None:
    """Force each setting as an environment variable would, since an assignment would hold only in this thread."""
    for name, value in _SETTINGS.items():
        config._config[name].env_value_force = value


def _take_first_algorithm(module: Any) -> None:
    def choose(wrapped: Callable[..., Any], cache: Any, args: Any, kwargs: Any) -> Any:
        def call(name: str, choices: list[Any], input_nodes: Any, layout: Any, *rest: Any, **options: Any) -> Any:
            if layout.device.type == "cuda":
                # torch's own operator is much faster here than an interpreted template.
                choices = sorted(choices, key=lambda choice: not isinstance(choice, module.ExternKernelCaller))[:1]
            return wrapped(name, choices, input_nodes, layout, *rest, **options)

        return call(*args, **kwargs)

    wrapt.wrap_function_wrapper(module, "AlgorithmSelectorCache.__call__", choose)


def _take_first_configuration(module: Any) -> None:
    def compile_one(wrapped: Callable[..., Any], tuner: Any, args: Any, kwargs: Any) -> Any:
        # A user's own list is kept whole, because its first configuration may be too large for the device.
        if tuner.configs and not tuner.custom_kernel:
            tuner.configs = tuner.configs[:1]
        return wrapped(*args, **kwargs)

    wrapt.wrap_function_wrapper(module, "CachingAutotuner._precompile_worker", compile_one)
    module.CachingAutotuner.coordinate_descent_tuning = lambda tuner, launcher, *args, **kwargs: launcher


def _time_nothing(module: Any) -> None:
    def benchmark(*args: Any, **kwargs: Any) -> float:
        # Timing waits for the device, which breaks a capture.
        torch.cuda.synchronize()
        return 1.0

    for kind in vars(module).values():
        if isinstance(kind, type) and issubclass(kind, module.Benchmarker):
            kind.benchmark_gpu = kind.benchmark_gpu_with_cuda_graph = benchmark  # type: ignore[attr-defined]
