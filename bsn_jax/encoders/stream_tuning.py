"""Fine-tunes the backbone to the labelled segments. All other snippets are background."""

import dataclasses
import hashlib
import logging
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Int

from bsn_jax.data.annotations.videos import Video, classes_of
from bsn_jax.data.bad_videos import BadVideos
from bsn_jax.data.checks import examine
from bsn_jax.data.features import encoder_folder
from bsn_jax.data.features.sources import Expected, Loaded, Source
from bsn_jax.data.files import AnyPath
from bsn_jax.data.ids import match_ids
from bsn_jax.data.timing import Timeline, Timing
from bsn_jax.datasets.dataset import Dataset
from bsn_jax.encoders.backbones.backbone import TunableBackbone
from bsn_jax.encoders.backbones.tuning import LabelledImages, fine_tune
from bsn_jax.encoders.config import PREFIX, EncoderConfig
from bsn_jax.encoders.encoder import Encoder, load_encoder
from bsn_jax.encoders.extraction import with_encoder
from bsn_jax.encoders.sampling import Sampler
from bsn_jax.encoders.streams.network import NetworkStream
from bsn_jax.errors import InputError
from bsn_jax.media.clips import Clip
from bsn_jax.media.decoding import read_frames, with_rate
from bsn_jax.training import hosts
from bsn_jax.training.fitting import Trainer
from bsn_jax.training.run import Run

log = logging.getLogger(__name__)


_FOLDS = 3


def with_tuned_encoder(
    data: Dataset, config: EncoderConfig, trainer: Trainer, run: AnyPath | None, overwrite: bool
) -> Dataset:
    """Fine-tunes encoders, and gives each training video to one that was not tuned on it.

    An encoder's features are far cleaner for the videos that it has learned, and would mislead
    training, the held-out score and the calibration. Class scores mean the same for all these
    encoders, so the one that is tuned on all videos serves for any other.
    """
    annotated = sorted(video.id for video in data.videos if len(video.segments))
    if len(annotated) < 2:
        raise InputError("Fine-tuning needs two annotated videos, so that each can be left out.")
    classes = classes_of(label for video in data.videos for label in video.labels) or ("action",)

    def tuned(videos: Dataset, owner: AnyPath | None) -> Encoder:
        fresh_trainer = Trainer(trainer.seed, trainer.checkpoint_seconds)
        return _tuned_encoder(videos, config, classes, fresh_trainer, owner, overwrite)

    def source_of(encoder: Encoder, features: AnyPath | None) -> Source:
        return with_encoder(data, encoder, features, overwrite).require_source()

    final_encoder = tuned(data, run)
    whole = source_of(final_encoder, run and run / "features")
    sources: dict[str, Source] = {}
    order = annotated + sorted(set(data.ids) - set(annotated))
    for fold in range(count := min(_FOLDS, len(annotated))):
        log.info("Fine-tuning without part %d of %d of the videos.", fold + 1, count)
        folder, left_out = run and run / "features" / f"part_{fold + 1}", order[fold::count]
        source = source_of(tuned(data.select(set(order) - set(left_out)), folder), folder)
        sources |= dict.fromkeys(match_ids(left_out, data.clips).values(), source)

    def load(name: str, timing: Timing, expected: Expected) -> Loaded:
        loaded = sources.get(name, whole).load(name, timing, expected)
        return loaded._replace(encoder=final_encoder.identity)

    def read_rows(name: str, rows: slice) -> np.ndarray:
        read = sources.get(name, whole).read_rows
        assert read
        return read(name, rows)

    source = dataclasses.replace(whole, load=load, read_rows=read_rows if run else None)
    return dataclasses.replace(data, source=source)


def _tuned_encoder(
    data: Dataset,
    config: EncoderConfig,
    classes: tuple[str, ...],
    trainer: Trainer,
    owner: AnyPath | None,
    overwrite: bool,
) -> Encoder:
    """Tunes one encoder, or loads it if that is done. The owner's `encoder/` is the run folder."""
    videos = sorted(data.videos, key=lambda video: video.id)
    facts = [(v.id, sorted(zip(v.segments.tolist(), v.labels, strict=True))) for v in videos]
    digest = hashlib.sha256(repr(facts).encode()).hexdigest()
    settings = {PREFIX + key: value for key, value in config.used().items()} | {"data": digest}
    folder = owner and owner / encoder_folder.FOLDER
    with Run(folder, settings, trainer, overwrite, encoder_folder.DESCRIPTION) as run:
        readable = ([], {}, {}) if run.is_finished else _readable(data, videos)
        return run.trained(
            digest,
            lambda: _tune(config, classes, *readable, trainer),
            lambda encoder, folder: encoder.save(folder.parent),
            lambda folder: load_encoder(folder.parent),
        )


