"""More views of the training videos: mirrored, and with the subject and the scene placed otherwise."""

import dataclasses
import functools
import logging
from collections.abc import Callable

import numpy as np

from bsn_jax.data.features.sources import Stored
from bsn_jax.encoders.streams.stream import Features
from bsn_jax.encoders.views import Placing, View
from bsn_jax.temporal.grid.config import GridSettings
from bsn_jax.temporal.train.corpus import reader_of
from bsn_jax.temporal.train.examples import Example
from bsn_jax.temporal.train.holding_out import Split
from bsn_jax.temporal.train.probe import Probe

log = logging.getLogger(__name__)

Viewer = Callable[[Features, View], Features]
"""Gives the features of another view, as `Encoder.viewed` does."""

_ENOUGH_ROWS, _MOST_VIEWS = 40_000, 7
_SUBJECT_ZOOMS, _SUBJECT_SHIFT = (0.8, 1.25), 0.08
_PICTURE_ZOOMS, _PICTURE_SHIFT = (0.5, 1.2), 0.25


def choose_views(
    config: GridSettings, examples: list[Example], viewer: Viewer | None, seed: int
) -> GridSettings:
    """Allows mirroring and moving unless some class is then told worse in held-out videos."""
    if not viewer or config.views == 0:
        return config.filled({"views": 0, "mirror": False, "move": False})
    rng, probe = np.random.default_rng([seed, 3]), functools.cache(lambda: Probe.of(examples, seed))

    def is_harmless(name: str, draw: Callable[[], View]) -> bool:
        if getattr(config, name) != "auto":
            return False
        rows = np.concatenate([viewer(row[None], draw()) for row in probe().rows])
        if classes := probe().classes_confused_by(rows):
            log.info("The videos' %s would confuse %s.", _NAMES[name], ", ".join(classes))
        return not classes

    # An odd number, so that with the video itself as many are mirrored as are not.
    count = min(_ENOUGH_ROWS // sum(len(e.values) for e in examples) - 1, _MOST_VIEWS)
    return config.filled(
        {
            "views": max(count, 1) | 1,
            "mirror": is_harmless("mirror", lambda: View(is_mirrored=True)),
            "move": is_harmless("move", lambda: View(picture=_moved_picture(rng))),
        }
    )


_NAMES = {"mirror": "mirror images", "move": "moved copies"}


def with_views(split: Split, config: GridSettings, viewer: Viewer | None, seed: int) -> Split:
    """Adds each video's views to its side of the split. Their rows are made as they are read."""
    rng = np.random.default_rng([seed, 4])

    def viewed(example: Example, number: int) -> Example:
        assert viewer
        view = View(
            bool(config.mirror and number % 2),
            int(rng.integers(4)) * TURN,
            Placing.random(rng, _SUBJECT_ZOOMS, _SUBJECT_SHIFT),
            _moved_picture(rng) if config.move else Placing(),
        )
        read = reader_of(lambda rows: viewer(rows, view))
        values = Stored(example.values.shape, read, example.values)
        return dataclasses.replace(example, values=values, is_view=True)

    numbers = range(1, int(config.views) + 1) if viewer else ()
    training, held_out = (
        [*side, *(viewed(example, number) for number in numbers for example in side)]
        for side in (split.training, split.held_out)
    )
    return split._replace(training=training, held_out=held_out)

TURN = 0
def _moved_picture(rng: np.random.Generator) -> Placing:
    return Placing.random(rng, _PICTURE_ZOOMS, _PICTURE_SHIFT)
