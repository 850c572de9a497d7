"""The training videos with their instances, packed into a few arrays for the device."""

import dataclasses
import logging
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from bsn_jax.data.annotations import Video
from bsn_jax.data.sequences import Sequence
from bsn_jax.data.timeline import Timeline
from bsn_jax.errors import InputError
from bsn_jax.temporal.batching import map_videos
from bsn_jax.temporal.cells import to_cells
from bsn_jax.temporal.config import Config, chosen

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Example(Sequence):
    """A video with the instances that lie inside it, in snippet units."""

    instances: Float[np.ndarray, "n 2"]
    labels: tuple[str, ...]
    snippets_per_cell: float = 1.0

    def in_cells(self, values: Float[np.ndarray, "cells channels"], scale: float) -> "Example":
        """The same video, described by rows that each stand for `scale` snippets."""
        old = self.timeline
        timeline = Timeline(old.snippet_seconds * scale, old.duration, old.offset)
        return Example(self.id, values, timeline, self.instances / scale, self.labels, scale)


class Corpus(NamedTuple):
    """All videos end to end, so that none is padded to the longest."""

    rows: Float[Array, "rows channels"]
    firsts: Int[Array, "videos"]
    """Each video's first row."""
    lengths: Int[Array, "videos"]
    instances: Float[Array, "videos most 2"]
    valid: Bool[Array, "videos most"]
    snippets_per_cell: Float[Array, "videos"]


def make_examples(videos: Iterable[Video], sequences: Iterable[Sequence]) -> list[Example]:
    """Joins annotations to inputs. Instances are clipped to their video, and left out if empty."""
    by_id = {sequence.id: sequence for sequence in sequences}
    examples, outside, empty, clipped = [], 0, 0, 0
    for video in videos:
        sequence = by_id[video.id]
        timeline = sequence.timeline
        seconds = video.segments.clip(0, timeline.duration)
        instances = timeline.to_snippets(seconds).clip(0, len(sequence.values))
        keep = instances[:, 1] > instances[:, 0]
        has_length = video.segments[:, 1] > video.segments[:, 0]
        empty += (~has_length).sum()
        outside += (has_length & ~keep).sum()
        clipped += (keep & (seconds != video.segments).any(axis=1)).sum()
        labels = tuple(label for label, kept in zip(video.labels, keep, strict=True) if kept)
        examples.append(Example(video.id, sequence.values, timeline, instances[keep], labels))
    total = sum(len(example.instances) for example in examples)
    if not total:
        cause = f"all {outside} lie outside their videos" if outside else "none has a length"
        raise InputError(
            f"The training subset has no segments to learn from: {cause}. "
            "Check the subset, and that times are in seconds."
            if outside or empty
            else "The training subset has no annotated segments. Choose another subset."
        )
    log.info("Training on %d videos with %d instances.", len(examples), total)
    if outside or empty or clipped:
        log.info(
            "Left out %d instances outside their video and %d of no length; clipped %d.",
            *(outside, empty, clipped),
        )
    return examples


def in_cells(examples: list[Example], config: Config) -> list[Example]:
    """The videos as the networks see them, by the same function as at inference."""

    def scale(example: Example) -> float:
        size = chosen(config.rescale_to)
        return len(example.values) / size if size else chosen(config.downsample)

    others = (example for example in examples if scale(example) != 1)
    converted = map_videos(_to_cells, None, others, config)
    values = {video.id: rows[:cells] for video, (rows, cells, _) in converted}
    return [e.in_cells(values[e.id], float(scale(e))) if e.id in values else e for e in examples]


def _to_cells(_: None, values: Array, length: Array, config: Config) -> tuple[Any, ...]:
    return to_cells(config, values, length)


def pack(examples: list[Example]) -> Corpus:
    lengths = np.array([len(example.values) for example in examples], np.int32)
    counts = np.array([len(example.instances) for example in examples])
    valid = np.arange(max(counts.max(), 1)) < counts[:, None]
    instances = np.zeros((*valid.shape, 2), np.float32)
    instances[valid] = np.concatenate([example.instances for example in examples])
    rows = np.concatenate([example.values for example in examples])
    firsts = np.cumsum(lengths, dtype=np.int32) - lengths
    scales = np.array([example.snippets_per_cell for example in examples], np.float32)
    return Corpus(*jax.device_put((rows, firsts, lengths, instances, valid, scales)))
