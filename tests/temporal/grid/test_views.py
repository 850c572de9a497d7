"""Which views training allows, and where they go."""

import numpy as np
import pytest

from bsn_jax.data.timing import Timeline
from bsn_jax.temporal.grid.config import GridConfig, GridSettings
from bsn_jax.temporal.train.blanks import unrelated
from bsn_jax.temporal.train.examples import Example
from bsn_jax.temporal.train.holding_out import hold_out
from bsn_jax.temporal.train.views import choose_views, with_views
from tests.encoders.test_encoder import encoder

TRAVEL = 3 + 304
"""The first of the channels with each cell's travel, to the right and down."""


@pytest.fixture(scope="module")
def framing():
    return encoder()


def videos(framing, by_class, count=6):
    """Each class raises some channels by some amounts."""
    rng, examples = np.random.default_rng(0), []
    for number in range(count):
        values = rng.normal(0, 0.01, (120, framing.channels)).astype(np.float32)
        starts, labels = np.arange(5, 115, 14), tuple(by_class) * 4
        for start, label in zip(starts, labels, strict=True):
            values[start : start + 6, by_class[label][0]] += by_class[label][1]
        instances = starts[:, None] + np.array([[0.0, 6.0]])
        examples.append(Example(str(number), values, Timeline(0.5, 60), instances, labels))
    return examples


ACROSS, DOWN, SQUARE_Y = slice(TRAVEL, TRAVEL + 32, 2), slice(TRAVEL + 1, TRAVEL + 32, 2), -7


@pytest.mark.parametrize("count", [1, 6])
@pytest.mark.parametrize(
    ("by_class", "mirror"),
    [
        ({"up": (DOWN, -1), "down": (DOWN, 1)}, True),
        ({"left": (ACROSS, -1), "right": (ACROSS, 1)}, False),
    ],
)
def test_mirroring_never_merges_classes(framing, by_class, mirror, count):
    chosen = choose_views(GridSettings(), videos(framing, by_class, count), framing, 0)
    assert (chosen.views, chosen.mirror, chosen.move) == (7, mirror, True)


def test_the_scene_stays_in_place_where_place_tells_the_classes(framing):
    by_class = {"at the door": (SQUARE_Y, 0.06), "at the desk": (SQUARE_Y, -0.06)}
    chosen = choose_views(GridSettings(), videos(framing, by_class), framing, 0)
    assert chosen.mirror and not chosen.move


def test_other_features_have_no_views():
    assert choose_views(GridSettings(), [], None, 0).views == 0


def test_a_videos_views_stay_on_its_side_of_the_split(framing):
    split = hold_out(videos(framing, {"left": (ACROSS, -1), "right": (ACROSS, 1)}), 0.3, 0)
    viewed = with_views(split, GridSettings(views=3, mirror=True, move=True), framing, 0)
    for side, with_its_views in zip(split[:2], viewed[:2], strict=True):
        assert [e.id for e in with_its_views] == [e.id for e in side] * 4
    first, mirrored, plain, _ = (e.values[5:11][:, ACROSS].mean() for e in viewed.held_out[::2])
    assert first < -0.9 and mirrored > 0.5 and plain < -0.5


def test_unrelated_pieces_are_background_and_need_appearance(framing):
    config = GridConfig().updated({"rescale_to": 0, "downsample": 1, "tem.window": 64})
    examples = videos(framing, {"red": (0, 1), "green": (1, 1)})
    pieces = unrelated(examples, config, framing, 0)
    assert pieces and not any(piece.labels or piece.unlabelled for piece in pieces)
    motion = encoder(streams="temporal")
    assert not unrelated(videos(motion, {"a": (0, 1), "b": (1, 1)}), config, motion, 0)
