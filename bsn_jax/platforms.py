"""All that depends on the platform: devices, batch sizes, kernels and XLA's options."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from bsn_jax.threads import usable_cores


def on_cpu() -> bool:
    """Says whether programs run on a CPU. Asking starts the default backend."""
    return jax.default_backend() == "cpu"


def inference_devices() -> list[Any]:
    """Lists this process's accelerators. A CPU counts once, since one device uses all cores."""
    return jax.local_devices()[: 1 if on_cpu() else None]


def inference_threads() -> int:
    """Says how many threads keep the cores or the accelerators busy with independent calls."""
    return usable_cores(16) if on_cpu() else 2 * len(inference_devices())


def batch_size(*, cpu: int, accelerator: int) -> int:
    """Chooses a size. Small batches stay in a CPU's cache, and an accelerator needs large ones."""
    return cpu if on_cpu() else accelerator


def by_platform(*inputs: Any, cpu: Callable[..., Any], accelerator: Callable[..., Any]) -> Any:
    """Applies one of two equivalent functions, chosen when the program is lowered.

    An export for several platforms therefore has the quicker one for each.
    """
    return jax.lax.platform_dependent(*inputs, cpu=cpu, default=accelerator)


def training_options(runs_long: bool = True) -> dict[str, Any]:
    """Returns XLA's options for training. One that runs only for moments is optimised less."""
    if not on_cpu():
        return {}
    # The older emitters compile in half the time. Their training steps are as fast, but their
    # loops of small steps take twice as long. jax 0.11 lacks them.
    options = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
    return options | ({} if runs_long else {"xla_backend_optimization_level": 1})


def inference_options(on_one_thread: bool = False) -> dict[str, Any]:
    """Returns XLA's options for programs whose inputs are known to be finite."""
    # XLA keeps to vectors of 256 bits, and makes every min and max look out for NaN.
    quicker: dict[str, Any] = {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_enable_fast_min_max": True,
    }
    if on_one_thread:  # Sharing a few microseconds of work among threads costs more than it saves.
        quicker["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return quicker if on_cpu() else {}


@functools.cache
def jit_for_inference(
    function: Callable[..., Any], static: tuple[int, ...] = (), runs_long: bool = True
) -> Any:
    """Applies `jax.jit` for inputs that are known to be finite. It starts the default backend."""
    options = inference_options() | ({} if runs_long else training_options(runs_long))
    return jax.jit(function, static_argnums=static, compiler_options=options)


def jit_for_once(function: Callable[..., Any], static: tuple[int, ...] = ()) -> Any:
    """Applies `jax.jit` to a small program that is called once, and is not worth optimising."""
    plain = {"xla_backend_optimization_level": 0} if on_cpu() else {}
    return jax.jit(function, static_argnums=static, compiler_options=training_options() | plain)
