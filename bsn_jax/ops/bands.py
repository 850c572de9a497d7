"""The power of each channel in bands of frequency. It takes NumPy or JAX arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

BAND_REACH = 40
"""How many steps the slowest band reads on either side."""
_SHORTEST_PERIOD = 2.4
"""In rows. At 2, the limit of sampling, half of the band would be folded back."""
_STEPS_IN_LONGEST_PERIOD = 8
"""A slower oscillation is plain to see in the means of the steps."""
_WIDTH_PER_OCTAVE, _WIDEST = 0.5, 0.7
"""A band's deviation over its frequency. Neighbours then meet at about 60% of their power."""


def quarter_octaves(rows_per_step: int) -> int:
    """Counts the bands that cover all that is too fast for steps, four to an octave."""
    return round(4 * _octaves(rows_per_step)) + 1


def band_powers(
    rows: Float[Any, "time channels"], length: Any, rows_per_step: int, bands: int
) -> Iterator[Float[Any, "time channels"]]:
    """Yields the power at each row in one band after another, the fastest first.

    The filters are Morlet wavelets, evenly spaced in log frequency. They read the differences
    between rows, so an offset or a drift leaks into no band, and the recording's ends make no edge.
    """
    xp, size = rows.__array_namespace__(), len(rows)
    is_inside = xp.arange(1, size)[:, None] < length
    differences = xp.where(is_inside, rows[1:] - rows[:-1], 0)
    # The transform is circular, and quickest for lengths with small factors.
    least = size + BAND_REACH * rows_per_step
    unit = 1 << max(least.bit_length() - 4, 0)
    padded = -(-least // unit) * unit
    spectrum = xp.fft.fft(differences.T, padded).astype("complex64")
    frequencies = xp.arange(padded, dtype="float32") / padded
    octaves = _octaves(rows_per_step)
    width = min(_WIDTH_PER_OCTAVE * octaves / max(bands - 1, 1), _WIDEST)
    for share in np.linspace(0, 1, bands).tolist() if bands > 1 else [0.0]:
        centre = 2 ** -(share * octaves) / _SHORTEST_PERIOD
        distances = (frequencies - centre + 0.5) % 1 - 0.5
        gains = xp.exp(-0.5 * (distances / (width * centre)) ** 2)
        filtered = xp.fft.ifft(spectrum * gains[None])[:, :size].T
        yield filtered.real**2 + filtered.imag**2


def _octaves(rows_per_step: int) -> float:
    return float(np.log2(_STEPS_IN_LONGEST_PERIOD * rows_per_step / _SHORTEST_PERIOD))