def _readable(
    data: Dataset, videos: list[Video]
) -> tuple[list[Video], dict[str, Clip], dict[str, float]]:
    """Checks the videos before hours are spent, and returns the good ones, clips and durations."""
    stored_ids, bad = match_ids(data.ids, data.clips), BadVideos(len(videos), data.skip_bad)
    clips = {
        v.id: with_rate(data.clips[stored_ids[v.id]], v.timing)
        for v in videos
        if v.id in stored_ids
    }

    def measure(name: str) -> float:
        if name not in clips:
            raise InputError(f"There is no video {name!r}.")
        return max(frame.end for frame in read_frames(clips[name]))

    durations = dict(bad.map(measure, data.ids, mapper=hosts.spread))
    bad.report()
    videos = [
        dataclasses.replace(v, timing=Timing(durations[v.id])) for v in videos if v.id in durations
    ]
    for error in examine(videos, {}).errors:
        raise InputError(error)
    return videos, clips, durations


def _tune(
    config: EncoderConfig,
    classes: tuple[str, ...],
    videos: list[Video],
    clips: Mapping[str, Clip],
    durations: Mapping[str, float],
    trainer: Trainer,
) -> Encoder:
    start, settings = Encoder.pretrained(config), config.chosen()
    streams = [stream for stream in start.streams if isinstance(stream, NetworkStream)]
    if not isinstance(backbone := start.backbone, TunableBackbone) or not streams:
        raise InputError("Only a ResNet is fine-tuned, on frames or on stacks of flow.")
    labels = [
        snippet_labels(video, Timeline(settings.snippet_seconds, durations[video.id]), classes)
        for video in videos
    ]
    wanted = config.tuning.steps * config.tuning.batch_size
    chosen = _balanced(np.concatenate(labels), wanted, np.random.default_rng(trainer.seed))
    log.info("Reading %d snippets to fine-tune on.", chosen.sum())
    tables = [LabelledImages(settings.size, stream.depth, len(classes) + 1) for stream in streams]
    by_video = np.split(chosen, np.cumsum([len(part) for part in labels])[:-1])
    for video, video_labels, is_chosen in zip(videos, labels, by_video, strict=True):
        by_snippet = {int(i): int(video_labels[i]) for i in np.flatnonzero(is_chosen)}
        _add_samples(tables, streams, clips[video.id], by_snippet)
    params = {
        stream.weights_key: fine_tune(
            f"{stream.weights_key.title()} stream",
            backbone,
            stream.params_to_tune(),
            images,
            stream.network_input,
            config.tuning,
            trainer,
        )
        for stream, images in zip(streams, tables, strict=True)
    }
    return dataclasses.replace(start, config=config, params=params, classes=classes)


def _add_samples(
    tables: Sequence[LabelledImages],
    streams: Sequence[NetworkStream],
    clip: Clip,
    labels: Mapping[int, int],
) -> None:
    """Adds to each stream's table its samples of the snippets that `labels` has a label for."""
    for table in tables:
        table.videos += 1
    if not labels:
        return
    sampler = Sampler(clip, streams[0].settings, [stream.reader() for stream in streams])
    for stream, sample in sampler.samples():
        for snippet in sample.span.snippets:
            if snippet in labels:
                tables[stream].add(sample.load(), labels[snippet])


def snippet_labels(
    video: Video, timeline: Timeline, classes: tuple[str, ...]
) -> Int[np.ndarray, "snippets"]:
    """Labels each snippet by the shortest segment at its centre. A point has the nearest two.

    The background is 0, the classes count from 1, and a segment without a class is −1.
    """
    centres = timeline.centre(np.arange(timeline.snippets_inside()))
    labels = np.zeros(len(centres), int)
    for row in np.argsort(-np.diff(video.segments)[:, 0], kind="stable"):
        (start, end), name = video.segments[row], video.labels[row]
        if start == end:
            start, end = start - timeline.snippet_seconds, end + timeline.snippet_seconds
        unnamed = 1 if len(classes) == 1 else -1
        labels[(start <= centres) & (centres < end)] = (
            classes.index(name) + 1 if name in classes else unnamed
        )
    return labels


def _balanced(
    labels: Int[np.ndarray, "n"], wanted: int, rng: np.random.Generator
) -> Bool[np.ndarray, "n"]:
    """Marks up to `wanted` snippets: the classes in turn, with the background every other time."""
    if not (labels > 0).any():
        raise InputError(
            "No snippet's centre lies in a labelled segment. Check that times are seconds, "
            "or lower `snippet_seconds=`."
        )
    turn = np.full(len(labels), np.inf)
    present = np.unique(labels[labels >= 0])
    for label in present:
        rows = rng.permutation(np.flatnonzero(labels == label))
        turn[rows] = np.arange(len(rows)) / (1 if label else len(present) - 1)
    # Far more background than action would teach the streams to say nothing else.
    count = min(wanted, (labels >= 0).sum(), 3 * (labels > 0).sum())
    return np.isin(np.arange(len(labels)), np.argsort(turn, kind="stable")[:count])
