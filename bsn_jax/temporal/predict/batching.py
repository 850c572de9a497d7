"""Pads videos to one of a few lengths, and groups them into batches."""

import collections
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bsn_jax.data.features.sources import FeatureSequence
from bsn_jax.platforms import batch_size
from bsn_jax.temporal.config import Config, resolved
from bsn_jax.temporal.inputs import Steps, in_steps, snippets_per_step, step_width

DEFAULT_STEPS = 1024
"""The smallest padded length, for a model that knows nothing of its training videos."""
GROWTH = 4
"""Each padded length is this many times the one before. Padding costs less than compiling."""
_LENGTH_UNIT, _MAX_USUAL_STEPS = 256, 4096


class Batch(NamedTuple):
    videos: list[FeatureSequence]
    size: int
    steps: int
    """These two are the padded sizes."""

    def arrays(self, config: Config) -> Steps:
        """Reads the videos, and shortens them to steps, so that one program serves every length.

        A video that a rescaled model stretches is left as it is: `stretched` does that quicker.
        """
        width = step_width(config, self.videos[0].values.shape[1])
        values = np.zeros((self.size, self.steps, width), np.float32)
        batch = Steps(values, np.zeros(self.size, np.int32), np.ones(self.size, np.float32))
        for index, video in enumerate(self.videos):
            rows = video.values[:]
            batch.snippets_per_step[index] = scale = snippets_per_step(config, len(rows))
            rows = in_steps(config, rows, len(rows)).values if scale > 1 else rows
            values[index, : len(rows)], batch.length[index] = rows, len(rows)
        return batch


def stretched(config: Config, video: Steps) -> Steps:
    """Finishes, on the device, what `Batch.arrays` leaves of turning one video into steps."""
    if not config.rescale_to:
        return video
    values, length, _ = in_steps(config, video.values, video.length)
    return video._replace(values=values, length=length)


def usual_steps(lengths: Sequence[int]) -> int:
    """Chooses the smallest padded length from those of the training videos, in steps."""
    wanted = min(max(lengths), GROWTH * float(np.median(lengths)), _MAX_USUAL_STEPS)
    return _LENGTH_UNIT * math.ceil(wanted / _LENGTH_UNIT)


def padded_steps(steps: int, smallest: int, growth: int = GROWTH) -> int:
    return smallest if steps <= smallest else padded_steps(steps, smallest * growth, growth)


def videos_per_batch(config: Config, steps: int, expected_videos: int) -> int:
    """Batches need their own programs, which only pay for their compiling with many videos."""
    if expected_videos < batch_size(cpu=256, accelerator=8):
        return 1
    # On a CPU, only clips are so quick that the cost of a call shows.
    steps_per_batch = batch_size(cpu=2048 if resolved(config.rescale_to) else 1, accelerator=2**15)
    return max(steps_per_batch // steps, 1)


def batches(
    videos: Iterable[FeatureSequence], shape_for: Callable[[int], tuple[int, int]]
) -> Iterator[Batch]:
    """Yields batches as they fill. `shape_for` gives the size and steps for a video's snippets."""
    waiting = collections.defaultdict(list)
    for video in videos:
        waiting[shape := shape_for(len(video.values))].append(video)
        if len(waiting[shape]) == shape[0]:
            yield Batch(waiting.pop(shape), *shape)
    for shape, members in waiting.items():
        yield Batch(members, *shape)
