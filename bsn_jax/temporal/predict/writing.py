"""Runs a model over a data set, on every host, and collects or writes what it finds."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.annotations.writing import STANDARD_OUTPUT, output_files, write_videos
from bsn_jax.data.checks import wrong_stride
from bsn_jax.data.features.curves import CURVES_FORM, write_curves
from bsn_jax.data.files import AnyPath, PathName, as_path, optional_path, remove_tree
from bsn_jax.data.ids import file_name, shortened
from bsn_jax.data.outputs import check_distinct, check_new_folder, check_outputs
from bsn_jax.data.results.class_scores import read_class_scores, with_classes
from bsn_jax.data.results.result import Result
from bsn_jax.data.results.summary import SUMMARY_FORM, summary_rows, write_summary
from bsn_jax.datasets.dataset import Dataset
from bsn_jax.errors import InputError
from bsn_jax.media.clips import Clip
from bsn_jax.progress import Progress
from bsn_jax.stopping import deferred_stop
from bsn_jax.temporal.metadata import Metadata
from bsn_jax.temporal.network import Network
from bsn_jax.temporal.predict.curves import joined_curves
from bsn_jax.temporal.predict.live import LivePass, live_result
from bsn_jax.temporal.predict.predictor import FEWEST_ROWS, Predictor, Query
from bsn_jax.training import hosts

log = logging.getLogger(__name__)


class DatasetPass:
    """One pass of a model over a data set, whose results are collected or written."""

    def __init__(
        self,
        network: Network,
        metadata: Metadata,
        data: Dataset,
        query: Query,
        output: PathName | None = None,
    ) -> None:
        """Beside the `output`, finished videos' features are kept until all are written."""
        path = optional_path(output)
        self._piped = next((clip for clip in data.clips.values() if clip.is_piped), None)
        if self._piped:
            if len(data.clips) > 1:
                raise InputError(
                    f"{self._piped.path} is a live stream. Give it alone in `videos=`."
                )
            self._piped = dataclasses.replace(self._piped, fps=self._piped.fps or data.timing.fps)
        self._unfinished = None
        if path and path != STANDARD_OUTPUT and data.clips and not self._piped:
            self._unfinished = path.with_name(f".{shortened(path.name, 240)}.features")
        if data.source and data.source.kind == "curves":
            metadata = metadata if network.input_kind == "curves" else metadata.for_curves()
            network = network.without_tem()
        elif network.input_kind == "curves":
            raise InputError("This model was trained on curves, so it needs `curves=`.")
        if data.clips:
            from bsn_jax.encoders.extraction import with_unsaved_encoder  # It is slow to import.

            data = with_unsaved_encoder(data, metadata.encoder.load(), self._unfinished)
        self._data, self._reader = data, data.reader(metadata.expected_input(network.channels))
        self._class_scores = None
        if query.class_scores:
            self._class_scores = read_class_scores(query.class_scores, sorted(self._reader.names))
            # A video's classes are the same all along it, so one suppression serves them all.
            config = network.config
            config = dataclasses.replace(config, suppression=config.detection.suppression)
            network = network.replace(config=config)
            query = dataclasses.replace(query, kind="proposals")
        elif query.kind != "proposals" and not metadata.classes:
            log.info(
                "This model knows no classes, so its rows have no labels. See `class_scores=`."
            )
        self._network, self._metadata, self._query = network, metadata, query

    def collect(self) -> dict[str, Result]:
        if self._piped:
            self._reader.bad.report()
            job = self._network, self._metadata, self._piped, self._query
            [name], result = self._reader.names, _on_first(lambda: live_result(*job))
            return {name: self._labelled(name, result)}
        found = {name: result for name, result, _ in self._results(False, None, stops_at_bad=False)}
        found = {name: found[name] for name in self._reader.names if name in found}
        self._reader.bad.report(found)
        return found

    def write(
        self,
        output: PathName,
        overwrite: bool,
        curves: PathName | None = None,
        summary: PathName | None = None,
        clips: PathName | None = None,
    ) -> None:
        path, reader = as_path(output), self._reader
        table: list[list[Any]] = []
        curves_folder, summary_file, clips_folder = map(optional_path, (curves, summary, clips))
        if (summary or clips) and self._query.kind != "events":
            raise InputError("`summary=` and `clips=` are for events, and not for a ranked list.")
        if clips_folder and (self._piped or not self._data.clips):
            raise InputError("`clips=` needs `videos=`, as files, to cut the events from.")
        files = [*output_files(path, reader.names, as_results=True), (summary_file, SUMMARY_FORM)]
        if curves_folder:
            files += [(_curves_file(curves_folder, name), CURVES_FORM) for name in reader.names]
        inputs = itertools.chain(self._data.files(), [self._query.class_scores])
        hosts.on_first(lambda: check_outputs(files, inputs, overwrite))
        if clips_folder:
            hosts.on_first(lambda: check_new_folder(clips_folder, overwrite))
            hosts.on_first(
                lambda: check_distinct(clips_folder / file_name(n) for n in reader.names)
            )

        if clip := self._piped:
            reader.bad.report()
            with deferred_stop():
                _on_first(lambda: self._write_live(clip, path, curves_folder, summary_file))
            return

        def results() -> Iterator[Video]:
            # Videos are slow to read, so a bad one must not cost the results of the others.
            for name, result, timed_curves in self._results(
                bool(curves), clips_folder, not reader.source.is_video
            ):
                if curves_folder and hosts.is_first():
                    write_curves(_curves_file(curves_folder, name), *timed_curves)
                if summary_file:
                    table.extend(summary_rows(name, result, self._metadata.classes or ("",)))
                yield self._video(name, result)

        write = functools.partial(write_videos, path, as_results=True, ids=reader.names)
        hosts.write_on_first(write, results())
        if summary_file:
            hosts.on_first(lambda: write_summary(summary_file, sorted(table)))
        log.info("Wrote the results of %d videos to %s.", len(reader.streamed), path)
        reader.bad.report()
        if unfinished := self._unfinished:
            hosts.on_first(lambda: remove_tree(unfinished))

    def _write_live(
        self, clip: Clip, path: AnyPath, curves_folder: AnyPath | None, summary_file: AnyPath | None
    ) -> None:
        """Prints a live stream's events as they come. The files are written however it ends."""
        [name], query = self._reader.names, self._query
        live = LivePass(self._network, self._metadata, clip)
        is_prompt = path == STANDARD_OUTPUT and query.kind == "events"

        def printed() -> Iterator[Video]:
            for events in live.prompt_events(min_score=query.min_score):
                if summary_file:
                    live.keep(events)
                yield self._video(name, events)

        try:
            if is_prompt:
                write_videos(path, printed(), as_results=True)
            else:
                for part in live.results(query, bool(curves_folder)):
                    live.keep(part)
        finally:
            if live.seconds:  # An input that is no video must not replace earlier results.
                result = self._labelled(name, live.kept(query))
                if not is_prompt:
                    write_videos(path, [self._video(name, result)], as_results=True, ids=[name])
                    log.info("Wrote the results of %.1f s of video to %s.", live.seconds, path)
                if summary_file:
                    rows = summary_rows(name, result, self._metadata.classes or ("",))
                    write_summary(summary_file, sorted(rows))
                if curves_folder and live.curves:
                    values, edges = joined_curves(live.curves)
                    write_curves(_curves_file(curves_folder, name), values, edges / live.seconds)

    def _video(self, name: str, result: Result) -> Video:
        reader, labels = self._reader, result.labels or ("",) * len(result.scores)
        found = Video(name, None, reader.timings[name], result.segments, labels, result.scores)
        return self._data.linked(found, reader.stored_ids[name])

    def _results(
        self, with_curves: bool, clips_folder: AnyPath | None, stops_at_bad: bool
    ) -> Iterator[tuple[str, Result, Any]]:
        """Yields each id and result, and the curves with their edges as fractions of the video."""
        reader = self._reader
        predictor = Predictor(self._network, self._metadata, [self._query], with_curves)

        def on_some(names: Sequence[str]) -> Iterator[tuple[str, Result, Any]]:
            videos = reader.stream(names)
            for video, [result], curves in predictor.predict(videos, len(names)):
                whole = video.timeline.duration * (reader.timings[video.id].covered or 1)
                if clips_folder:
                    self._cut_clips(clips_folder, video.id, result)
                yield (
                    video.id,
                    self._labelled(video.id, result),
                    curves and (curves.values, curves.edges / whole),
                )

        def stop_if_any_is_bad() -> None:
            if stops_at_bad and not reader.bad.skip:
                reader.bad.report()

        stop_if_any_is_bad()  # A missing input is known before the work begins.
        with Progress("Finding", len(reader.names), "videos") as progress:
            for done, output in enumerate(hosts.in_rounds(on_some, reader.names), start=1):
                progress.update(done)
                yield output
        for problems, streamed in hosts.each(lambda: (reader.bad.problems, reader.streamed)):
            reader.bad.problems |= problems
            reader.streamed |= streamed
        reader.bad.require_some_good()
        stop_if_any_is_bad()
        if reader.source.kind == "features":  # Curves carry their own stride.
            for error in wrong_stride([summary.span for summary in reader.streamed.values()]):
                raise InputError(error)

    def _labelled(self, name: str, result: Result) -> Result:
        if not self._class_scores:
            return result
        config, count = self._network.config.detection, self._query.max_proposals
        rule = (
            config.top_classes,
            config.rule == "multiply",
            count or max(len(result.scores), FEWEST_ROWS),
        )
        return with_classes(result, self._class_scores[name], *rule).at_least(
            self._query.min_score or 0
        )

    def _cut_clips(self, folder: AnyPath, name: str, events: Result) -> None:
        from bsn_jax.media.decoding import with_rate
        from bsn_jax.media.writing import write_event_clips

        clip = self._data.clips[self._reader.stored_ids[name]]
        write_event_clips(folder, name, with_rate(clip, self._reader.timings[name]), events)


def _on_first(function: Callable[[], Any]) -> Any:
    """Runs the function on the first host, for which the others wait without a deadline."""
    return hosts.each(function if hosts.is_first() else lambda: None, is_slow=True)[0]


def _curves_file(folder: AnyPath, video: str) -> AnyPath:
    return folder / f"{file_name(video)}.csv"
