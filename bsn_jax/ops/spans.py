"""What lies at the end of every span of rows, and within it, for all starts and lengths at once."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def span_ends(
    rows: Float[Array, "time channels"], shortest: int, longest: int
) -> Float[Array, "spans time-{longest} channels"]:
    """Takes rows[start + span], for each span and start.

    The rows are repeated end to end, and cut into lines that are one row longer. A stack of slices
    gives the same, but its gradient is a kernel for each slice, to compile and to run.
    """
    spans, rest = longest - shortest + 1, rows[shortest:]
    repeated = jnp.tile(rest, (spans + 1, 1))[: spans * (len(rest) + 1)]
    return repeated.reshape(spans, len(rest) + 1, -1)[:, : len(rows) - longest]


def span_means(
    rows: Float[Array, "time channels"], shortest: int, longest: int
) -> Float[Array, "spans time-{longest} channels"]:
    """Averages rows[start : start + span], for each span and start.

    The running sums begin anew with each block of `longest` rows, so they round no more late in a
    long video than early. A span crosses into the next block at most once.
    """
    size, spans = len(rows) - longest, np.arange(shortest, longest + 1)[:, None, None]
    blocks = jnp.pad(rows, ((0, -len(rows) % longest), (0, 0))).reshape(-1, longest, rows.shape[1])
    running = blocks.cumsum(axis=1)
    before = (running - blocks).reshape(-1, rows.shape[1])[: len(rows)]
    whole_block = jnp.repeat(running[:, -1], longest, axis=0)[None, :size]
    crosses = jnp.arange(size)[None, :, None] % longest + spans >= longest
    sums = span_ends(before, shortest, longest) - before[None, :size]
    return (sums + jnp.where(crosses, whole_block, 0)) * (1 / spans).astype(rows.dtype)
