"""Keeps programs between processes, so that a command neither traces nor compiles them again."""

import contextlib
import functools
import hashlib
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax
import jax
from jax.experimental.compilation_cache import compilation_cache

from bsn_jax.data.files import replacing
from bsn_jax.errors import InputError
from bsn_jax.platforms import on_cpu

_COMPILED_BYTES = 2**30
_KEPT_TRACES = 1024
_trace_folder: Path | None = None


def enable_cache() -> None:
    """Keeps traced and compiled programs on disk, in the cache that the commands use.

    That is `$XDG_CACHE_HOME/bsn-jax`, or `~/.cache/bsn-jax`. If JAX's cache is set up already, the
    compiled programs stay there. On many hosts, call this after `jax.distributed.initialize`.
    """
    global _trace_folder
    if on_cpu() and jax.device_count() > 1:
        # In a CPU program from the cache, independent collectives get mixed up (jaxlib 0.10).
        jax.config.update("jax_enable_compilation_cache", False)
        return
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "bsn-jax"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        (folder / "traces").mkdir(exist_ok=True)
    except OSError:
        return  # Without a home to write to, each process compiles anew.
    _trace_folder = folder / "traces"
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _COMPILED_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
        compilation_cache.reset_cache()  # JAX looks for its cache once, at the first compilation.


def keeps_traces() -> bool:
    return _trace_folder is not None


def tracing_context() -> tuple[object, ...]:
    """Returns the options of JAX that change what a function is traced to, in this thread."""
    config: Any = jax.config
    return config.jax_default_matmul_precision, config.jax_enable_x64


def remembered(key: str, trace: Callable[[], bytes]) -> bytes:
    """Returns the result of tracing some of this package's code, from the cache if it is there.

    The key names what is traced. The package's source, and the versions and options of JAX, are
    added to it here.
    """
    if not (folder := _trace_folder):
        return trace()
    facts = key, _source_digest(), jax.__version__, flax.__version__, tracing_context()
    path = folder / hashlib.sha256(repr(facts).encode()).hexdigest()
    with contextlib.suppress(OSError, zlib.error):  # The checksum of zlib finds a damaged file.
        return zlib.decompress(path.read_bytes())
    content = trace()
    with contextlib.suppress(OSError, InputError):  # A full disk only costs time.
        with replacing(path) as scratch:
            scratch.write_bytes(zlib.compress(content))
        for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-_KEPT_TRACES]:
            old.unlink()
    return content


@functools.cache
def _source_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
