"""Turns a data set's videos into features, which a folder may keep from one call to the next."""

import dataclasses
import functools
import logging
import math
import time

import numpy as np

from bsn_jax.data import staging
from bsn_jax.data.features import provenance
from bsn_jax.data.features.arrays import read_array
from bsn_jax.data.features.encoder_folder import (
    check_replaceable,
    read_description,
    stored_identity,
)
from bsn_jax.data.features.provenance import (
    Provenance,
    encoder_timeline,
    read_provenance,
    write_provenance,
)
from bsn_jax.data.features.sources import FeatureSequence, Loaded, Source
from bsn_jax.data.files import AnyPath, PathName, optional_path, replacing
from bsn_jax.data.ids import file_name, match_ids
from bsn_jax.data.outputs import OVERWRITE_HINT, check_distinct, check_writable
from bsn_jax.data.timing import Timeline, Timing
from bsn_jax.datasets.dataset import Dataset
from bsn_jax.datasets.video_sources import SOURCE_NAME, video_source
from bsn_jax.encoders.choices import choose_settings, with_inputs
from bsn_jax.encoders.config import PREFIX, EncoderConfig
from bsn_jax.encoders.encoder import Encoder
from bsn_jax.encoders.streams.stream import Features
from bsn_jax.errors import InputError, blamed_on, some_of
from bsn_jax.media.clips import Clip
from bsn_jax.threads import usable_cores
from bsn_jax.training import hosts, run_files

log = logging.getLogger(__name__)

Encoded = tuple[Features, float]
"""A video's features, and its duration."""


def extract(
    data: Dataset,
    output: PathName | None = None,
    *,
    encoder: Encoder | EncoderConfig | None = None,
    overwrite: bool = False,
) -> Dataset:
    """Encodes videos, and returns the same data set with their features in their place.

    Args:
        data: A data set with videos. Its annotations decide the settings that are "auto".
        output: A folder for the features. Videos that are finished there are skipped. Without it,
            the features stay in memory.
        encoder: One from `load_encoder`, or the settings of a pretrained one.
        overwrite: Whether to replace what another encoder, or another program, left in the folder.
            That stays until all the new features are made.
    """
    if not data.clips:
        raise InputError("`videos=` is required, or `audio=`.")
    folder, count = optional_path(output), len(data)
    if folder and any(
        (run_files.home_of(folder) / name).exists()
        for name in (run_files.DESCRIPTION, run_files.SETTINGS)
    ):
        raise InputError(f"{folder} is a run. Give a folder for the features.")
    if not isinstance(encoder, Encoder):
        if (config := config_for(data, encoder, None if overwrite else folder)).fine_tune:
            raise InputError(
                "Only `train` fine-tunes. Then extract with the encoder of its run folder."
            )
        encoder = hosts.on_first(lambda: Encoder.pretrained(config))
    if folder and overwrite and hosts.on_first(lambda: _has_other_work(folder, data, encoder)):
        data = _replace_features(data, encoder, folder)
    sequences = _extracted(data, encoder, folder, overwrite)
    log.info("The features of %d of the %d videos are ready.", len(sequences), count)

    def load(name: str, *_: object) -> Loaded:
        return Loaded(sequences[name].values[:], sequences[name].timeline, encoder.identity)

    source = Source(
        "features",
        SOURCE_NAME,
        list(sequences),
        load,
        str,
        lambda name, rows: sequences[name].values[rows],
        is_timed=True,
        encoder_home=encoder,
    )
    return dataclasses.replace(data.select(sequences), source=source, clips={})


def _extracted(
    data: Dataset, encoder: Encoder, folder: AnyPath | None, overwrite: bool
) -> dict[str, FeatureSequence]:
    reader = with_encoder(data, encoder, folder, overwrite).reader()
    sequences, _ = reader.scan(0 if folder else math.inf, hosts.spread)
    reader.bad.report(sequences)
    return sequences


def _replace_features(data: Dataset, encoder: Encoder, folder: AnyPath) -> Dataset:
    """Extracts into a stage, which then replaces the old features. Returns the good videos."""

    def opened() -> AnyPath:
        stage = staging.open_stage(folder, "features")
        if stored_identity(stage) != encoder.identity:
            staging.discard(stage)
        return staging.open_stage(folder, "features")

    sequences = _extracted(data, encoder, stage := hosts.on_first(opened), overwrite=True)
    hosts.on_first(lambda: staging.commit(stage))
    hosts.on_first(lambda: staging.discard(stage))
    return data.select(sequences)


def config_for(
    data: Dataset, config: EncoderConfig | None, folder: AnyPath | None = None
) -> EncoderConfig:
    """Fills in the settings that are "auto", from the folder's encoder or else from the data.

    The folder's encoder counts only if it agrees with all other settings.
    A stride that the data set was given becomes the encoder's.
    """
    config, stride = with_inputs(config or EncoderConfig(), data), data.timing.snippet_seconds
    given = config = config.updated({"snippet_seconds": stride}) if stride else config
    stored = read_description(folder).get("config", {}) if folder else {}
    stored = EncoderConfig().flat() | stored  # An earlier format lacks the later settings.
    if all(value in ("auto", stored.get(key)) for key, value in config.flat().items()):
        config = config.filled({key: stored[key] for key in stored.keys() & config.flat().keys()})
    config = choose_settings(config, data)
    if chosen := [
        f"{PREFIX}{k}={v}" for k, v in config.used().items() if given.flat()[k] == "auto"
    ]:
        log.info("Chosen for these videos: %s", "  ".join(chosen))
    return config


def with_unsaved_encoder(
    data: Dataset, encoder: Encoder, folder: AnyPath | None, speed: float
) -> Dataset:
    """Does as `with_encoder` for a private folder, which is not checked and gets no encoder.

    The videos play at this share of real speed.
    """
    return dataclasses.replace(data, source=_source(data, encoder, folder, speed))


