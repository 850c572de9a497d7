"""`Result`: the events or the ranked list of one video."""

import collections
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

from bsn_jax.data.annotations.points import are_points
from bsn_jax.display import html_table
from bsn_jax.errors import some_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROWS_IN_TABLE = 50


class _Rows(NamedTuple):
    segments: Float[np.ndarray, "n 2"]
    scores: Float[np.ndarray, "n"]
    labels: tuple[str, ...] | None = None


class Result(_Rows):
    """Holds what was found in one video. Events are in order of time, and ranked lists best first.

    Attributes:
        segments: Each row's start and end, in seconds. They are equal for a point.
        scores: Each row's score.
        labels: Each row's class, or None for proposals.
        unjudged: Why the video could not be judged, or None if it was. It then has no rows, which
            does not say that nothing happens. A result unpacks into the other three.
    """

    unjudged: str | None = None

    def as_unjudged(self, reason: str) -> "Result":
        """Returns a result of this kind that has no rows, for this `reason`."""
        result = self.at(np.arange(0))
        result.unjudged = reason
        return result

    @classmethod
    def joined(cls, parts: Sequence["Result"]) -> "Result":
        """Joins the rows of these `parts`, in their order."""
        segments, scores, labels = zip(*parts, strict=True)
        names = None if labels[0] is None else tuple(name for part in labels for name in part)
        return cls(np.concatenate(segments), np.concatenate(scores), names)

    def at(self, rows: Shaped[np.ndarray, "_"]) -> "Result":
        """Takes these `rows`, which are indices or a mask."""
        labels = self.labels and tuple(self.labels[i] for i in np.arange(len(self.scores))[rows])
        result = Result(self.segments[rows], self.scores[rows], labels)
        result.unjudged = self.unjudged
        return result

    def at_least(self, score: float) -> "Result":
        """Keeps the rows with this `score` or a higher one."""
        return self.at(self.scores >= score)

    def best(self, count: int | None = None) -> "Result":
        """Keeps the `count` rows with the highest scores, or all, best first."""
        return self.at(np.argsort(-self.scores, kind="stable")[:count])

    def in_order_of_time(self) -> "Result":
        """Sorts the rows by their starts."""
        return self.at(np.argsort(self.segments[:, 0], kind="stable"))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draws a timeline with a lane for each class. A point is a diamond, and a segment a bar.

        Each is as opaque as its score is high.

        Args:
            ax: The axes of Matplotlib to draw on. By default, pyplot makes a new figure.
        """
        from matplotlib import colors, pyplot

        labels = np.array(self.labels or ("",) * len(self.scores), object)
        lanes = sorted(set(labels))
        if ax is None:
            _, ax = pyplot.subplots(figsize=(10, 0.9 + 0.3 * len(lanes)), layout="constrained")
        for lane, label in enumerate(lanes):
            (starts, ends), scores = self.segments[labels == label].T, self.scores[labels == label]
            fills = colors.to_rgba_array(f"C{lane}", 0.1 + 0.9 * scores.clip(0, 1))
            # An outline keeps a brief event visible in a long recording.
            is_bar = starts < ends
            bars = list(zip(starts[is_bar], (ends - starts)[is_bar], strict=True))
            shades = fills[is_bar]
            ax.broken_barh(bars, (lane - 0.4, 0.8), facecolors=shades, edgecolors=shades)
            if len(times := starts[~is_bar]):
                ax.scatter(
                    times, np.full(len(times), lane), c=fills[~is_bar], marker="d", clip_on=False
                )
        ax.set_yticks(range(len(lanes)), lanes, parse_math=False)
        ax.set(xlabel="Seconds", ylim=(max(len(lanes), 1) - 0.5, -0.5))
        ax.set_xlim(left=0)
        return ax

    def __repr__(self) -> str:
        if not len(self.scores):
            return (
                f"<Result: not judged. {self.unjudged}>" if self.unjudged else "<Result: no rows>"
            )
        counts = collections.Counter(filter(None, self.labels or ())).most_common()
        classes = f"; {some_of(f'{label} × {n}' for label, n in counts)}" if counts else ""
        noun = "point" if are_points(self.segments).all() else "row"
        rows = f"{len(self.scores):,} {noun}{'s' * (len(self.scores) > 1)}"
        first, last = np.min(self.segments), np.max(self.segments)
        return f"<Result: {rows} from {first:.1f} to {last:.1f} s{classes}>"

    def _repr_html_(self) -> str:
        if self.unjudged:
            return html_table(["Not judged"], [[self.unjudged]])
        shown = self.at(np.arange(min(len(self.scores), _ROWS_IN_TABLE)))
        columns: dict[str, Sequence[str]] = {
            name: [f"{value:.3f}" for value in values]
            for name, values in zip(
                ("start", "end", "score"), (*shown.segments.T, shown.scores), strict=True
            )
        }
        columns |= {"label": shown.labels} if shown.labels else {}
        rest = len(self.scores) - len(shown.scores)
        rows = [*zip(*columns.values(), strict=True), *([[f"and {rest:,} more"]] if rest else [])]
        return html_table(list(columns), rows)


class Results(dict[str, Result]):
    """Holds the results of many videos, by id.

    Attributes:
        unjudged: By id, why each video that could not be judged was not. It also has the videos
            that could not be read, which have no result.
    """

    def __init__(
        self, found: Mapping[str, Result], unjudged: Mapping[str, str] | None = None
    ) -> None:
        reasons = {name: result.unjudged for name, result in found.items() if result.unjudged}
        self.unjudged = {**reasons, **(unjudged or {})}
        super().__init__(found)
        for name in self.unjudged.keys() & found.keys():
            self[name] = found[name].as_unjudged(self.unjudged[name])
