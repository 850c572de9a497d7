"""The flags that name the data: annotations, the input, its timing, and classes."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from absl import flags

from bsn_jax.cli.command import optional_path
from bsn_jax.data.annotations.activitynet import read_annotations
from bsn_jax.data.annotations.videos import Annotations, Video, of_classes
from bsn_jax.data.clips import Clip, find_clips
from bsn_jax.data.features.sources import Entry, Source, open_source
from bsn_jax.data.files import AnyPath, as_path
from bsn_jax.data.ids import match_ids
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError
from bsn_jax.video.extra import require_video_extra

_TIMING_FLAGS = {
    "snippet_seconds": "Seconds from one snippet to the next.",
    "snippet_frames": "Frames from one snippet to the next.",
    "offset_seconds": "(window − stride) / 2, where a snippet was computed from a longer window.",
    "offset_frames": "The same, in frames.",
    "fps": "Frames a second, in place of what the annotations say.",
    "duration": "The video's length in seconds, for a single file.",
}


def define_data_flags(values: flags.FlagValues, module: str) -> None:
    own: dict[str, Any] = {"flag_values": values, "module_name": module}
    text = functools.partial(flags.DEFINE_string, **own)
    text("annotations", None, "JSON, a table of video, start and end, or THUMOS14's folder.")
    about = "A folder with a file for each video, or one file. Repeat it to join by channel."
    flags.DEFINE_multi_string("features", [], about, **own)
    text("curves", None, "A folder of ID.csv files with TEM's outputs, in place of features.")
    text("dataset", None, "The output of `bsn prepare`, in place of annotations and features.")
    flags.DEFINE_bool("skip_bad", False, "Leaves out videos whose input is missing or bad.", **own)
    for name, about in _TIMING_FLAGS.items():
        flags.DEFINE_float(name, None, about, **own)


def define_video_flag(values: flags.FlagValues, module: str) -> None:
    about = "A video file, a folder of frames, or a folder of either."
    flags.DEFINE_string("videos", None, about, flag_values=values, module_name=module)


def define_class_flags(values: flags.FlagValues, module: str) -> None:
    own: dict[str, Any] = {"flag_values": values, "module_name": module}
    flags.DEFINE_list("classes", [], "Only these classes' instances, and their videos.", **own)
    flags.DEFINE_list("other_classes_than", [], "Only the classes that are not listed here.", **own)


def with_chosen_classes(values: flags.FlagValues, videos: list[Video]) -> list[Video]:
    if values.classes and values.other_classes_than:
        raise InputError("Give either --classes or --other_classes_than.")
    names = values.classes or values.other_classes_than
    return of_classes(videos, names, keep=bool(values.classes)) if names else videos


@dataclasses.dataclass(frozen=True)
class Data:
    annotations: Annotations | None
    source: Source | None
    timing: Timing
    """From the flags. It wins over the annotations."""
    paths: list[AnyPath]
    clips: Mapping[str, Clip] = dataclasses.field(default_factory=dict)
    """With --videos. The source then only lists them, until it is given an encoder."""

    @classmethod
    def from_flags(cls, values: flags.FlagValues) -> "Data":
        timing = Timing(**{name: values[name].value for name in _TIMING_FLAGS})
        names = "annotations", "curves", "dataset"
        annotations, curves, dataset = given = [optional_path(values, name) for name in names]
        features = [path for text in values.features for path in _paths_in(text)]
        videos = optional_path(values, "videos") if "videos" in values else None
        paths = [path for path in [*given, *features, videos] if path]
        if dataset:
            if len(paths) > 1 or timing.given():
                raise InputError(
                    "--dataset has its own annotations, features and timing. Give it alone."
                )
            from bsn_jax.data.prepared import open_dataset

            return cls(*open_dataset(dataset), paths)
        if sum(map(bool, (features, curves, videos))) > 1:
            raise InputError("Give only one of --features, --curves and --videos.")
        source = open_source("curves", curves) if curves else None
        source = open_source("features", *features) if features else source
        clips = {}
        if videos:
            require_video_extra()
            clips = find_clips(videos)
            source = _listing(videos, clips)
        if timing.duration and source and len(source.ids) > 1:
            raise InputError(
                f"--duration describes one video, but {source.name} holds {len(source.ids)}. "
                "Give --snippet_seconds or --annotations."
            )
        truth = read_annotations(annotations) if annotations else None
        return cls(truth, source, timing, paths, clips)

    def required_annotations(self) -> Annotations:
        if not self.annotations:
            raise InputError("--annotations is required, or --dataset.")
        return self.annotations

    def required_source(self) -> Source:
        if not self.source:
            raise InputError("Give either --features or --curves, or --videos, or --dataset.")
        return self.source

    def timed(self, videos: list[Video]) -> list[Video]:
        """The videos, with the flags' timing."""
        if not self.timing.given():
            return videos
        return [dataclasses.replace(v, timing=self.timing.filled_from(v.timing)) for v in videos]

    def timings(self, subset: str | None) -> dict[str, Timing]:
        """The videos to run a model on, and what is known about their times."""
        source = self.required_source()
        if not self.annotations:
            if subset:
                raise InputError("--subset needs --annotations.")
            if not (self.timing.given() or source.is_timed):
                raise InputError(
                    f"The times of {source.name} are unknown. Give --annotations, --duration, "
                    "--snippet_seconds, or --fps with --snippet_frames or a frame column."
                )
            return dict.fromkeys(source.ids, self.timing)
        timings = {video.id: video.timing for video in self.timed(self.annotations.subset(subset))}
        if not source.is_one_file:
            return timings
        if not (matches := match_ids(source.ids, timings)):
            raise InputError(
                f"{self.annotations.path} has no video {source.ids[0]!r} in this subset."
            )
        return {name: timings[name] for name in matches.values()}


def _listing(path: AnyPath, clips: Mapping[str, Clip]) -> Source:
    def entry(name: str) -> Entry:
        raise AssertionError(f"{name} is read before there is an encoder.")

    is_one = [clip.path for clip in clips.values()] == [path]
    return Source("features", str(path), list(clips), entry, is_one, is_timed=True)


def _paths_in(text: str) -> list[AnyPath]:
    """One path, or several with commas between."""
    whole = as_path(text)
    return [whole] if whole.exists() else [as_path(part) for part in text.split(",") if part]
