"""`Predictor`: from videos that are read to results in seconds, through a few compiled programs."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from bsn_jax.data.annotations.points import are_points
from bsn_jax.data.features.sources import FeatureSequence
from bsn_jax.data.results.class_scores import ClassScores
from bsn_jax.data.results.result import Result
from bsn_jax.errors import InputError
from bsn_jax.ops.proposals import Detections, Proposals
from bsn_jax.platforms import inference_devices, inference_threads
from bsn_jax.temporal.config import power_of_two, resolved
from bsn_jax.temporal.curves import Curves
from bsn_jax.temporal.inputs import snippets_per_step, step_count
from bsn_jax.temporal.metadata import Metadata
from bsn_jax.temporal.network import CANDIDATES_PER_PROPOSAL, Network
from bsn_jax.temporal.predict import batching, windows
from bsn_jax.temporal.predict.curves import TimedCurves, joined_curves
from bsn_jax.temporal.predict.programs import Kind, Stage, compiled_stages
from bsn_jax.temporal.predict.rates import SAME_RATE, at_known_rate
from bsn_jax.threads import map_ahead

FEWEST_ROWS, _STEPS_PER_ROW = 100, 8


@dataclasses.dataclass(frozen=True)
class Query:
    """What is asked of a model."""

    kind: Kind
    max_proposals: int | None = None
    min_score: float | None = None
    class_scores: ClassScores | None = None

    def __post_init__(self) -> None:
        if self.max_proposals is not None and self.max_proposals < 1:
            raise InputError(f"`max_proposals=` must be at least 1, not {self.max_proposals}.")

    @classmethod
    def of_detections(
        cls,
        ranked: bool = False,
        max_proposals: int | None = None,
        min_score: float | None = None,
        class_scores: ClassScores | None = None,
    ) -> "Query":
        is_ranked = ranked or max_proposals is not None or class_scores
        return cls("ranked" if is_ranked else "events", max_proposals, min_score, class_scores)


class Prediction(NamedTuple):
    video: FeatureSequence
    results: list[Result]
    """One for each query."""
    curves: TimedCurves | None


class _Call(NamedTuple):
    """A batch, with all that a thread needs to run it."""

    batch: batching.Batch
    stages: list[Stage]
    programs: dict[Stage, jax.stages.Compiled]
    device: Any
    weights: list[jax.Array]


class Predictor:
    """Answers the same queries for any number of videos, of any length and rate.

    Training's checks, `detect`, `propose` and streams all use one, and so share their programs.

    Args:
        network: The pure functions.
        metadata: The classes, and the rates and lengths that the network knows.
        queries: The kinds of result. The networks run only once for all of them.
        with_curves: Whether to give TEM's curves too.
    """

    def __init__(
        self,
        network: Network,
        metadata: Metadata,
        queries: Sequence[Query],
        with_curves: bool = False,
    ) -> None:
        for query in queries:
            if query.kind == "events" and query.min_score is not None:
                network = network.with_cut(query.min_score)
        # A Python number would be a weak type, and so need another program.
        self.network = jax.tree.map(
            lambda x: np.array(x, np.float32) if np.isscalar(x) else x, network
        )
        self.metadata, self._queries, self._with_curves = metadata, queries, with_curves
        self._weights: dict[Any, list[jax.Array]] = {}
        self._programs: dict[Any, tuple[list[Stage], dict[Stage, jax.stages.Compiled]]] = {}

    def predict(self, videos: Iterable[FeatureSequence], count: int) -> Iterator[Prediction]:
        """Yields what is found in each of about `count` videos, in the order that they finish.

        Threads keep every core or local accelerator busy, while this one reads and writes.
        """
        unfinished: dict[FeatureSequence, tuple[FeatureSequence, int, dict[Any, Any]]] = {}

        def pieces() -> Iterator[FeatureSequence]:
            for video in videos:
                whole = at_known_rate(self.metadata.facts, video)
                parts = dict.fromkeys(windows.windows_of(self.network, self.metadata.facts, whole))
                unfinished.update(dict.fromkeys(parts, (video, len(whole.values), parts)))
                yield from list(parts)

        @functools.cache
        def shape_for(snippets: int) -> tuple[int, int]:
            steps = self.padded_steps(step_count(self.network.config, snippets))
            return batching.videos_per_batch(self.network.config, steps, count), steps

        devices = itertools.cycle(inference_devices()[:count])
        calls = map(self._call_for, batching.batches(pieces(), shape_for), devices)
        first = list(itertools.islice(calls, 2))
        threads = inference_threads() if len(first) > 1 else 0
        for predictions in map_ahead(self._run, itertools.chain(first, calls), threads):
            for prediction in predictions:
                video, snippets, parts = unfinished.pop(prediction.video)
                parts[prediction.video] = prediction
                if all(reversed(parts.values())):
                    yield self._joined(video, snippets, list(parts.values()))

    def predict_window(self, window: FeatureSequence, snippets: int) -> list[Result]:
        """Runs a piece that is at a known rate, in the program for this many snippets."""
        steps = self.padded_steps(step_count(self.network.config, snippets))
        call = self._call_for(batching.Batch([window], 1, steps), inference_devices()[0])
        return self._run(call)[0].results

    def warm_up(self, lengths: Iterable[int] | None = None) -> None:
        """Compiles for single videos with these numbers of snippets, or with any number."""
        config, longest = self.network.config, self._longest_piece()
        sizes = (
            range(1, longest + 1) if lengths is None else [step_count(config, n) for n in lengths]
        )
        stages = [
            stage
            for steps in sorted({self.padded_steps(min(size, longest)) for size in sizes})
            for stage in self._stages(1, steps)
        ]
        compiled_stages(self.network, stages, inference_devices()[0])

    def padded_steps(self, steps: int) -> int:
        """Finds the length of the program that serves a piece of this many steps."""
        if size := resolved(self.network.config.rescale_to):
            return size
        smallest = self.metadata.facts.usual_steps or batching.DEFAULT_STEPS
        if self.network.custom_tem:  # Its cost may grow with the square of the length.
            return batching.padded_steps(steps, smallest, growth=2)
        padded = batching.padded_steps(steps, smallest)
        return min(padded, self._window_steps) if steps <= self._window_steps else padded

    @functools.cached_property
    def _window_steps(self) -> int:
        return windows.window_steps(self.network)

    def _longest_piece(self) -> int:
        """Finds the most steps that go through the network at once."""
        config, facts = self.network.config, self.metadata.facts
        if facts.longest_video and facts.snippet_seconds:
            seconds = windows.TOO_LONG * facts.longest_video
            return step_count(config, math.ceil(SAME_RATE * seconds / facts.snippet_seconds[0]))
        return resolved(config.rescale_to) or self._window_steps

    def _stages(self, videos: int, steps: int) -> list[Stage]:
        """Chooses the programs for the queries, in sizes that most other queries can share."""
        network = self.network
        usual = network.candidates_for_list(_usual_rows(steps)) // CANDIDATES_PER_PROPOSAL
        wanted = [self._rows(query, steps) for query in self._queries]
        capacities = [
            count and (usual if count <= usual else power_of_two(count)) for count in wanted
        ]
        candidates = max(
            network.candidates_for_events(steps), network.candidates_for_list(max(capacities))
        )
        return [
            Stage(query.kind, videos, steps, candidates, rows)
            for query, rows in zip(self._queries, capacities, strict=True)
        ]

    def _rows(self, query: Query, steps: int) -> int:
        """Finds the length of the query's ranked list for one piece, or 0 for events."""
        if query.kind == "events":
            return 0
        rows = query.max_proposals or _usual_rows(steps)
        # In a window of a long recording, more rows than steps are of no use.
        return min(rows, steps) if steps >= windows.WINDOW_STEPS else rows

    def _call_for(self, batch: batching.Batch, device: Any) -> _Call:
        if device not in self._weights:
            self._weights[device] = jax.device_put(jax.tree.leaves(self.network), device)
        if (key := (batch.size, batch.steps, device)) not in self._programs:
            stages = self._stages(batch.size, batch.steps)
            self._programs[key] = stages, compiled_stages(self.network, stages, device)
        return _Call(batch, *self._programs[key], device, self._weights[device])

    def _run(self, call: _Call) -> list[Prediction]:
        network, arrays = self.network, call.batch.arrays(self.network.config)
        steps = np.maximum(arrays.length, resolved(network.config.rescale_to))
        lengths = steps.tolist()
        rows = np.array([[self._rows(query, n) for n in lengths] for query in self._queries], "i")
        needed = [
            network.candidates_for_events(steps)
            if query.kind == "events"
            else network.candidates_for_list(counts)
            for query, counts in zip(self._queries, rows, strict=True)
        ]
        inputs = call.weights, jax.device_put(arrays, call.device)
        candidates = call.programs[call.stages[0].first](*inputs, np.max(needed, axis=0))
        found = [
            call.programs[stage](*inputs, counts, candidates)
            for stage, counts in zip(call.stages, rows, strict=True)
        ]
        found, curves = jax.device_get((found, self._with_curves and candidates.encoded.curves))
        return [
            Prediction(
                video,
                [self._in_seconds(video, type(kind)(*(x[i] for x in kind))) for kind in found],
                self._timed(video, Curves(*(x[i] for x in curves))) if curves else None,
            )
            for i, video in enumerate(call.batch.videos)
        ]

    def _in_seconds(self, video: FeatureSequence, found: Proposals | Detections) -> Result:
        snippets = len(video.values)
        scale = np.float32(snippets_per_step(self.network.config, snippets))
        segments = video.timeline.to_seconds(np.minimum(found.segments * scale, snippets))
        is_point = are_points(np.asarray(found.segments)) & bool(self.network.kinds.point_classes)
        [rows] = np.nonzero(found.valid & (is_point | (segments[:, 1] > segments[:, 0])))
        labels, names = None, self.metadata.classes or ("",)
        if isinstance(found, Detections):
            labels = tuple(names[index] for index in found.labels[rows])
        return Result(segments[rows], np.asarray(found.scores[rows]), labels)

    def _timed(self, video: FeatureSequence, curves: Curves) -> TimedCurves:
        timeline, config, snippets = video.timeline, self.network.config, len(video.values)
        steps = step_count(config, snippets)
        step_seconds = timeline.snippet_seconds * snippets_per_step(config, snippets)
        edges = timeline.offset + step_seconds * np.arange(steps + 1)
        return TimedCurves(np.column_stack(curves)[:steps], edges).across_gaps(timeline)

    def _joined(
        self, video: FeatureSequence, snippets: int, parts: Sequence[Prediction]
    ) -> Prediction:
        """Makes one video's prediction from those of its windows."""
        facts, pieces, results = self.metadata.facts, [part.video for part in parts], []
        for index, query in enumerate(self._queries):
            found = [part.results[index] for part in parts]
            if len(found) == 1:
                result = found[0]
            elif query.kind == "events":
                result = windows.joined_events(self.network, facts, pieces, found)
            else:
                # A model of clips has a list for each, and no steps for the whole.
                usual = _usual_rows(step_count(self.network.config, snippets))
                count = query.max_proposals or (None if facts.longest_video else usual)
                result = windows.joined_list(pieces, found).best(count)
            results.append(result.at_least(query.min_score) if query.min_score else result)
        curves = [part.curves for part in parts if part.curves]
        return Prediction(video, results, joined_curves(curves) if curves else None)


def _usual_rows(steps: int) -> int:
    """Finds the length of a ranked list that nobody has limited."""
    return max(FEWEST_ROWS, steps // _STEPS_PER_ROW)
