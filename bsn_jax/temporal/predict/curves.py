"""TEM's curves on a recording's clock, joined from its windows."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bsn_jax.data.timing import Timeline
from bsn_jax.temporal.predict.windows import borders


class TimedCurves(NamedTuple):
    values: Float[np.ndarray, "steps 3"]
    edges: Float[np.ndarray, "edges"]
    """The seconds at which the steps begin, and at which the last one ends."""

    def across_gaps(self, timeline: Timeline) -> "TimedCurves":
        """Resamples the curves to even steps that span the recording with its gaps."""
        if not timeline.gaps:
            return self
        centres = timeline.with_gaps((self.edges[:-1] + self.edges[1:]) / 2)
        first, last = timeline.with_gaps(self.edges[[0, -1]])
        edges = np.linspace(first, last, len(self.edges))
        values = [
            np.interp((edges[:-1] + edges[1:]) / 2, centres, curve) for curve in self.values.T
        ]
        return TimedCurves(np.column_stack(values), edges)


def joined_curves(parts: Sequence[TimedCurves]) -> TimedCurves:
    """Takes from each window the steps that are nearer to its middle than to another's."""
    if len(parts) == 1:
        return parts[0]
    spans, points = np.array([part.edges[[0, -1]] for part in parts]), []
    for part, (low, high) in zip(parts, itertools.pairwise(borders(spans)), strict=True):
        times = (part.edges[:-1] + part.edges[1:]) / 2
        points.append(np.column_stack([times, part.values])[(low <= times) & (times < high)])
    times, *columns = np.concatenate(points).T
    edges = np.linspace(spans[0, 0], spans[-1, 1], len(times) + 1)
    values = [np.interp((edges[:-1] + edges[1:]) / 2, times, column) for column in columns]
    return TimedCurves(np.column_stack(values), edges)
