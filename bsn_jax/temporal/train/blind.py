"""The blind baseline: the same shares of every video, chosen on the training annotations."""

from collections.abc import Iterable

import jax
import numpy as np
from jaxtyping import Float

from bsn_jax.data.features.sources import FeatureSequence
from bsn_jax.data.results.result import Result
from bsn_jax.ops.coverage import cover
from bsn_jax.ops.proposals import Proposals
from bsn_jax.temporal.train.examples import Example

_MAX_INSTANCES = 4000


def blind_results(
    training: list[Example], videos: Iterable[FeatureSequence], count: int
) -> dict[str, Result]:
    segments, scores = _best_shares(training, count)
    return {video.id: Result(segments * video.timeline.duration, scores) for video in videos}


def _best_shares(
    examples: list[Example], count: int
) -> tuple[Float[np.ndarray, "n 2"], Float[np.ndarray, "n"]]:
    """Chooses, among the instances and a grid of fiftieths, the segments that recall the most."""
    shares = [e.timeline.to_seconds(e.instances) / e.timeline.duration for e in examples]
    instances = np.random.default_rng(0).permutation(np.concatenate(shares))[:_MAX_INSTANCES]
    segments = np.concatenate([instances, np.transpose(np.triu_indices(51, 1)) / 50])
    weights = (np.arange(len(segments)) < len(instances)) / len(instances)
    found = Proposals(*jax.device_put((segments.astype("f"), weights.astype("f"), weights >= 0)))
    choose = jax.jit(cover, static_argnames=("count", "tile"))
    picks = jax.device_get(choose(found, count=count, tile=len(segments)))
    return picks.segments[picks.valid].astype(np.float64), picks.scores[picks.valid]
