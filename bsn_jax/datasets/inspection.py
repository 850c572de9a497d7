"""Judges a data set's videos and inputs. `check` and `train` both get their verdict from here."""

import logging
from collections.abc import Callable, Mapping, Sequence

from bsn_jax.data import advice
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.bad_videos import BadVideos
from bsn_jax.data.checks import Findings, describe, examine
from bsn_jax.data.features.reading import InputSummary, Reader
from bsn_jax.data.spreading import unlike_the_others
from bsn_jax.errors import InputError, some_of

log = logging.getLogger(__name__)


def findings(
    videos: list[Video],
    reader: Reader | None,
    split: Callable[[], tuple[list[Video], list[Video]]],
    annotation_notes: Sequence[str],
    skip_bad: bool,
) -> Findings:
    """Reads every input, and lists all errors and notes without raising any.

    `split` returns the videos to train on and the videos to score on, or raises if it cannot.
    """
    sequences, summaries = reader.scan(memory=0) if reader else ({}, {})
    problems = reader.bad.messages() if reader else []
    notes = [*describe(videos, summaries), *annotation_notes]
    if skip_bad and summaries:
        notes, problems = notes + problems, []
    try:
        training, scored = split()
    except InputError as error:
        return Findings([*problems, f"{error} Name the one to train on with `subset=`."], notes)
    training_ids = {video.id for video in training}
    others = [video for video in videos if video.id not in training_ids]
    of_all = examine(videos, summaries, for_training=False)
    notes += of_all.notes + advice.on_labels(training, others, summaries)
    notes += advice.on_early_ends(training, summaries)
    notes += advice.on_values(videos, sequences, summaries)
    errors = _errors(training, scored, summaries, for_training=True)
    return Findings(problems + (errors or of_all.errors or _on_rates(videos, summaries)), notes)


def require_usable(
    videos: Sequence[Video],
    scored: Sequence[Video],
    summaries: Mapping[str, InputSummary],
    bad: BadVideos,
    for_training: bool,
) -> None:
    """Raises the errors of videos whose inputs have been read, or else logs the advice on them."""
    bad.require_some_good()
    if errors := _errors(videos, scored, summaries, for_training):
        raise InputError(some_of(errors + bad.messages(), separator="\n"))
    bad.report()
    readable = [video for video in videos if video.id in summaries]
    notes = examine(readable, summaries).notes
    for note in notes + (advice.on_labels(readable, [*scored], summaries) if for_training else []):
        log.info("%s", note)


def _errors(
    training: Sequence[Video],
    scored: Sequence[Video],
    summaries: Mapping[str, InputSummary],
    for_training: bool,
) -> list[str]:
    """Returns the errors of the videos that could be read or, without any inputs, of all."""
    training, scored = (
        [video for video in part if video.id in summaries or not summaries]
        for part in (training, scored)
    )
    if not training:
        return ["There is no training video that can be read."]
    errors = examine(training, summaries, for_training).errors
    errors = errors or examine(scored, summaries, for_training=False).errors
    return errors or _on_rates([*training, *scored], summaries)


def _on_rates(videos: Sequence[Video], summaries: Mapping[str, InputSummary]) -> list[str]:
    spans = {video.id: summaries[video.id].span for video in videos if video.id in summaries}
    return unlike_the_others(spans, {video.id: video.timing.fps for video in videos})
