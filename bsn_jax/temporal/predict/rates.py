"""Resamples features whose stride is unlike any in training, a few rows at a time."""

import dataclasses
import logging
import math

import numpy as np
from jaxtyping import Float

from bsn_jax.data.advice import OTHER_RATE
from bsn_jax.data.features.arrays import MAX_SNIPPETS
from bsn_jax.data.features.sources import FeatureSequence, Stored
from bsn_jax.data.spreading import SAME_AT_ANY_FPS
from bsn_jax.data.timing import Timeline
from bsn_jax.errors import InputError
from bsn_jax.ops.interpolation import means_around
from bsn_jax.temporal.metadata import TrainingFacts

log = logging.getLogger(__name__)
SAME_RATE = 1.1
"""Strides that differ by less than this factor count as the same."""
_MAX_ROWS_PER_SNIPPET = 1000


def known_stride(facts: TrainingFacts, timeline: Timeline, video: str = "") -> float:
    """Chooses the stride to run at: that of the features, or the nearest one from training."""
    known, given = facts.snippet_seconds, timeline.snippet_seconds
    if not known or known[0] / SAME_RATE <= given <= known[1] * SAME_RATE:
        return given
    if given > _MAX_ROWS_PER_SNIPPET * known[1]:
        raise _too_sparse(given, known[1])
    stride = float(np.clip(given, *known))
    # A stride that only follows from a duration is more often wrong than one that was stated.
    doubtful = SAME_AT_ANY_FPS if timeline.is_spread else OTHER_RATE
    if (factor := max(given / stride, stride / given)) > doubtful:
        log.warning(
            "The snippets%s are %.3g s apart, and those in training %.3g s, so they are resampled "
            "by a factor of %.3g. Check the stride, and that the duration is that of the whole "
            "recording, in seconds.",
            *(f" of {video!r}" * bool(video), given, stride, factor),
        )
    return stride


def at_known_rate(facts: TrainingFacts, video: FeatureSequence) -> FeatureSequence:
    given, (length, channels) = video.timeline.snippet_seconds, video.values.shape
    if (stride := known_stride(facts, video.timeline, video.id)) == given:
        return video
    if (size := max(round(length * given / stride), 1)) > MAX_SNIPPETS:
        raise _too_sparse(given, stride)
    timeline = dataclasses.replace(video.timeline, snippet_seconds=given * length / size)
    values = Stored((size, channels), _read_resampled, (video.values, length / size))
    return FeatureSequence(video.id, values, timeline)


def resampled(
    values: Float[np.ndarray, "time channels"] | Stored, scale: float, rows: range, first: int = 0
) -> Float[np.ndarray, "rows channels"]:
    """Makes these rows, each standing for `scale` snippets. The values begin at snippet `first`."""
    low = max(math.floor(rows.start * scale) - first - 1, 0)
    part = values[low : math.ceil(rows.stop * scale) - first + 1].astype(np.float64)
    centres = (np.arange(rows.start, rows.stop) + 0.5) * scale - first - low
    return means_around(part, len(part), centres, scale).astype(np.float32)


def _read_resampled(key: tuple[np.ndarray | Stored, float], rows: slice) -> np.ndarray:
    return resampled(*key, range(rows.start, rows.stop))


def _too_sparse(given: float, known: float) -> InputError:
    return InputError(
        f"These snippets are {given:g} s apart, and those in training at most {known:g} s. "
        "Check the stride and the duration."
    )
