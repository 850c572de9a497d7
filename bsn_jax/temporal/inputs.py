"""What the networks read: time steps, standardised by training statistics, and their change.

A time step is a snippet, the mean of several, or an equal share of the video. A mean would lose
whatever oscillates faster than a step, so the power in bands of frequency may follow it.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from bsn_jax.data.features.sources import InputKind
from bsn_jax.ops.bands import band_powers
from bsn_jax.ops.interpolation import Length, downsample, resample, rescale
from bsn_jax.temporal.config import Config, resolved

Rows = Float[Array | np.ndarray, "time _"]
Moments = dict[str, Float[Array | np.ndarray, "_"]]
Scaling = dict[str, Moments]
"""A `mean` and a `factor` for each channel of the `values`, of their `change` and of any `bands`.

Bands are standardised as logarithms, and so also have a `floor`.
"""

_LIMIT = 10
"""In deviations. A channel that was nearly constant in training must not swamp the others later."""


class Steps(NamedTuple):
    """One video in the networks' unit of time. Rows from `length` on are padding."""

    values: Float[Any, "*batch size channels"]
    length: Int[Any, "*batch"]
    snippets_per_step: Float[Any, "*batch"]


def step_count(config: Config, length: int) -> int:
    return resolved(config.rescale_to) or -(-length // resolved(config.downsample))


def step_width(config: Config, channels: int) -> int:
    return channels * (1 + config.band_count)


def snippets_per_step(config: Config, length: Any) -> Any:
    size = resolved(config.rescale_to)
    return length / size if size else float(resolved(config.downsample))


def in_steps(config: Config, snippets: Float[Any, "time channels"], length: Length) -> Steps:
    """Converts snippets to steps. It takes NumPy or JAX arrays, and returns the same kind."""
    xp = snippets.__array_namespace__()
    length = xp.minimum(length, len(snippets))
    values, steps = snippets, length
    if size := resolved(config.rescale_to):
        method = resample if config.rescale_by_mean else rescale
        values, steps = method(snippets, length, size), xp.where(length > 0, size, 0)
    elif (factor := resolved(config.downsample)) > 1:
        values, steps = downsample(snippets, length, factor)
        if bands := config.band_count:
            powers = band_powers(snippets, length, factor, bands)
            pooled = [downsample(power, length, factor)[0] for power in powers]
            values = xp.concatenate([values, *pooled], axis=1)
    scale = xp.asarray(snippets_per_step(config, length), dtype="float32")
    return Steps(values, xp.asarray(steps), scale)


def unit_moments(width: int) -> Moments:
    return {"mean": jnp.zeros(width), "factor": jnp.ones(width)}


def unit_scaling(config: Config, channels: int) -> Scaling:
    scaling = {"values": unit_moments(channels), "change": unit_moments(config.change_lags + 1)}
    if width := channels * config.band_count:
        scaling["bands"] = unit_moments(width) | {"floor": jnp.ones(width)}
    return scaling


def standardise(values: Rows, scaling: Scaling, input_kind: InputKind) -> Rows:
    """Standardises the steps' means, and leaves out any bands."""
    means = values[:, : len(scaling["values"]["mean"])]
    return scaled(unbounded(means, input_kind), scaling["values"])


def log_powers(values: Rows, floor: Float[Array | np.ndarray, "powers"]) -> Rows:
    """Takes the logarithms of the steps' bands."""
    return values.__array_namespace__().log(values[:, -len(floor) :] + floor[None])


def change_reach(lags: int) -> int:
    return 2**lags - 1


def rate_of_change(rows: Rows, length: Length, lags: int, floor: float) -> Rows:
    """Gives the log distance across each row at lags that double, and from its surroundings."""
    xp = rows.__array_namespace__()
    # With the video's end rows repeated outward once, all the rest is slices.
    reach, size = change_reach(lags), len(rows)
    smooth, differences = rows[xp.arange(-reach, size + reach).clip(0, length - 1)], []
    for lag in (2**octave for octave in range(lags)):
        before, middle, after = smooth[: -2 * lag], smooth[lag:-lag], smooth[2 * lag :]
        reach -= lag
        differences.append((after - before)[reach : reach + size])
        smooth = (before + 2 * middle + after) / 4
    weights = xp.full(rows.shape[1], 1 / rows.shape[1], rows.dtype)
    squares = [difference**2 @ weights for difference in [*differences, rows - smooth]]
    # The root has no gradient at 0.
    return xp.log(xp.sqrt(xp.stack(squares, axis=1) + 1e-16) + floor)


def scaled(rows: Rows, moments: Moments) -> Rows:
    return ((rows - moments["mean"][None]) * moments["factor"][None]).clip(-_LIMIT, _LIMIT)


def unbounded(values: Rows, input_kind: InputKind) -> Rows:
    """Turns curves into logits, and leaves features as they are."""
    if input_kind == "features":
        return values
    clipped = values.clip(1e-4, 1 - 1e-4)
    return values.__array_namespace__().log(clipped / (1 - clipped))
