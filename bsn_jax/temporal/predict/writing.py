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
from bsn_jax.data.results.judging import judged
from bsn_jax.data.results.result import Result, Results
from bsn_jax.data.results.summary import SUMMARY_FORM, Summary
from bsn_jax.datasets.dataset import Dataset
from bsn_jax.errors import InputError
from bsn_jax.media.clips import Clip, as_clip
from bsn_jax.progress import Progress
from bsn_jax.stopping import deferred_stop
from bsn_jax.temporal.metadata import Metadata
from bsn_jax.temporal.network import Network
from bsn_jax.temporal.predict.curves import joined_curves
from bsn_jax.temporal.predict.live import LivePass, live_results
from bsn_jax.temporal.predict.predictor import FEWEST_ROWS, Predictor, Query
from bsn_jax.temporal.predict.windows import NO_EVENTS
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
        piped = next((clip for clip in data.clips.values() if clip.is_piped), None)
        if piped and any(clip.path != piped.path for clip in data.clips.values()):
            raise InputError(f"{piped.path} is a live stream. Give it alone in `videos=`.")
        self._is_live = bool(piped)
        self._unfinished = None
        if path and path != STANDARD_OUTPUT and data.clips and not piped:
            self._unfinished = path.with_name(f".{shortened(path.name, 240)}.features")
        if data.source and data.source.kind == "curves":
            metadata = metadata if network.input_kind == "curves" else metadata.for_curves()
            network = network.without_tem()
        elif network.input_kind == "curves":
            raise InputError("This model was trained on curves, so it needs `curves=`.")
        if data.clips:
            from bsn_jax.encoders.extraction import with_unsaved_encoder  # It is slow to import.

            data = with_unsaved_encoder(
                data, metadata.encoder.load(), self._unfinished, metadata.speed
            )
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

    def collect(self) -> Results:
        if self._is_live:
            self._reader.bad.report()
            job = self._network, self._metadata, self._live_clips(), self._query
            found = _on_first(lambda: live_results(*job))
            labelled = {name: self._labelled(name, result) for name, result in found.items()}
            return Results(labelled, self._reader.bad.problems)
        found = {name: result for name, result, _ in self._results(False, None, stops_at_bad=False)}
        in_order = {name: found[name] for name in self._reader.names if name in found}
        self._reader.bad.report(results := Results(in_order, self._reader.bad.problems))
        return results

    def write(
        self,
        output: PathName,
        overwrite: bool,
        curves: PathName | None = None,
        summary: PathName | None = None,
        clips: PathName | None = None,
    ) -> None:
        path, reader = as_path(output), self._reader
        table = self._summary()
        curves_folder, summary_file, clips_folder = map(optional_path, (curves, summary, clips))
        if (summary or clips) and self._query.kind != "events":
            raise InputError("`summary=` and `clips=` are for events, and not for a ranked list.")
        if clips_folder and (self._is_live or not self._data.clips):
            raise InputError(
                "`clips=` needs `videos=` or `audio=`, as files, to cut the events from."
            )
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

        if self._is_live:
            reader.bad.report()
            with deferred_stop():
                _on_first(lambda: self._write_live(path, curves_folder, summary_file))
            return

        def results() -> Iterator[Video]:
            # Videos are slow to read, so a bad one must not cost the results of the others.
            for name, result, timed_curves in self._results(
                bool(curves), clips_folder, not reader.source.is_video
            ):
                if curves_folder and hosts.is_first():
                    write_curves(_curves_file(curves_folder, name), *timed_curves)
                if summary_file:
                    table.add(name, result)
                yield self._video(name, result)
            for name, problem in reader.bad.problems.items():
                table.add(name, result := NO_EVENTS.as_unjudged(problem))
                yield Video(name, None, reader.timings[name], result.segments, (), unjudged=problem)

        write = functools.partial(write_videos, path, as_results=True, ids=reader.names)
        hosts.write_on_first(write, results())
        if summary_file:
            hosts.on_first(lambda: table.write(summary_file))
        log.info("Wrote the results of %d videos to %s.", len(reader.streamed), path)
        reader.bad.report()
        if unfinished := self._unfinished:
            hosts.on_first(lambda: remove_tree(unfinished))

    def _write_live(
        self, path: AnyPath, curves_folder: AnyPath | None, summary_file: AnyPath | None
    ) -> None:
        """Prints a live stream's events as they come. The files are written however it ends."""
        query, table = self._query, self._summary()
        live = LivePass(self._network, self._metadata, self._live_clips())
        is_prompt = path == STANDARD_OUTPUT and query.kind == "events"
        kept = functools.cache(lambda: live.kept(query))

        def printed() -> Iterator[Video]:
            for name, events in live.prompt_events(min_score=query.min_score):
                if summary_file:
                    live.keep(name, events)
                yield self._video(name, events)
            yield from (self._video(name, kept()[name]) for name in kept().unjudged)

        try:
            if is_prompt:
                write_videos(path, printed(), as_results=True)
            else:
                live.keep_all(query, bool(curves_folder))
        finally:
            if live.seconds:  # An input that is no video must not replace earlier results.
                found = {name: self._labelled(name, result) for name, result in kept().items()}
                if not is_prompt:
                    videos = itertools.starmap(self._video, found.items())
                    write_videos(path, videos, as_results=True, ids=found)
                    log.info("Wrote the results of %.1f s of video to %s.", live.seconds, path)
                if summary_file:
                    for name, result in found.items():
                        table.add(name, result)
                    table.write(summary_file)
                for name, parts in live.curves.items():
                    if curves_folder and parts:
                        values, edges = joined_curves(parts)
                        write_curves(
                            _curves_file(curves_folder, name), values, edges / live.seconds
                        )

    def _summary(self) -> Summary:
        classes, network = self._metadata.classes, self._network
        points = (
            classes[network.first_point_class :]
            if classes
            else [""] * (not network.kinds.has_segments)
        )
        return Summary(classes, points)

    def _live_clips(self) -> dict[str, Clip]:
        return {
            name: as_clip(self._clip(name), self._data.timing.fps) for name in self._reader.names
        }

    def _clip(self, name: str) -> Clip:
        return self._data.clips[self._reader.stored_ids[name]]

    def _video(self, name: str, result: Result) -> Video:
        reader, labels = self._reader, result.labels or ("",) * len(result.scores)
        found = Video(
            name,
            None,
            reader.timings[name],
            result.segments,
            labels,
            result.scores,
            unjudged=result.unjudged,
        )
        return self._data.linked(found, reader.stored_ids[name])

    def _results(
        self, with_curves: bool, clips_folder: AnyPath | None, stops_at_bad: bool
    ) -> Iterator[tuple[str, Result, Any]]:
        """Yields each id and result, and the curves with their edges as fractions of the video."""
        reader = self._reader
        predictor = Predictor(self._network, self._metadata, [self._query], with_curves)
        groups = list(reader.groups(reader.names).values())

        def on_some(some: Sequence[list[str]]) -> Iterator[tuple[str, Result, Any]]:
            group_of = {name: group for group in some for name in group}
            names, uncut = list(group_of), {}
            videos = reader.stream(names)
            for video, [result], curves in predictor.predict(videos, len(names)):
                whole = video.timeline.duration * (reader.timings[video.id].covered or 1)
                result = judged(video.id, video.values, result)
                if clips_folder:
                    uncut[video.id] = result
                    # A video's regions are all good or all bad, so their last one comes too.
                    if uncut.keys() >= set(group := group_of[video.id]):
                        self._cut_clips(clips_folder, {name: uncut.pop(name) for name in group})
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
            for done, output in enumerate(hosts.in_rounds(on_some, groups), start=1):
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
        if not self._class_scores or result.unjudged:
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

    def _cut_clips(self, folder: AnyPath, events: dict[str, Result]) -> None:
        """Writes the events of one video, or of all its regions."""
        from bsn_jax.media.decoding import with_rate
        from bsn_jax.media.sharing import map_together
        from bsn_jax.media.writing import write_event_clips

        names = list(events)
        map_together(
            [with_rate(self._clip(name), self._reader.timings[name]) for name in names],
            lambda i, frames: write_event_clips(folder, names[i], frames, events[names[i]]),
        )


def _on_first(function: Callable[[], Any]) -> Any:
    """Runs the function on the first host, for which the others wait without a deadline."""
    return hosts.each(function if hosts.is_first() else lambda: None, is_slow=True)[0]


def _curves_file(folder: AnyPath, video: str) -> AnyPath:
    return folder / f"{file_name(video)}.csv"
