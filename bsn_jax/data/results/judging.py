"""Tells the recordings whose input never changes, about which a model can say nothing."""

import logging

import numpy as np
from jaxtyping import Float

from bsn_jax.data.features.sources import Stored
from bsn_jax.data.results.result import Result

log = logging.getLogger(__name__)

_REASON = "Its input never changes, as with a black or frozen picture, or a dead sensor."
_BLOCK_ROWS = 256
_ROUNDING = 1e-6
"""A network rounds one picture differently, by up to this share, in each place of a batch."""


class Stillness:
    """Watches one recording's rows, which may come in parts, until one differs from the first."""

    def __init__(self) -> None:
        self._first: Float[np.ndarray, "1 channels"] | None = None
        self._count, self._has_changed = 0, False

    @property
    def is_still(self) -> bool:
        """Whether all rows so far are equal. A single row has had no time to change."""
        return self._count > 1 and not self._has_changed

    def watch(self, rows: Float[np.ndarray, "snippets channels"] | Stored) -> None:
        self._count += len(rows)
        for start in range(0, len(rows), _BLOCK_ROWS):
            if self._has_changed:
                return
            block = rows[start : start + _BLOCK_ROWS]
            self._first = block[:1].copy() if self._first is None else self._first
            slack = _ROUNDING * min(float(np.abs(self._first).max()), 1)
            self._has_changed = not np.allclose(block, self._first, _ROUNDING, slack)

    def judged(self, name: str, result: Result) -> Result:
        """Returns the recording's result or, with a warning, one that says why it has none."""
        if not self.is_still:
            return result
        log.warning("%s cannot be judged. %s", repr(name) if name else "The recording", _REASON)
        return result.as_unjudged(_REASON)


def judged(
    name: str, rows: Float[np.ndarray, "snippets channels"] | Stored, result: Result
) -> Result:
    """Works as `Stillness.judged`, for a recording whose rows are all at hand."""
    stillness = Stillness()
    stillness.watch(rows)
    return stillness.judged(name, result)
