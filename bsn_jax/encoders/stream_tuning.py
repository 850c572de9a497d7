"""Fine-tunes the backbone to the labelled segments. All other snippets are background."""

import dataclasses
import functools
import hashlib
import logging
from collections.abc import Mapping

import numpy as np
from jaxtyping import Int

from bsn_jax.data.annotations.videos import Video, classes_of
from bsn_jax.data.bad_videos import BadVideos
from bsn_jax.data.checks import examine
from bsn_jax.data.features.provenance import ENCODER_FOLDER
from bsn_jax.data.features.sources import Expected, Loaded, Source
from bsn_jax.data.files import AnyPath
from bsn_jax.data.ids import match_ids
from bsn_jax.data.timing import Timeline, Timing
from bsn_jax.datasets.dataset import Dataset
from bsn_jax.encoders.backbones.resnet import Shape
from bsn_jax.encoders.backbones.tuning import LabelledImages, fine_tune
from bsn_jax.encoders.config import PREFIX, EncoderConfig
from bsn_jax.encoders.encoder import Encoder, for_flow, stream_input
from bsn_jax.encoders.encoder_files import DESCRIPTION, load_encoder, save_encoder
from bsn_jax.encoders.extraction import with_encoder
from bsn_jax.encoders.snippets import Snippets, stacked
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
    """The training videos, each encoded by an encoder that was not tuned on it.

    An encoder's features are far cleaner for the videos that it has learned, and would mislead
    training, the held-out score and the calibration. Class scores mean the same for all these
    encoders, so the one that is tuned on all videos serves for any other.
    """
    annotated = sorted(video.id for video in data.videos if len(video.segments))
    if len(annotated) < 2:
        raise InputError("Fine-tuning needs two annotated videos, so that each can be left out.")
    classes = classes_of(label for video in data.videos for label in video.labels) or ("action",)

    def encoded(tuned_on: Dataset, owner: AnyPath | None, features: AnyPath | None) -> Source:
        own = Trainer(trainer.seed, trainer.checkpoint_seconds)
        encoder = _tuned_encoder(tuned_on, config, classes, own, owner, overwrite)
        return with_encoder(data, encoder, features, overwrite).require_source()

    whole = encoded(data, run, run and run / "features")
    sources: dict[str, Source] = {}
    order = annotated + sorted(set(data.ids) - set(annotated))
    for fold in range(count := min(_FOLDS, len(annotated))):
        log.info("Fine-tuning without part %d of %d of the videos.", fold + 1, count)
        folder, left_out = run and run / "features" / f"part_{fold + 1}", order[fold::count]
        source = encoded(data.select(set(order) - set(left_out)), folder, folder)
        sources |= dict.fromkeys(match_ids(left_out, data.clips).values(), source)

    def load(name: str, timing: Timing, expected: Expected) -> Loaded:
        own = sources.get(name, whole).load(name, timing, expected)
        return own._replace(encoder=whole.encoder_home.identity)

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
    """Fine-tuning is a run of its own, in the folder that the encoder has within its owner's."""
    videos = sorted(data.videos, key=lambda video: video.id)
    facts = [(v.id, sorted(zip(v.segments.tolist(), v.labels, strict=True))) for v in videos]
    digest = hashlib.sha256(repr(facts).encode()).hexdigest()
    settings = {PREFIX + key: value for key, value in config.flat().items()} | {"data": digest}
    with Run(owner and owner / ENCODER_FOLDER, settings, trainer, overwrite, DESCRIPTION) as run:
        readable = ([], {}, {}) if run.is_finished else _readable(data, videos)
        return run.trained(
            digest,
            lambda: _tune(config, classes, *readable, trainer),
            lambda encoder, folder: save_encoder(encoder, folder.parent),
            lambda folder: load_encoder(folder.parent),
        )


def _readable(
    data: Dataset, videos: list[Video]
) -> tuple[list[Video], dict[str, Clip], dict[str, float]]:
    """The videos that decode, with their clips and durations, checked before hours are spent."""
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
    if not isinstance(shape := start.backbone, Shape) or not config.network_streams:
        raise InputError("Only a ResNet is fine-tuned, on frames or on stacks of flow.")
    labels = [
        snippet_labels(video, Timeline(settings.snippet_seconds, durations[video.id]), classes)
        for video in videos
    ]
    wanted = config.tuning.steps * config.tuning.batch_size
    chosen = _balanced(np.concatenate(labels), wanted, np.random.default_rng(trainer.seed))
    log.info("Reading %d snippets to fine-tune on.", chosen.sum())
    images = LabelledImages(settings.size, 3 + 2 * settings.flows, len(classes) + 1)
    by_video = np.split(chosen, np.cumsum([len(own) for own in labels])[:-1])
    for video, own, taken in zip(videos, labels, by_video, strict=True):
        images.videos += 1
        snippets = Snippets(clips[video.id], settings).parts() if taken.any() else ()
        for parts, label, is_taken in zip(snippets, own.tolist(), taken, strict=False):
            if is_taken:
                images.add(stacked(*parts), label)
    params = {}
    for stream in config.network_streams:
        body = for_flow(start.params, 3 * settings.flows) if stream == "temporal" else start.params
        name, prepare = f"{stream.title()} stream", functools.partial(stream_input, stream)
        params[stream] = fine_tune(name, shape, body, images, prepare, config.tuning, trainer)
    return dataclasses.replace(start, config=config, params=params, classes=classes)


def snippet_labels(
    video: Video, timeline: Timeline, classes: tuple[str, ...]
) -> Int[np.ndarray, "snippets"]:
    """0 for the background, 1 + the class of the shortest segment there, or −1 if it has none."""
    centres = timeline.centre(np.arange(timeline.snippets_inside()))
    labels = np.zeros(len(centres), int)
    for row in np.argsort(-np.diff(video.segments)[:, 0], kind="stable"):
        (start, end), name = video.segments[row], video.labels[row]
        unnamed = 1 if len(classes) == 1 else -1
        labels[(start <= centres) & (centres < end)] = (
            classes.index(name) + 1 if name in classes else unnamed
        )
    return labels


def _balanced(labels: Int[np.ndarray, "n"], wanted: int, rng: np.random.Generator) -> np.ndarray:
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
