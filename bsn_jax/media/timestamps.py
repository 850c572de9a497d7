"""Finds when each frame of a video is shown, on the decoder's clock, with little decoding."""

import contextlib
import itertools
from typing import Any

import numpy as np
from jaxtyping import Float

from bsn_jax.data.timing import FrameTimes
from bsn_jax.errors import InputError
from bsn_jax.media.clips import Clip
from bsn_jax.media.decoding import declared_timing, opened, read_frames

_FRAMES_COMPARED = 12
_SAME_SECONDS = 1e-4


def frame_times(clip: Clip) -> FrameTimes | None:
    """Returns the times that `read_frames` gives, or None for a clip without timestamps."""
    timing = declared_timing(clip)
    if timing.duration and timing.fps:  # Images, pipes and raw streams lack one or both.
        with contextlib.suppress(InputError):  # A bad video is named when it is encoded.
            return FrameTimes(_edges(clip, timing.fps), timing.fps)
    return None


def _edges(clip: Clip, fps: float) -> Float[np.ndarray, "edges"]:
    """Takes the stored times if the first decoded frames bear them out, and else decodes all.

    They differ where a packet is only half of an interlaced frame, or cannot be decoded.
    """
    spans = ((frame.start, frame.end) for frame in read_frames(clip))
    with contextlib.closing(spans):
        decoded = list(itertools.islice(spans, _FRAMES_COMPARED))
        if len(decoded) == _FRAMES_COMPARED < len(stored := _stored_edges(clip, fps)):
            # The first frame is shown from 0, even where the sound starts before it.
            starts = np.array(decoded)[1:, 0]
            edges = np.append(0, stored[1:] - stored[1] + starts[0]).round(9)
            if np.abs(edges[1:_FRAMES_COMPARED] - starts).max() < _SAME_SECONDS:
                return edges
        decoded += spans
    return np.array([*(start for start, _ in decoded), decoded[-1][1]])


def _stored_edges(clip: Clip, fps: float) -> Float[np.ndarray, "edges"]:
    """Returns the seconds at which the packets start and the last one ends, or none if unsure."""
    with opened(clip.path) as (container, stream):
        tick = float(stream.time_base)
        if ticks := _even_ticks(stream):
            return np.array(ticks) * tick
        # A recording may begin with packets that refer to a lost key frame.
        packets = itertools.dropwhile(lambda p: not p.is_keyframe, container.demux(stream))
        rows = [(p.pts, p.dts, p.duration or 0, p.is_discard) for p in packets if p.size]
    shown, decoded, lengths, is_cut = np.array(rows, float).reshape(-1, 4).T * tick
    # AVI may leave out when a frame is shown. Joined recordings start again.
    starts = decoded if np.isnan(shown).any() else shown
    kept = np.sort(starts[(starts >= starts[:1]) & (is_cut == 0)])
    if not len(kept) or np.isnan(starts).any() or (np.diff(decoded) < 0).any():
        return np.empty(0)
    return np.append(kept, kept[-1] + (lengths[starts == kept[-1]][0] or 1 / fps))


def _even_ticks(stream: Any) -> list[int]:
    """Spares reading a whole file whose index lists every frame, at a constant rate."""
    entries = stream.index_entries
    ticks = [entry.timestamp for entry in entries if not entry.is_discard]
    steps = {later - earlier for earlier, later in itertools.pairwise(ticks)}
    is_even = len(steps) == 1 and len(entries) == stream.frames and entries[0].is_keyframe
    return [*ticks, ticks[-1] + steps.pop()] if is_even else []
