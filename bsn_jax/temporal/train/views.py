"""More views of the training videos: mirrored, moved, scaled, and recorded in other ways."""

import dataclasses
import functools
import logging
from collections.abc import Callable

import numpy as np

from bsn_jax.data.features.sources import Stored
from bsn_jax.encoders.encoder import Encoder
from bsn_jax.encoders.views import Hearing, Placing, View
from bsn_jax.errors import some_of
from bsn_jax.temporal.config import resolved
from bsn_jax.temporal.grid.config import GridSettings
from bsn_jax.temporal.train.corpus import reader_of
from bsn_jax.temporal.train.examples import Example
from bsn_jax.temporal.train.holding_out import Split
from bsn_jax.temporal.train.probe import Probe

log = logging.getLogger(__name__)

_ENOUGH_ROWS, _MOST_VIEWS = 40_000, 7
_SUBJECT_ZOOMS, _SUBJECT_SHIFT = (0.8, 1.25), 0.08
_PICTURE_ZOOMS, _PICTURE_SHIFT = (0.5, 1.2), 0.25
_LIGHT, _DRIFT = 0.7, 1.0
"""These are deviations."""
_RESTYLING = 0.35
_CONTRASTS, _COLOURING, _TOPS = (-5.0, 1.0), 1.0, (0.6, 1.3)
"""Sound lies from 22 dB nearer to its noise to 4 dB further, and may lose its upper bands."""


def choose_views(
    config: GridSettings, examples: list[Example], encoder: Encoder | None, seed: int
) -> GridSettings:
    """Allows mirroring and moving unless some class is then told worse in held-out videos."""
    if not encoder or config.views == 0:
        return dataclasses.replace(config, views=0)
    rng, probe = np.random.default_rng([seed, 3]), functools.cache(lambda: Probe.of(examples, seed))

    def is_harmless(name: str, draw: Callable[[], View]) -> bool:
        if getattr(config, name) != "auto" or not encoder.config.framing:
            return False
        rows = np.concatenate([encoder.viewed(row[None], draw()) for row in probe().rows])
        if classes := probe().classes_confused_by(rows):
            log.info("grid.%s=False, since such views would confuse %s.", name, some_of(classes))
        return not classes

    # An odd number, so that with the video itself as many are mirrored as are not.
    count = min(_ENOUGH_ROWS // sum(len(e.values) for e in examples) - 1, _MOST_VIEWS)
    return config.filled(
        {
            "views": max(count, 1) | 1,
            "mirror": is_harmless("mirror", lambda: View(is_mirrored=True)),
            "move": is_harmless("move", lambda: _filmed_otherwise(rng)),
        }
    )


def with_views(split: Split, config: GridSettings, encoder: Encoder | None, seed: int) -> Split:
    """Adds each video's views to its side of the split. Their rows are made as they are read."""
    rng = np.random.default_rng([seed, 4])

    def viewed(example: Example, number: int) -> Example:
        assert encoder
        view = (_filmed_otherwise(rng) if config.move else View())._replace(
            is_mirrored=bool(config.mirror and number % 2),
            subject=Placing.random(rng, _SUBJECT_ZOOMS, _SUBJECT_SHIFT),
        )
        if encoder.config.has_sound:
            contrast = rng.normal(rng.uniform(*_CONTRASTS), _COLOURING, 4)
            view = view._replace(hearing=Hearing(tuple(contrast.tolist()), rng.uniform(*_TOPS)))
        read = reader_of(lambda rows: encoder.viewed(rows, view))
        values = Stored(example.values.shape, read, example.values)
        return dataclasses.replace(example, values=values, is_view=True)

    numbers = range(1, resolved(config.views) + 1)
    training, held_out = (
        [*side, *(viewed(example, number) for number in numbers for example in side)]
        for side in (split.training, split.held_out)
    )
    return split._replace(training=training, held_out=held_out)


def _filmed_otherwise(rng: np.random.Generator) -> View:
    return View(
        picture=Placing.random(rng, _PICTURE_ZOOMS, _PICTURE_SHIFT),
        light=float(rng.normal(0, _LIGHT)),
        drift=tuple(rng.normal(0, _DRIFT, 4).tolist()),
        restyling=float(rng.uniform(0, _RESTYLING)),
        seed=int(rng.integers(2**31)),
    )
