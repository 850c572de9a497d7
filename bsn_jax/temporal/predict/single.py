"""Runs a model on one recording that the caller holds: an array of features, or a video."""

import dataclasses
import os
from typing import Any

from bsn_jax.data.checks import wrong_stride
from bsn_jax.data.features.provenance import encoder_timeline
from bsn_jax.data.features.reading import InputSummary, in_order, misfit
from bsn_jax.data.features.sources import FeatureSequence, array_source
from bsn_jax.data.files import PathName
from bsn_jax.data.results.judging import judged
from bsn_jax.data.results.result import Result
from bsn_jax.data.timing import Timeline, Timing
from bsn_jax.errors import InputError, blamed_on
from bsn_jax.media.clips import require_video_extra
from bsn_jax.media.recordings import as_recording, find_recordings, videos_and_audio
from bsn_jax.temporal.config import resolved
from bsn_jax.temporal.metadata import Metadata
from bsn_jax.temporal.network import Network
from bsn_jax.temporal.predict.live import live_results
from bsn_jax.temporal.predict.predictor import Predictor, Query


def predict_one(
    network: Network,
    metadata: Metadata,
    recording: Any,
    timing: Timing,
    query: Query,
    audio: PathName | None = None,
) -> Result:
    """Answers a query for features or for a recording's paths, on this host alone."""
    if audio or isinstance(recording, str | os.PathLike):
        require_video_extra()
        if not isinstance(recording, str | os.PathLike | None):
            raise InputError("`audio=` goes with a video's path, and not with features.")
        if (clip := as_recording(recording, audio, timing.fps)).is_piped:
            return live_results(network, metadata, {"": clip}, query)[""]
        video = _encoded(metadata, *videos_and_audio(recording, audio), timing)
    else:
        video = checked_features(network, metadata, recording, timing)
    [prediction] = Predictor(network, metadata, [query]).predict([video], 1)
    return judged(video.id, video.values, prediction.results[0])


def checked_features(
    network: Network, metadata: Metadata, features: Any, timing: Timing
) -> FeatureSequence:
    """Turns an array or a DataFrame into the rows that the network takes."""
    # Whoever hands in an array vouches for its encoder.
    expected = metadata.expected_input(network.channels)._replace(encoder="")
    source = array_source(network.input_kind, {"": features})
    values, timeline, _, names, _ = source.load("", timing, expected).as_expected(expected)
    if not (names and expected.names):
        network.check_width(values.shape[1])
    summary = InputSummary(len(values), values.shape[1], timeline, 0, "", names)
    if problem := misfit(summary, expected, "the model"):
        raise InputError(f"The table of features {problem}")
    values = in_order(values[:], names, expected.names)
    for error in wrong_stride([(len(values), timeline)]):
        raise InputError(error)
    return FeatureSequence("", values[: timeline.snippets_inside()], timeline)


def _encoded(
    metadata: Metadata, video: PathName | None, audio: PathName | None, timing: Timing
) -> FeatureSequence:
    encoder, clips, path = metadata.encoder.load(), find_recordings(video, audio), video or audio
    if len(clips) > 1:
        raise InputError(
            f"{path} holds {len(clips)} videos. Give one, or give `detect_all` a Dataset of them."
        )
    [(name, clip)] = clips.items()
    stride = resolved(encoder.config.snippet_seconds)
    with blamed_on(path):
        encoder_timeline(stride, 1, timing)
    features, duration = encoder.encode(dataclasses.replace(clip, speed=metadata.speed), timing.fps)
    timeline = Timeline(stride / metadata.speed, duration / metadata.speed)
    return FeatureSequence(name, features[: timeline.snippets_inside()], timeline)
