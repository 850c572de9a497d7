"""How the commands get their encoder: from settings, from a run, or by fine-tuning."""

import contextlib
import dataclasses
import hashlib
import logging
from collections.abc import Mapping
from typing import Any

from absl import flags

from bsn_jax.cli.inputs import Data
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.checks import examine
from bsn_jax.data.clips import Clip
from bsn_jax.data.features.provenance import ENCODER_FOLDER
from bsn_jax.data.features.sources import Source
from bsn_jax.data.files import AnyPath, remove_tree
from bsn_jax.data.ids import match_ids
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError, bad_videos
from bsn_jax.video.config import EncoderConfig

log = logging.getLogger(__name__)

PREFIX = "encoder."
"""Of the encoder's keys in --set."""


def encoder_config(changes: Mapping[str, Any], values: flags.FlagValues) -> EncoderConfig:
    known = prefixed(EncoderConfig())
    if unknown := [key for key in changes if key not in known]:
        raise InputError(f"There is no setting {unknown[0]!r}. Choose from: {', '.join(known)}.")
    own = {key.removeprefix(PREFIX): value for key, value in changes.items()}
    if values.snippet_seconds is not None:
        own["snippet_seconds"] = values.snippet_seconds
    try:
        config = EncoderConfig().updated(own)
    except InputError as error:
        raise InputError(f"{PREFIX}{error}") from None
    if not config.fine_tune and (idle := [key for key in own if key.startswith("tuning.")]):
        raise InputError(f"{PREFIX}{idle[0]} has no effect without {PREFIX}fine_tune=true.")
    return config


def prefixed(config: EncoderConfig) -> dict[str, Any]:
    return {PREFIX + key: value for key, value in config.flat().items()}


def encoded(data: Data, encoder: Any, folder: AnyPath | None) -> Source:
    from bsn_jax.video.extraction import video_source

    listing = data.required_source()
    source = video_source(listing.name, data.clips, encoder, folder)
    return dataclasses.replace(source, is_one_file=listing.is_one_file)


def encoder_of_run(folder: AnyPath, identity: str) -> Any:
    from bsn_jax.video.encoder_files import load_encoder

    if (encoder := load_encoder(folder)).identity != identity:
        raise InputError(f"{folder / ENCODER_FOLDER} is not the encoder that the run trained with.")
    return encoder


def pass_on_encoder(source: Source, identity: str, owner: AnyPath) -> None:
    """Copies the encoder of the source's features, so that the owner needs no other folder."""
    if not identity:
        return
    from bsn_jax.video.encoder_files import load_encoder, save_encoder, stored_identity

    if source.home and stored_identity(source.home) == identity:
        save_encoder(load_encoder(source.home), owner)
    else:
        log.warning("%s lacks its encoder, so %s cannot read videos.", source.name, owner)


def for_training(
    values: flags.FlagValues, config: EncoderConfig, data: Data, videos: list[Video], run: AnyPath
) -> Source:
    """The videos as features, which the run's folder keeps."""
    from bsn_jax.training import hosts
    from bsn_jax.video.encoder import Encoder
    from bsn_jax.video.encoder_files import save_encoder

    if config.fine_tune:
        encoder = _tuned(values, config, data, videos, run)
    else:
        encoder = hosts.on_first(lambda: Encoder.pretrained(config))
    hosts.on_first(lambda: save_encoder(encoder, run / "features"))
    return encoded(data, encoder, run / "features")


def _tuned(
    values: flags.FlagValues, config: EncoderConfig, data: Data, videos: list[Video], run: AnyPath
) -> Any:
    """Fine-tuning is a run of its own, in the encoder's folder."""
    from bsn_jax.training import hosts
    from bsn_jax.training import run as workdir
    from bsn_jax.training.fitting import Trainer
    from bsn_jax.training.logs import Logs
    from bsn_jax.video.encoder_files import load_encoder, save_encoder, stored_identity
    from bsn_jax.video.extraction import with_rate
    from bsn_jax.video.stream_tuning import tune_encoder

    folder, matches = run / ENCODER_FOLDER, match_ids([video.id for video in videos], data.clips)
    videos = sorted(videos, key=lambda video: video.id)
    facts = [(v.id, sorted(zip(v.segments.tolist(), v.labels, strict=True))) for v in videos]
    identity = {"seed": values.seed, "data": hashlib.sha256(repr(facts).encode()).hexdigest()}
    identity |= prefixed(config)
    hosts.on_first(lambda: workdir.check_belongs(folder, identity))
    if hosts.on_first(lambda: stored_identity(run)):
        return hosts.on_first(lambda: load_encoder(run))
    clips = {
        v.id: with_rate(data.clips[matches[v.id]], v.timing) for v in videos if v.id in matches
    }
    videos, durations = _readable(videos, clips, values.skip_bad)
    trainer = Trainer(values.seed, folder / "checkpoints", values.checkpoint_seconds)
    with contextlib.ExitStack() as stack:

        def begin() -> None:
            stack.enter_context(workdir.claimed(folder, identity))
            trainer.logs = stack.enter_context(contextlib.closing(Logs(folder / "logs")))

        hosts.on_first(begin)
        encoder = tune_encoder(config, videos, clips, durations, trainer)
        hosts.on_first(lambda: save_encoder(encoder, run))
        hosts.on_first(lambda: remove_tree(folder / "checkpoints"))
    return encoder


def _readable(
    videos: list[Video], clips: Mapping[str, Clip], skip_bad: bool
) -> tuple[list[Video], dict[str, float]]:
    """The videos that decode and their durations, checked before hours go into them."""
    from bsn_jax.training import hosts
    from bsn_jax.video.decoding import read_frames

    def measure(video: Video) -> float | str:
        if video.id not in clips:
            return f"There is no video {video.id!r}."
        try:
            return max(frame.end for frame in read_frames(clips[video.id]))
        except InputError as error:
            return str(error)

    found = dict(zip([video.id for video in videos], hosts.spread(measure, videos), strict=True))
    durations = {name: value for name, value in found.items() if not isinstance(value, str)}
    problems = [value for value in found.values() if isinstance(value, str)]
    if problems and not (skip_bad and durations):
        raise bad_videos(problems)
    videos = [
        dataclasses.replace(v, timing=Timing(durations[v.id])) for v in videos if v.id in durations
    ]
    for error in examine(videos, {}).errors:
        raise InputError(error)
    return videos, durations
