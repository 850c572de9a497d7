"""Options for XLA, and the cache of compiled programs."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

_CACHE_BYTES = 2**30


def compiler_options(on_cpu: bool) -> dict[str, int]:
    """For inference on inputs that are known to be finite."""
    # XLA keeps to vectors of 256 bits, and makes every min and max look out for NaN.
    options = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_enable_fast_min_max": True}
    return options if on_cpu else {}


@functools.cache
def jit_for_inference(function: Callable[..., Any], static: tuple[int, ...] = ()) -> Any:
    """`jax.jit` with those options. Call it late, as it starts the default backend."""
    options = compiler_options(jax.default_backend() == "cpu")
    return jax.jit(function, static_argnums=static, compiler_options=options)


def enable_cache() -> None:
    """Keeps compiled programs between commands, unless JAX's own cache is set up already."""
    if jax.default_backend() == "cpu" and jax.device_count() > 1:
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
