"""Reads a whole data set and checks it. `check` and `train` both get their verdict from here."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from bsn_jax.data import advice
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.bad_videos import Mapper
from bsn_jax.data.checks import Findings, describe, examine
from bsn_jax.data.features.reading import InputSummary
from bsn_jax.data.features.sources import NOTHING_EXPECTED, Expected, FeatureSequence
from bsn_jax.errors import InputError, some_of
from bsn_jax.threads import map_ahead

log = logging.getLogger(__name__)


def findings(data: Any) -> Findings:
    """For `Dataset.check`."""
    data.require_annotations()
    if data.clips and not data.source:
        from bsn_jax.encoders.extraction import with_blank_features

        data = with_blank_features(data)
    reader = data.reader() if data.source else None
    sequences, summaries = reader.scan(memory=0) if reader else ({}, {})
    problems = reader.bad.messages() if reader else []
    notes = [*describe(data.videos, summaries), *data.notes]
    if data.skip_bad and summaries:
        notes, problems = notes + problems, []
    try:
        training, scored = data.split()
    except InputError as error:
        return Findings([*problems, f"{error} Name the one to train on with `subset=`."], notes)
    trained = set(training.ids)
    others = [video for video in data.videos if video.id not in trained]
    whole = examine(data.videos, summaries, for_training=False)
    notes += whole.notes + advice.on_labels(training.videos, others, summaries)
    notes += advice.on_values(sequences.values())
    errors = _errors(training.videos, scored.videos if scored else [], summaries, True)
    return Findings(problems + (errors or whole.errors), notes)


def read_checked(
    data: Any,
    memory: float,
    mapper: Mapper = map_ahead,
    scored: Sequence[Video] = (),
    expected: Expected = NOTHING_EXPECTED,
    for_training: bool = True,
) -> tuple[dict[str, FeatureSequence], dict[str, InputSummary]]:
    """The inputs of a `Dataset`'s good videos, and of those that are to be `scored`."""
    for note in data.notes:
        log.info("%s", note)
    reader = dataclasses.replace(data, videos=[*data.videos, *scored]).reader(expected)
    sequences, summaries = reader.scan(memory, mapper)
    reader.bad.require_some_good()
    if errors := _errors(data.videos, scored, summaries, for_training):
        raise InputError(some_of(errors + reader.bad.messages(), separator="\n"))
    reader.bad.report()
    own = [video for video in data.videos if video.id in summaries]
    flaws = examine(own, summaries).notes
    for note in flaws + (advice.on_labels(own, [*scored], summaries) if for_training else []):
        log.info("%s", note)
    return sequences, summaries


def _errors(
    training: Sequence[Video],
    scored: Sequence[Video],
    summaries: Mapping[str, InputSummary],
    for_training: bool,
) -> list[str]:
    """Those of the videos that could be read or, without any inputs, of all."""
    own, other = (
        [video for video in part if video.id in summaries or not summaries]
        for part in (training, scored)
    )
    if not own:
        return ["There is no training video that can be read."]
    return examine(own, summaries, for_training).errors or examine(other, summaries, False).errors
