"""Videos as a source of features, which a folder may keep from one command to the next."""

import dataclasses
import functools
import logging
import time
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from bsn_jax.data.clips import Clip
from bsn_jax.data.features import provenance
from bsn_jax.data.features.arrays import read_array
from bsn_jax.data.features.provenance import (
    Provenance,
    own_timeline,
    read_provenance,
    write_provenance,
)
from bsn_jax.data.features.sources import Entry, Source
from bsn_jax.data.files import AnyPath, replacing
from bsn_jax.data.timing import Timeline, Timing
from bsn_jax.errors import InputError
from bsn_jax.threads import usable_cores
from bsn_jax.video.encoder import Encoder

log = logging.getLogger(__name__)

Features = Float[np.ndarray, "snippets channels"]
_MOST_VIDEOS_AT_ONCE = 16


def video_source(
    name: str, clips: Mapping[str, Clip], encoder: Encoder, folder: AnyPath | None = None
) -> Source:
    """Encodes a video when it is read, unless the folder has its features already."""

    def load(video: str, timing: Timing) -> tuple[Features, Timeline]:
        clip, stride = with_rate(clips[video], timing), encoder.config.snippet_seconds
        try:
            own_timeline(stride, 1, timing)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        if not folder:
            features, duration = _encode(encoder, clip)
            return features, Timeline(stride, duration)
        try:
            features, duration = _kept_or_encoded(encoder, clip, folder / f"{video}.npy")
        except OSError as error:
            raise InputError(f"Cannot read {clip.path}: {error.strerror}.") from None
        return features, Timeline(stride, duration)

    def entry(video: str) -> Entry:
        read = functools.partial(read_array, folder / f"{video}.npy", None) if folder else None
        origin = str(clips[video].path)
        return Entry(origin, functools.partial(load, video), read, lambda: encoder.identity)

    # A video keeps two cores busy: one decodes while the other computes.
    threads = int(np.clip(usable_cores() // 2, 1, _MOST_VIDEOS_AT_ONCE))
    return Source(
        "features",
        name,
        list(clips),
        entry,
        is_timed=True,
        home=folder,
        is_video=True,
        threads=threads,
    )


def with_rate(clip: Clip, timing: Timing) -> Clip:
    """A folder of frames gets its rate from the flags or the annotations."""
    if not (images := clip.images()):
        return clip
    fps = timing.fps or (timing.duration and len(images) / timing.duration)
    return dataclasses.replace(clip, fps=fps)


def _kept_or_encoded(encoder: Encoder, clip: Clip, path: AnyPath) -> tuple[Features, float]:
    stamp, digest = clip.stamp(), functools.cache(clip.digest)
    if provenance.beside(path).exists():
        old = read_provenance(path)
        is_same_video = old.video_stamp == stamp or old.video_digest == digest()
        if is_same_video and old.encoder == encoder.identity and (kept := _kept(path, old)):
            if old.video_stamp != stamp:
                write_provenance(path, old._replace(video_stamp=stamp))
            return kept
    elif path.exists():
        raise InputError(f"{path} was not written by `bsn extract`. Choose another folder.")
    video = stamp, digest()
    features, duration = _encode(encoder, clip)
    stride, checksum = encoder.config.snippet_seconds, provenance.checksum(features)
    write_provenance(path, Provenance(stride, duration, encoder.identity, checksum, *video))
    with replacing(path) as scratch:
        np.save(scratch, features)
    return features, duration


def _kept(path: AnyPath, described: Provenance) -> tuple[Features, float] | None:
    """None if the features are missing or damaged."""
    try:
        features = read_array(path)
        return features, described.timeline(features, Timing()).duration
    except InputError:
        return None


def _encode(encoder: Encoder, clip: Clip) -> tuple[Features, float]:
    began = time.monotonic()
    features, duration = encoder.encode(clip)
    log.info(
        "Encoded %s: %.1f s of video in %.1f s.", clip.path, duration, time.monotonic() - began
    )
    return features, duration
