"""Runs a `Model` over many videos, on every host, and turns its output into seconds."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from bsn_jax.data.checks import wrong_stride
from bsn_jax.data.dataset import Dataset
from bsn_jax.data.features.curves import CURVES_FORM, write_curves
from bsn_jax.data.features.sources import FeatureSequence, array_source
from bsn_jax.data.files import AnyPath, PathName, as_path, optional_path
from bsn_jax.data.outputs import check_outputs
from bsn_jax.data.results.class_scores import ClassScores, read_class_scores, with_classes
from bsn_jax.data.results.reading import Result
from bsn_jax.data.results.writing import file_name, result_files, write_results
from bsn_jax.data.timing import Timing, resolve_timing
from bsn_jax.errors import InputError
from bsn_jax.progress import Progress
from bsn_jax.temporal.batching import map_videos
from bsn_jax.temporal.config import resolved
from bsn_jax.temporal.inputs import snippets_per_step, step_count
from bsn_jax.training import hosts
from bsn_jax.video.extraction import with_encoder

log = logging.getLogger(__name__)


def run(
    model: Any,
    videos: Iterable[FeatureSequence],
    count: int,
    labelled: bool,
    with_curves: bool = False,
) -> Iterator[tuple[FeatureSequence, Result, Any]]:
    """Each video with its result and, if they are asked for, its curves."""
    if count < 1:
        raise InputError(f"max_proposals must be at least 1, not {count}.")
    options, usual = (count, labelled, with_curves), resolved(model.config.rescale_to)
    for video, (found, curves) in map_videos(_apply, model, videos, *options, usual_length=usual):
        segments = video.timeline.to_seconds(found.segments)
        keep = found.valid & (segments[:, 1] > segments[:, 0])
        labels = tuple(model.classes[i] for i in found.labels[keep]) if labelled else None
        yield video, Result(segments[keep], found.scores[keep], labels), curves


def _apply(
    model: Any, values: Any, length: Any, count: int, labelled: bool, with_curves: bool
) -> Any:
    # The compiler runs TEM only once for both.
    found = (model.apply_with_labels if labelled else model.apply)(values, length, count)
    return found, model.curves(values, length) if with_curves else None


def run_on_array(model: Any, features: Any, timing: Timing, count: int, labelled: bool) -> Result:
    """One video on this host alone. Whoever hands in an array vouches for its encoder."""
    timing = resolve_timing(timing, remembered=model.stride)
    values, timeline, _ = array_source(model.input_kind, {"": features}).load("", timing)
    model.check_width(values.shape[1])
    for error in wrong_stride([(len(values), timeline)]):
        raise InputError(error)
    video = FeatureSequence("", values[: timeline.snippets_inside()], timeline)
    [(_, result, _)] = run(model, [video], count, labelled)
    return result


class Inference:
    """One pass of a model over a data set, whose results are collected or written."""

    def __init__(
        self,
        model: Any,
        data: Dataset,
        max_proposals: int = 100,
        min_score: float = 0,
        labelled: bool = False,
        class_scores: ClassScores | None = None,
    ) -> None:
        if data.source and data.source.kind == "curves":
            model = model.without_tem()
        elif model.input_kind == "curves":
            raise InputError("This model was trained on curves, so it needs --curves.")
        if data.clips:
            data = with_encoder(data, model.encoder.load())
        self._reader = data.reader(model.stride)
        self._inputs, self._class_scores = itertools.chain(data.files(), [class_scores]), None
        if class_scores:
            self._class_scores = read_class_scores(class_scores, sorted(self._reader.names))
            # A video's classes are the same all along it, so one suppression serves them all.
            suppression = model.config.detection.suppression
            model = model.replace(config=dataclasses.replace(model.config, suppression=suppression))
        elif labelled:
            model.require_classes()
        self._model, self._count, self._min_score = model, max_proposals, min_score
        self._labelled = labelled and not class_scores

    def collect(self) -> dict[str, Result]:
        found = dict(self._results(None, stops_at_bad=False))
        found = {name: found[name] for name in self._reader.names if name in found}
        self._reader.bad.report(found)
        return found

    def write(self, output: PathName, curves_output: PathName | None, overwrite: bool) -> None:
        path, folder, reader = as_path(output), optional_path(curves_output), self._reader
        files = result_files(path, reader.names)
        files += (
            [(_curves_file(folder, name), CURVES_FORM) for name in reader.names] if folder else []
        )
        hosts.on_first(lambda: check_outputs(files, self._inputs, overwrite))
        # Videos are slow to read, so a bad one must not cost the results of the others.
        results = self._results(folder, stops_at_bad=not reader.source.is_video)
        hosts.write_on_first(functools.partial(write_results, path), results)
        log.info("Wrote the results of %d videos to %s.", len(reader.streamed), path)
        reader.bad.report()

    def _results(
        self, curves_folder: AnyPath | None, stops_at_bad: bool
    ) -> Iterator[tuple[str, Result]]:
        model, reader = self._model, self._reader

        def on_some(names: Sequence[str]) -> Iterator[tuple[str, Result, Any]]:
            videos = reader.stream(names, model.channels, model.encoder.identity)
            for video, result, curves in run(
                model, videos, self._count, self._labelled, bool(curves_folder)
            ):
                yield (
                    video.id,
                    self._finished(video.id, result),
                    curves and self._table(video, curves),
                )

        if stops_at_bad and not reader.bad.skip:
            reader.bad.report()
        with Progress("Finding", len(reader.names), "videos") as progress:
            for done, (name, result, curves) in enumerate(
                hosts.in_rounds(on_some, reader.names), 1
            ):
                if curves_folder and hosts.is_first():
                    write_curves(_curves_file(curves_folder, name), *curves)
                progress.update(done)
                yield name, result
        for problems, streamed in hosts.each(lambda: (reader.bad.problems, reader.streamed)):
            reader.bad.problems |= problems
            reader.streamed |= streamed
        reader.bad.require_some_good()
        if stops_at_bad and not reader.bad.skip:
            reader.bad.report()
        if reader.source.kind == "features":  # Curves carry their own stride.
            for error in wrong_stride([summary.span for summary in reader.streamed.values()]):
                raise InputError(error)

    def _finished(self, name: str, result: Result) -> Result:
        if self._class_scores:
            config = self._model.config.detection
            rule = config.top_classes, config.rule == "multiply", self._count
            result = with_classes(result, self._class_scores[name], *rule)
        return result.at_least(self._min_score)

    def _table(self, video: FeatureSequence, curves: Any) -> tuple[np.ndarray, np.ndarray]:
        """The curves without padding, and the edges of their steps as fractions of the video."""
        config, timeline, length = self._model.config, video.timeline, len(video.values)
        steps = step_count(config, length)
        seconds = (
            timeline.snippet_seconds * snippets_per_step(config, length) * np.arange(steps + 1)
        )
        whole = timeline.duration * (self._reader.timings[video.id].covered or 1)
        return np.column_stack(curves)[:steps], (timeline.offset + seconds) / whole


def _curves_file(folder: AnyPath, video: str) -> AnyPath:
    return folder / f"{file_name(video)}.csv"
