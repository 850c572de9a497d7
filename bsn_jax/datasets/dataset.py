"""`Dataset`: videos with their annotations and inputs, from files or from arrays."""

import contextlib
import dataclasses
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any, Literal

from bsn_jax.data.annotations.partial import with_markers_read
from bsn_jax.data.annotations.reading import annotation_files
from bsn_jax.data.annotations.videos import (
    ALL_CLASSES,
    ClassChoice,
    Video,
    check_subsets,
    full_subset,
    in_one_spelling,
    video_of,
)
from bsn_jax.data.annotations.writing import output_files, write_videos
from bsn_jax.data.bad_videos import Mapper
from bsn_jax.data.checks import Findings, describe
from bsn_jax.data.features.reading import InputSummary, Reader
from bsn_jax.data.features.sources import (
    NOTHING_EXPECTED,
    Expected,
    FeatureSequence,
    Source,
    array_source,
)
from bsn_jax.data.files import AnyPath, PathName, as_path
from bsn_jax.data.ids import match_ids
from bsn_jax.data.outputs import check_new_folder, check_outputs
from bsn_jax.data.prepared import open_prepared, write_prepared
from bsn_jax.data.regions import RegionSource, check_regions_agree
from bsn_jax.data.timing import Timing, resolve_timing
from bsn_jax.datasets import inspection
from bsn_jax.datasets.footage import Footage, blank_source, measure_footage
from bsn_jax.datasets.opening import (
    header_sample_rate,
    header_timing,
    open_annotations,
    open_inputs,
)
from bsn_jax.errors import InputError, some_of
from bsn_jax.media.clips import Clip, as_clips
from bsn_jax.media.regions import in_regions, on_unlabelled_regions, videos_of_regions
from bsn_jax.threads import map_ahead

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Videos with their annotations, their inputs, or both. Inputs are read when they are needed.

    Make one with `Dataset.open` or `Dataset.from_arrays`.

    Attributes:
        videos: Each video's `id`, `subset`, `segments` in seconds, and `labels`.
    """

    videos: list[Video]
    annotations: AnyPath | str | None
    """Where the annotations came from, if there are any."""
    source: Source | None
    clips: Mapping[str, Clip]
    """Videos that are still to be encoded. They stand in place of a source."""
    timing: Timing
    """The timing that the caller gave. It is already a part of each video's timing."""
    skip_bad: bool = False
    left_out: frozenset[str] = frozenset()
    """The videos that a choice of classes has removed."""
    annotation_paths: tuple[AnyPath, ...] = ()
    notes: tuple[str, ...] = ()
    """Sentences on what the readers of the annotations passed over."""
    class_choice: ClassChoice = ALL_CLASSES
    has_subjects: bool = False
    """Whether each class is that of one animal."""

    @classmethod
    def open(
        cls,
        annotations: PathName | Sequence[PathName] | None = None,
        features: PathName | Sequence[PathName] | None = None,
        *,
        curves: PathName | None = None,
        videos: PathName | Sequence[PathName] | None = None,
        audio: PathName | Sequence[PathName] | None = None,
        regions: RegionSource | None = None,
        dataset: PathName | None = None,
        columns: Mapping[str, str | int] | None = None,
        poses: bool = True,
        skip_bad: bool = False,
        **timing: float | None,
    ) -> "Dataset":
        """Opens files. Give at most one of `features`, `curves`, and `videos` or `audio` or both.

        Args:
            annotations: A file or a folder. Of several, a later one's videos replace an earlier
                one's. Without any, every input is a video. An input that is a single video is the
                only one taken from the annotations.
            features: A folder with a file for each video, or one file. Several are joined by
                channel.
            curves: A folder of CSV files with the outputs of a temporal evaluation module (TEM).
            videos: A video file, a folder of frames, or a folder of either; or a list of these.
            audio: A file of sound, a video whose sound is meant, or a folder of either; or a list
                of these. With `videos`, each video gets the sound that has its id.
            regions: Parts of the videos' pictures, each of which becomes a video VIDEO@REGION. Give
                a table of region, x0, y0, x1, y1 and perhaps video; or a mapping of region →
                (x0, y0, x1, y1) in pixels; or a mapping of video → such a mapping.
            dataset: A folder from `Dataset.save` or `bsn prepare`, in place of all the above.
            columns: By role, such as "label" or "start_frame", the header of a table's column or,
                in a table without headers, its position from 1.
            poses: Whether tracked points among the features are described by distances, speeds
                and angles. If not, their columns are plain features.
            skip_bad: Whether videos with a missing or bad input are left out with a warning.
            **timing: `snippet_seconds` or `snippet_frames`, `offset_seconds` or `offset_frames`,
                `fps`, and the `duration` of a single video. They win over the annotations.
        """
        given = Timing(**timing)
        if dataset:
            others = annotations, features, curves, videos, audio, regions, columns
            if any(others) or given.given():
                raise InputError(
                    "`dataset=` holds annotations, features and timing. Give it alone."
                )
            truth, prepared, stride = open_prepared(path := as_path(dataset))
            return cls(in_one_spelling(truth), path, prepared, {}, stride, skip_bad)
        source, whole, is_one_video = open_inputs(features, curves, videos, audio)
        source = source if poses or not source else source.without_poses()
        clips = in_regions(whole, regions)
        if not annotations:
            if columns:
                raise InputError("`columns=` needs `annotations=`.")
            return cls._of(None, None, source, clips, given, skip_bad)
        truth, origin, paths, notes = open_annotations(annotations, columns or {}, given.fps, whole)
        data = cls._of(truth, origin, source, clips, given, skip_bad)
        notes += on_unlabelled_regions(data.ids, clips)
        data = dataclasses.replace(
            data,
            annotation_paths=paths,
            notes=notes,
            has_subjects=bool((columns or {}).get("subject")),
        )
        if not is_one_video:
            return data
        if not (matches := match_ids(input_ids := data._input_ids(), data.ids)):
            raise InputError(f"{origin} has no video {input_ids[0]!r}.")
        return data.select(matches.values())

    @classmethod
    def from_arrays(
        cls,
        features: Mapping[str, Any] | None,
        annotations: Mapping[str, Iterable[Any]] | None = None,
        *,
        subsets: Mapping[str, str] | None = None,
        durations: Mapping[str, float] | None = None,
        kind: Literal["features", "curves", "videos"] = "features",
        regions: RegionSource | None = None,
        skip_bad: bool = False,
        **timing: float | None,
    ) -> "Dataset":
        """Takes data from memory.

        Args:
            features: By id, an array of snippets × channels. With None, the data can only be
                scored on.
            annotations: By id, rows of (start, end, label) in seconds; the label is optional.
                A point's end is its start.
                These ids are the videos, so give an empty list for one in which nothing happens.
                A row labelled "unlabelled" or "unlabelled:CLASS" marks a stretch in which nobody
                looked for any class, or for that one. Without annotations, every array is a video.
            subsets: By id, a name such as "training" or "validation".
            durations: By id, the seconds in the video. Without a stride, the snippets span them.
            kind: What the arrays hold. Curves are snippets × 3, for action, start and end. Videos
                are uint8 frames × height × width × 3, and need `fps`.
            regions: As in `open`.
            skip_bad: As in `open`.
            **timing: As in `open`.
        """
        if kind not in ("features", "curves", "videos"):
            raise InputError(f"kind must be 'features', 'curves' or 'videos', not {kind!r}.")
        arrays = {str(name): array for name, array in (features or {}).items()}
        source = array_source(kind, arrays) if arrays and kind != "videos" else None
        clips = in_regions(as_clips(arrays) if kind == "videos" else {}, regions)
        rows = annotations if annotations is not None else dict.fromkeys(clips or arrays, ())
        videos = [
            video_of(str(n), instances, (subsets or {}).get(n), Timing((durations or {}).get(n)))
            for n, instances in rows.items()
        ]
        videos = list(map(with_markers_read, videos))
        check_subsets(videos, "subsets")
        origin = None if annotations is None else "The mapping of annotations"
        return cls._of(videos, origin, source, clips, Timing(**timing), skip_bad)

    @classmethod
    def _of(
        cls,
        videos: list[Video] | None,
        annotations: AnyPath | str | None,
        source: Source | None,
        clips: Mapping[str, Clip],
        timing: Timing,
        skip_bad: bool,
    ) -> "Dataset":
        ids = source.ids if source else list(clips)
        if annotations and videos:
            check_regions_agree([video.id for video in videos], ids, "inputs")
        video_of_region = videos_of_regions(clips)
        if timing.duration and len({video_of_region.get(name, name) for name in ids}) > 1:
            raise InputError(
                f"`duration=` describes one video, but there are {len(ids)}. "
                "Give `snippet_seconds=` or `annotations=`."
            )
        if videos is None:
            videos = [video_of(name, (), None, timing) for name in ids]
        elif timing.given():
            videos = [
                dataclasses.replace(v, timing=resolve_timing(timing, v.timing)) for v in videos
            ]
        return cls(in_one_spelling(videos), annotations, source, clips, timing, skip_bad)

    def __len__(self) -> int:
        return len(self.videos)

    def __repr__(self) -> str:
        return f"<Dataset: {'; '.join(line.strip() for line in describe(self.videos, {}))}>"

    @property
    def ids(self) -> list[str]:
        """The videos' ids."""
        return [video.id for video in self.videos]

    @property
    def subsets(self) -> list[str]:
        """The names of the subsets, in lower case."""
        return sorted({video.subset for video in self.videos if video.subset is not None})

    def subset(self, name: str | None) -> "Dataset":
        """Returns the videos of the subset with this `name`. None gives them all.

        Letter case doesn't matter, and `train`, `val` and `test` stand for their long forms.
        Annotations without subsets are all for training, unless their file's name has the subset
        in it, as `anet_anno_val.json` does.
        """
        if name and not (self.annotations or self.subsets):
            raise InputError("`subset=` needs `annotations=`.")
        if not name or (not self.subsets and self._is_all(name)):
            return self
        stored = next((s for s in self.subsets if full_subset(s) == full_subset(name)), None)
        if not stored:
            cure = (
                f"Choose from: {some_of(self.subsets)}"
                if self.subsets
                else "It names none, so leave that out"
            )
            raise InputError(f"{self.annotations} has no subset {name!r}. {cure}.")
        return self._with([video for video in self.videos if video.subset == stored])

    def select(self, ids: Iterable[str]) -> "Dataset":
        """Returns the videos with these `ids`."""
        wanted = set(ids)
        if unknown := sorted(wanted - set(self.ids)):
            raise InputError(f"There is no video {unknown[0]!r} among {some_of(self.ids, 3)}.")
        return self._with([video for video in self.videos if video.id in wanted])

    def of_classes(self, classes: Iterable[str] = (), other_than: Iterable[str] = ()) -> "Dataset":
        """Keeps only the instances of some classes, in the videos that have any.

        `evaluate` then leaves out the results of the other classes too.

        Args:
            classes: The classes to keep.
            other_than: The classes to leave out instead. With neither, nothing changes.
        """
        labels = (label for video in self.videos for label in video.labels)
        if not (choice := ClassChoice.of(classes, other_than, labels)).names:
            return self
        videos = choice.of_videos(self.videos)
        left_out = self.left_out | set(self.ids) - {video.id for video in videos}
        return dataclasses.replace(self, videos=videos, left_out=left_out, class_choice=choice)

    def split(
        self, subset: str | None = None, eval_subset: str = "auto"
    ) -> tuple["Dataset", "Dataset | None"]:
        """Returns the videos to train on, and the videos to score on if there are any.

        Args:
            subset: The one to train on. By default it is `training`, or the only one.
            eval_subset: The one to score on, or "none". With "auto" it is another one that has
                annotations and inputs, validation first.
        """
        self.require_annotations()
        if not subset and len(self.subsets) > 1:
            subset = "training"
        training = self.subset(subset)
        if eval_subset == "none":
            return training, None
        if eval_subset != "auto":
            if not self.subsets:
                raise InputError(f"{self.annotations} names no subsets, so none can be scored.")
            return training, self.subset(eval_subset)
        others = [name for name in self.subsets if name not in training.subsets]
        # A test set is for the very end.
        for name in sorted(others, key=lambda name: not name.startswith("val")):
            videos = self.subset(name).videos
            present = match_ids([video.id for video in videos], self._input_ids())
            if any(len(video.segments) and video.id in present for video in videos):
                return training, self._with(
                    [v for v in videos if len(v.segments) or v.id in present]
                )
        return training, None

    def check(self) -> Findings:
        """Reads every input, and describes the data and all that is wrong with it.

        Whatever `train` would refuse in this data is among the errors.
        """
        self.require_annotations()
        data = self
        if self.clips and not self.source:
            stride = self.timing.snippet_seconds or self.footage().snippet_seconds()
            log.info("Checking the videos with a snippet every %g s.", stride)
            data = dataclasses.replace(self, source=blank_source(self.clips, stride, self.timing))

        def split() -> tuple[list[Video], list[Video]]:
            training, scored = data.split()
            return training.videos, scored.videos if scored else []

        reader = data.reader() if data.source else None
        return inspection.findings(self.videos, reader, split, self.notes, self.skip_bad)

    def save(self, folder: PathName, *, overwrite: bool = False) -> None:
        """Checks the data, and writes it as a TensorFlow Datasets (TFDS) data set.

        Args:
            folder: A new or empty folder, which `Dataset.open(dataset=folder)` reads.
            overwrite: Whether the folder may hold other files, or a data set that this replaces.
        """
        self.require_annotations()
        if (source := self.require_source()).kind == "curves":
            raise InputError(
                "A data set holds features. Curves are small enough to use as they are."
            )
        check_new_folder(path := as_path(folder), overwrite)
        sequences, summaries = self.read_checked(memory=0, for_training=False)
        videos = [video for video in self.videos if video.id in sequences]
        first = summaries[videos[0].id]
        encoder, home = first.encoder, source.encoder_home
        write_prepared(path, videos, sequences, self.timing, encoder, first.names, home)
        log.info("Wrote %d videos to %s.", len(videos), path)

    def write_annotations(self, output: PathName, *, overwrite: bool = False) -> None:
        """Writes the annotations in another form, as `bsn convert` does.

        Args:
            output: A .json, .csv, .tsv or .xlsx file, or .ls.json for Label Studio. Or a file for
                each video, with `{video}` in the path: .vtt, .srt, .eaf for ELAN, .TextGrid for
                Praat, .txt for Audacity, or .selections.txt for Raven.
            overwrite: Whether to replace files that are there.
        """
        self.require_annotations()
        path, clips = as_path(output), match_ids(self.ids, self.clips)
        check_outputs(output_files(path, self.ids, as_results=False), self.files(), overwrite)
        videos = (self.linked(video, clips.get(video.id)) for video in self.videos)
        write_videos(path, videos, as_results=False)
        instances = sum(len(video.labels) for video in self.videos)
        wrote = f"Wrote {len(self)} videos with {instances} instances to {path}."
        log.info("%s", "\n".join([*self.notes, wrote]))

    # The library's other parts use the methods from here on.

    def reader(self, expected: Expected = NOTHING_EXPECTED) -> Reader:
        """Returns a reader of the inputs. `expected` fills in what the files leave open."""
        source, timings = self.require_source(), {video.id: video.timing for video in self.videos}
        is_known = expected.stride.given() or any(timing.given() for timing in timings.values())
        if not (source.is_timed or self.annotations or is_known):
            raise InputError(
                f"The times of {source.name} are unknown. Give `annotations=`, `duration=`, "
                "`snippet_seconds=`, or `fps=` with `snippet_frames=` or a frame column."
            )
        return Reader(source, timings, self.skip_bad, expected)

    def read_checked(
        self,
        memory: float,
        mapper: Mapper = map_ahead,
        scored: Sequence[Video] = (),
        expected: Expected = NOTHING_EXPECTED,
        for_training: bool = True,
    ) -> tuple[dict[str, FeatureSequence], dict[str, InputSummary]]:
        """Reads the inputs of these videos and the `scored` ones, and refuses what `check` does.

        Up to `memory` bytes are held, and further inputs stay in their files.
        """
        for note in self.notes:
            log.info("%s", note)
        reader = self._with([*self.videos, *scored]).reader(expected)
        sequences, summaries = reader.scan(memory, mapper)
        inspection.require_usable(self.videos, scored, summaries, reader.bad, for_training)
        return sequences, summaries

    def footage(self) -> Footage:
        """Measures the videos that `train` would train on, for choosing an encoder's settings."""
        videos = self.videos
        with contextlib.suppress(InputError):  # Without annotations or such a subset, all count.
            videos = self.split(eval_subset="none")[0].videos
        return measure_footage(videos, self.clips)

    def files(self) -> Iterator[AnyPath | str | None]:
        """Yields every path that is read, so that no output replaces it."""
        yield from self.annotation_files()
        yield from self.source.files() if self.source else ()
        yield from (file for clip in self.clips.values() for file in clip.files())
        yield from {clip.region.table for clip in self.clips.values() if clip.region}

    def annotation_files(self) -> list[AnyPath]:
        return [file for path in self.annotation_paths for file in annotation_files(path)]

    def linked(self, video: Video, clip_id: str | None) -> Video:
        """Adds the path and the rates of the video's file, for the tools that play it."""
        if not (clip := self.clips.get(clip_id or "")) or clip.images() or clip.is_piped:
            return video
        timing = video.timing.filled_from(header_timing(clip))
        rate = header_sample_rate(clip)
        return dataclasses.replace(video, media=str(clip.path), timing=timing, sample_rate=rate)

    def require_annotations(self) -> None:
        if not self.annotations:
            raise InputError("`annotations=` is required, or `dataset=`.")

    def require_source(self) -> Source:
        if self.clips and not self.source:
            raise InputError("This needs features. `extract` makes them from the videos.")
        if not self.source:
            raise InputError(
                "Give either `features=` or `curves=`, or `videos=` or `audio=`, or `dataset=`."
            )
        return self.source

    def _is_all(self, subset: str) -> bool:
        """Says whether this name stands for all videos of annotations that name no subsets."""
        words = re.findall("[a-z]+", PurePath(str(self.annotations)).stem.casefold())
        return full_subset(subset) in ("training", *map(full_subset, words))

    def _input_ids(self) -> list[str]:
        return self.source.ids if self.source else list(self.clips)

    def _with(self, videos: list[Video]) -> "Dataset":
        return dataclasses.replace(self, videos=videos)
