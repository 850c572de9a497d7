"""Turns the BSN authors' PyTorch checkpoints, and mmaction2's, into a model."""

from typing import Any

import jax
import numpy as np

from bsn_jax.data.features.torch_files import load_tensors
from bsn_jax.data.files import AnyPath, PathName, as_path, on_disk
from bsn_jax.errors import InputError, some_of
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.network import Network
from bsn_jax.temporal.recipes import get_config

_LAYERS = {"tem": ("conv1", "conv2", "conv3"), "pem": ("fc1", "fc2")}


def import_model(pem: PathName, tem: PathName | None = None) -> Model:
    """Reads PyTorch checkpoints into a model with the `activitynet_release` recipe.

    Args:
        pem: The checkpoint of the proposal evaluation module (PEM).
        tem: That of the temporal evaluation module (TEM). Without it, the model takes curves.
    """
    files = {name: as_path(path) for name, path in (("pem", pem), ("tem", tem)) if path}
    params = {name: {"params": _read_layers(path, name)} for name, path in files.items()}
    first = {name: params[name]["params"][_LAYERS[name][0]]["kernel"] for name in files}
    widths = {f"{name}.hidden": kernel.shape[-1] for name, kernel in first.items()}
    config = get_config("activitynet_release").updated(widths)
    takes: Any = ("features", first["tem"].shape[1]) if tem else ("curves", 3)
    network = Network(params, config, *takes)
    expected = jax.eval_shape(lambda: network.initial_params(jax.random.key(0)))
    for name, path in files.items():
        shapes, wanted = (
            jax.tree.map(np.shape, tree[name]["params"]) for tree in (params, expected)
        )
        if shapes != wanted:
            raise InputError(
                f"{path} is not BSN's {name.upper()}: its shapes are {shapes}, not {wanted}."
            )
    return Model(network)


def _read_layers(path: AnyPath, network: str) -> dict[str, dict[str, np.ndarray]]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    with on_disk(path) as local:
        content = load_tensors(local)
        state = content.get("state_dict", content) if isinstance(content, dict) else None
        items = state.items() if isinstance(state, dict) else ()
        arrays = {
            str(k).removeprefix("module."): _as_array(v) for k, v in items if hasattr(v, "detach")
        }
    wanted = {f"{layer}.{part}" for layer in _LAYERS[network] for part in ("weight", "bias")}
    if arrays.keys() != wanted:
        raise InputError(
            f"{path} is no checkpoint of BSN's {network.upper()}, with the layers "
            f"{some_of(_LAYERS[network])}: it has {some_of(arrays, 6) or 'no weights'}. "
            "Are `tem=` and `pem=` swapped?"
        )
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise InputError(f"{path} has weights that are NaN or infinite.")
    # PyTorch's axes are [out, in, tap]. A convolution of one tap is a dense layer.
    kernels = {layer: arrays[f"{layer}.weight"].T for layer in _LAYERS[network]}
    return {
        layer: {"kernel": k[0] if k.shape[:-2] == (1,) else k, "bias": arrays[f"{layer}.bias"]}
        for layer, k in kernels.items()
    }


def _as_array(tensor: Any) -> np.ndarray:
    return tensor.detach().float().numpy().copy()
