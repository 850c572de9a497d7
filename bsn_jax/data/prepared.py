"""Prepared data sets: features and annotations in TFDS's ArrayRecord format."""

import contextlib
import dataclasses
import functools
import io
import math
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bsn_jax.data import staging
from bsn_jax.data.annotations.videos import Unlabelled, Video
from bsn_jax.data.features.encoder_folder import EncoderHome, copy_encoder
from bsn_jax.data.features.sources import FeatureSequence, Loaded, Source
from bsn_jax.data.files import AnyPath, copy_tree, read_json, write_json
from bsn_jax.data.timing import Timeline, Timing
from bsn_jax.errors import InputError

FORMAT_VERSION = 3
"""Format 2 lacks partial labels, and 1 also channels' names, instances' details, and gaps."""
_INDEX = "bsn_index.json"
"""The index has each video's annotations, times and place, so a run reads only what it needs."""


def write_prepared(
    folder: AnyPath,
    videos: list[Video],
    sequences: Mapping[str, FeatureSequence],
    stride: Timing,
    encoder: str = "",
    channel_names: tuple[str, ...] = (),
    encoder_home: EncoderHome = None,
) -> None:
    """Writes a data set with its encoder. One that is in the folder stays until this is whole."""
    splits: dict[str, list[Video]] = {}
    index = {}
    for video in videos:
        members = splits.setdefault(split := _split_name(video.subset), [])
        index[video.id] = {
            "subset": video.subset,
            "timing": video.timing.given(),
            "segments": video.segments.tolist(),
            "labels": video.labels,
            "details": video.details,
            # JSON has no infinity, so an open end is null.
            "unlabelled": video.unlabelled
            and [(a, b if b < math.inf else None, k) for a, b, k in video.unlabelled],
            "labelled_classes": video.labelled_classes,
            "timeline": dataclasses.asdict(sequences[video.id].timeline),
            "record": [split, len(members)],
        }
        members.append(video)
    about = {"format_version": FORMAT_VERSION, "stride": stride.given(), "encoder": encoder}
    staging.settle(folder)
    old_records = [file.name for file in folder.glob("bsn_features-*")]
    with staging.replacing_entries(folder, "dataset", old_records) as stage:
        on_same_disk = stage if isinstance(stage, Path) else None
        with tempfile.TemporaryDirectory(dir=on_same_disk) as scratch:
            copy_tree(_build(scratch, splits, sequences), stage, may_link=True)
        write_json(stage / _INDEX, about | {"channels": channel_names, "videos": index})
        copy_encoder(encoder, encoder_home, stage, overwrite=False)


def open_prepared(folder: AnyPath) -> tuple[list[Video], Source, Timing]:
    """Returns the videos, their features, and the timing flags that they were prepared with."""
    if not (path := staging.holder(folder, _INDEX) / _INDEX).is_file():
        raise InputError(f"{folder} has no {_INDEX}. Give the output of a `bsn prepare`.")
    content = read_json(path)
    try:
        if (version := content["format_version"]) not in range(1, FORMAT_VERSION + 1):
            raise InputError(f"{folder} has format {version!r}, a later one. Upgrade bsn-jax.")
        videos, places, stride = [], {}, Timing(**content["stride"])
        encoder, channel_names = content.get("encoder", ""), tuple(content.get("channels", ()))
        for name, entry in content["videos"].items():
            segments = np.array(entry["segments"], np.float64).reshape(-1, 2)
            timing, labels = Timing(**entry["timing"]), tuple(entry["labels"])
            details = tuple(entry.get("details", ()))
            video = Video(name, entry["subset"], timing, segments, labels, details=details)
            videos.append(_with_partial_labels(video, entry))
            gaps = tuple(map(tuple, entry["timeline"].pop("gaps", ())))
            places[name] = (*entry["record"], Timeline(**entry["timeline"], gaps=gaps))
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {error!r}.") from None

    downloads = functools.cache(tempfile.TemporaryDirectory)

    @functools.cache
    def records(split: str) -> Any:
        readable = home = staging.holder(folder, _INDEX)
        if os.fspath(folder).startswith(("s3://", "az://")):  # ArrayRecord reads only gs://.
            readable = Path(downloads().name)
            for file in home.iterdir():
                if file.suffix == ".json" or file.name.startswith(f"bsn_features-{split}."):
                    copy_tree(file, readable / file.name)
        return _tfds().builder_from_directory(os.fspath(readable)).as_data_source(split)

    def load(name: str, *_: object) -> Loaded:
        split, position, timeline = places[name]
        try:
            return Loaded(records(split)[position]["features"], timeline, encoder, channel_names)
        except Exception as error:  # TFDS and ArrayRecord have many errors for a damaged file.
            reason = str(error).partition("\n")[0]
            raise InputError(f"The split {split!r} of {folder} is damaged: {reason}") from None

    source = Source(
        "features",
        str(folder),
        list(places),
        load,
        lambda name: f"{folder}, {name!r},",
        lambda name, rows: load(name).values[rows],
        folder.iterdir,
        is_timed=True,
        encoder_home=folder,
    )
    return videos, source, stride


def _with_partial_labels(video: Video, entry: dict[str, Any]) -> Video:
    if (rows := entry.get("unlabelled")) is not None:
        stretches = (Unlabelled(a, math.inf if b is None else b, k) for a, b, k in rows)
        video = dataclasses.replace(video, unlabelled=tuple(stretches))
    names = entry.get("labelled_classes")
    return video if names is None else dataclasses.replace(video, labelled_classes=tuple(names))


def _build(
    scratch: str, splits: dict[str, list[Video]], sequences: Mapping[str, FeatureSequence]
) -> Path:
    tfds = _tfds()
    channels = next(iter(sequences.values())).values.shape[1]

    class BsnFeatures(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
        VERSION = tfds.core.Version(f"{FORMAT_VERSION}.0.0")

        def _info(self) -> Any:
            tensor = functools.partial(tfds.features.Tensor, encoding="bytes")
            features = {
                "id": tfds.features.Text(),
                "duration": np.float64,
                "features": tensor(shape=(None, channels), dtype=np.float32),
                "segments": tensor(shape=(None, 2), dtype=np.float64),
                "labels": tfds.features.Sequence(tfds.features.Text()),
            }
            # Records stay in order, so that the index can point at them.
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=True
            )

        def _split_generators(self, _: Any) -> dict[str, Any]:
            return {name: self._generate_examples(videos) for name, videos in splits.items()}

        def _generate_examples(self, videos: list[Video]) -> Iterator[tuple[int, dict[str, Any]]]:
            for position, video in enumerate(videos):
                sequence = sequences[video.id]
                record: dict[str, Any] = {
                    "id": video.id,
                    "segments": video.segments,
                    "labels": list(video.labels),
                }
                record |= {"features": sequence.values[:], "duration": sequence.timeline.duration}
                yield position, record

    builder = BsnFeatures(data_dir=scratch, file_format="array_record")
    # TFDS prints that it is downloading, to a folder that is gone a moment later.
    with contextlib.redirect_stdout(io.StringIO()):
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    return Path(builder.data_dir)


def _tfds() -> Any:
    import tensorflow_datasets as tfds

    tfds.disable_progress_bar()
    return tfds


def _split_name(subset: str | None) -> str:
    """Names a subset's split. TFDS allows only letters, digits and _, and reserves `all`."""
    return re.sub(r"[^a-z0-9_]", "_", subset) if subset and subset != "all" else "videos"
