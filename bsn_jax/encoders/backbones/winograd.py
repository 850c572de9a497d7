"""3 × 3 convolutions by Winograd's F(2 × 2, 3 × 3) (Lavin and Gray, CVPR 2016).

Four outputs take 16 products in place of 36, and those are matrix products, which XLA runs much
faster on a CPU than it does convolutions.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Kernels = list[list[Any]]
"""4 × 4 matrices of shape [in, out]. Slices of one array would be copied in every call."""


def transform(kernel: Float[np.ndarray, "3 3 channels features"]) -> Kernels:
    """Turns a kernel into the form that `convolve` takes."""
    return _both_ways(lambda a, b, c: [a, (a + b + c) / 2, (a - b + c) / 2, c], list(kernel))


def convolve(
    x: Float[Array, "n height width channels"], kernels: Kernels
) -> Float[Array, "n height width features"]:
    """Convolves at stride 1, with zeros around the image."""
    n, height, width, channels = x.shape
    rows, columns = -(-height // 2), -(-width // 2)
    padded = jnp.pad(x, ((0, 0), (1, 1 + height % 2), (1, 1 + width % 2), (0, 0)))
    tiles = padded.reshape(n, rows + 1, 2, columns + 1, 2, channels)
    taps = [
        [tiles[:, i // 2 :, i % 2, j // 2 :, j % 2][:, :rows, :columns] for j in range(4)]
        for i in range(4)
    ]
    mixed = _both_ways(lambda a, b, c, d: [a - c, b + c, c - b, b - d], taps)
    products = [
        [mixed[i][j].reshape(-1, channels) @ kernels[i][j] for j in range(4)] for i in range(4)
    ]
    outputs = _both_ways(lambda a, b, c, d: [a + b + c, b - c - d], products)
    lines = [jnp.concatenate(pair, axis=1).reshape(n, rows, 2 * columns, -1) for pair in outputs]
    return jnp.stack(lines, axis=2).reshape(n, 2 * rows, 2 * columns, -1)[:, :height, :width]


def _both_ways(mix: Callable[..., list[Any]], grid: Sequence[Any]) -> Kernels:
    """Mixes the entries of each row, and then the entries of each column."""
    by_rows = [mix(*row) for row in grid]
    by_columns = [mix(*column) for column in zip(*by_rows, strict=True)]
    return [list(row) for row in zip(*by_columns, strict=True)]