def with_encoder(
    data: Dataset, encoder: Encoder, folder: AnyPath | None = None, overwrite: bool = False
) -> Dataset:
    """Returns the data with a source that encodes each video whose features the folder lacks."""
    source = _source(data, encoder, folder)
    if folder:
        hosts.on_first(lambda: _claim(folder, list(data.clips), encoder, overwrite))
    return dataclasses.replace(data, source=source)


def _source(data: Dataset, encoder: Encoder, folder: AnyPath | None, speed: float = 1.0) -> Source:
    for clip in data.clips.values():
        encoder.check_inputs(clip)
    stride = encoder.config.chosen().snippet_seconds
    with blamed_on(SOURCE_NAME):
        encoder_timeline(stride, 1, data.timing)

    def load_all(group: dict[str, Clip]) -> list[Loaded]:
        clip = next(iter(group.values()))
        try:
            encoded = (
                _kept_or_encoded(encoder, group, folder) if folder else _encode(encoder, group)
            )
        except OSError as error:
            raise InputError(f"Cannot read {clip.path}: {error.strerror}.") from None
        # The encoder counts real time, and a timeline the player's.
        return [
            Loaded(features, Timeline(stride / speed, seconds / speed), encoder.identity)
            for features, seconds in map(encoded.__getitem__, group)
        ]

    return video_source(
        {name: dataclasses.replace(clip, speed=speed) for name, clip in data.clips.items()},
        load_all,
        read_rows=functools.partial(_read_rows, folder) if folder else None,
        encoder_home=encoder,
        # A video keeps two cores busy: one decodes while the other computes.
        threads=usable_cores(32) // 2 if usable_cores() >= 4 else 0,
    )


def _claim(folder: AnyPath, names: list[str], encoder: Encoder, overwrite: bool) -> None:
    """Refuses a folder in which anything would be lost, and otherwise puts the encoder there."""
    check_writable(folder / "file")
    check_distinct(_file_of(folder, name) for name in names)
    staging.settle(folder)
    check_replaceable(folder, encoder.identity, overwrite)
    if not overwrite and (path := _foreign_file(folder, names, encoder)):
        raise InputError(f"{path} was not made by this encoder. {OVERWRITE_HINT}")
    encoder.save(folder, overwrite)


def _has_other_work(folder: AnyPath, data: Dataset, encoder: Encoder) -> bool:
    check_writable(folder / "file")
    staging.settle(folder)
    has_other_encoder = stored_identity(folder) not in (None, encoder.identity)
    names = list(match_ids(data.ids, data.clips).values())
    return has_other_encoder or bool(_foreign_file(folder, names, encoder))


def _foreign_file(folder: AnyPath, names: list[str], encoder: Encoder) -> AnyPath | None:
    """Finds a file of these videos' features that this encoder did not make."""
    for name in names:
        described = _described(path := _file_of(folder, name))
        is_taken = path.exists() or provenance.beside(path).exists()
        if is_taken and not (described and described.encoder == encoder.identity):
            return path
    return None


def _file_of(folder: AnyPath, video: str) -> AnyPath:
    return folder / f"{file_name(video)}.npy"


def _read_rows(folder: AnyPath, video: str, rows: slice) -> Features:
    return read_array(_file_of(folder, video), None, rows)


def _described(features: AnyPath) -> Provenance | None:
    try:
        return read_provenance(features)
    except InputError:
        return None


def _kept_or_encoded(
    encoder: Encoder, group: dict[str, Clip], folder: AnyPath
) -> dict[str, Encoded]:
    """Reads the kept features that are these clips' and this encoder's, and makes the rest."""
    stamps, ready = {name: clip.stamp() for name, clip in group.items()}, {}
    content = functools.cache(next(iter(group.values())).digest)

    def digest(name: str) -> str:
        return group[name].qualified(content())

    for name, stamp in stamps.items():
        if old := _described(path := _file_of(folder, name)):
            is_same_video = old.video_stamp == stamp or old.video_digest == digest(name)
            if is_same_video and old.encoder == encoder.identity and (kept := _kept(path, old)):
                if old.video_stamp != stamp:
                    write_provenance(path, old._replace(video_stamp=stamp))
                ready[name] = kept
    if not (videos := {name: (stamps[name], digest(name)) for name in group if name not in ready}):
        return ready
    made = _encode(encoder, {name: group[name] for name in videos})
    stride = encoder.config.chosen().snippet_seconds
    for name, (features, duration) in made.items():
        facts = stride, duration, encoder.identity, provenance.checksum(features), *videos[name]
        with replacing(path := _file_of(folder, name)) as scratch:
            np.save(scratch, features)
            write_provenance(path, Provenance(*facts))
    return ready | made


def _kept(path: AnyPath, described: Provenance) -> Encoded | None:
    """Returns the stored features and their duration, or None if they are missing or damaged."""
    try:
        features = read_array(path)
        return features, described.timeline(features, Timing()).duration
    except InputError:
        return None


def _encode(encoder: Encoder, group: dict[str, Clip]) -> dict[str, Encoded]:
    began, clips = time.monotonic(), list(group.values())
    encoded = encoder.encode_regions(clips) if clips[0].region else [encoder.encode(clips[0])]
    regions = [clip.region.name for clip in clips if clip.region]
    log.info(
        "Encoded %s%s: %.1f s of %s in %.1f s.",
        clips[0].path,
        f" ({some_of(regions)})" if regions else "",
        encoded[0][1] / clips[0].speed,
        "video" if clips[0].has_pictures else "sound",
        time.monotonic() - began,
    )
    return dict(zip(group, encoded, strict=True))
