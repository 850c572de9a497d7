"""PyTorch's files, read without running anything that they name."""

import collections
import pickle
import tarfile
import types
import warnings
import zipfile
from pathlib import Path
from typing import Any

from bsn_jax.errors import InputError


class _Inert:
    """Stands in for whatever a pickle names, and accepts all that a pickle can do to it."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __call__(self, *_: Any, **__: Any) -> "_Inert":
        return _Inert()

    __setstate__ = __setitem__ = append = extend = add = __init__


def load_tensors(path: Path) -> Any:
    """Loads the tensors and plain containers of a `torch.save` file. All else becomes inert."""
    try:
        import torch
    except ImportError:
        raise InputError(
            f"Reading {path} takes PyTorch: pip install torch, or the extra bsn-jax[torch]."
        ) from None

    def view_of(storage: Any, offset: int, shape: Any, strides: Any, *_: Any) -> Any:
        return torch.empty(0, dtype=storage.dtype).set_(storage, offset, shape, strides)

    allowed: dict[tuple[str, str], Any] = {
        ("collections", "OrderedDict"): collections.OrderedDict,
        ("torch._utils", "_rebuild_tensor_v2"): view_of,
        ("torch._utils", "_rebuild_tensor"): view_of,
        ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
    }

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            # A new class each time, since a pickle can set attributes on it.
            return allowed.get((module, name)) or type("Inert", (_Inert,), {})

    restricted = types.ModuleType("restricted")
    vars(restricted).update(Unpickler=Unpickler, load=lambda file, **k: Unpickler(file, **k).load())
    try:
        modern = _is_zip(path)
        # PyTorch would hand a TorchScript archive to its interpreter, and unpack a tar file.
        if _is_script(path) if modern else tarfile.is_tarfile(path):
            raise InputError(f"{path} holds a program or an archive. Save tensors with torch.save.")
        with warnings.catch_warnings(action="ignore"):
            return torch.load(path, "cpu", restricted, weights_only=False, mmap=modern)
    except InputError:
        raise
    except Exception as error:  # A damaged pickle can raise anything.
        raise InputError(f"{path} is not a whole PyTorch file: {error}") from None


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


def _is_script(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return any(name.lower().endswith("constants.pkl") for name in archive.namelist())
