"""All that depends on the platform: devices, batch sizes, XLA's options, and the cache."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

_CACHE_BYTES = 2**30


def on_cpu() -> bool:
    """Whether programs run on a CPU. Asking starts the default backend."""
    return jax.default_backend() == "cpu"


def inference_devices() -> list[Any]:
    """Each accelerator of this process. A CPU counts once, since one device uses all its cores."""
    return jax.local_devices()[: 1 if on_cpu() else None]


def batch_size(*, cpu: int, accelerator: int) -> int:
    """Small batches stay in a CPU's cache, while an accelerator needs large ones to be busy."""
    return cpu if on_cpu() else accelerator


def by_platform(*inputs: Any, cpu: Callable[..., Any], accelerator: Callable[..., Any]) -> Any:
    """Applies one of two equivalent functions, chosen when the program is lowered.

    An export for several platforms therefore has the quicker one for each.
    """
    return jax.lax.platform_dependent(*inputs, cpu=cpu, default=accelerator)


def training_options(runs_long: bool = True) -> dict[str, Any]:
    """For the default backend. A program that runs only for moments is optimised less."""
    if not on_cpu():
        return {}
    # The older emitters compile in half the time. Their training steps are as fast, but their
    # loops of small steps take twice as long. jax 0.11 lacks them.
    options = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
    return options | ({} if runs_long else {"xla_backend_optimization_level": 1})


@functools.cache
def jit_for_inference(
    function: Callable[..., Any], static: tuple[int, ...] = (), runs_long: bool = True
) -> Any:
    """`jax.jit` for inputs that are known to be finite. It starts the default backend."""
    # XLA keeps to vectors of 256 bits, and makes every min and max look out for NaN.
    quicker = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_enable_fast_min_max": True}
    options = quicker if on_cpu() else {}
    options = options if runs_long else options | training_options()
    return jax.jit(function, static_argnums=static, compiler_options=options)


def jit_for_once(function: Callable[..., Any], static: tuple[int, ...] = ()) -> Any:
    """`jax.jit` for a small program that is called once, and so is not worth optimising."""
    plain = {"xla_backend_optimization_level": 0} if on_cpu() else {}
    return jax.jit(function, static_argnums=static, compiler_options=training_options() | plain)


def enable_cache() -> None:
    """Keeps compiled programs between commands, unless JAX's own cache is set up already."""
    if on_cpu() and jax.device_count() > 1:
        # In a CPU program from the cache, independent collectives get mixed up (jaxlib 0.10).
        jax.config.update("jax_enable_compilation_cache", False)
        return
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "bsn-jax"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError:
        return  # Without a home to write to, each command compiles anew.
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
