"""What matters on a GPU or TPU: throughput from features on the device, and a whole training."""

import jax
import numpy as np

from benchmarks.measuring import Row, seconds, warm
from benchmarks.workload import STEPS, Workload
from bsn_jax import Model, get_config
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.timing import Timing
from bsn_jax.metrics.recall import evaluate_proposals
from bsn_jax.temporal.predict.predictor import Query, results_of
from bsn_jax.temporal.train.training import fit_model

_TRAINING_VIDEOS_PER_VALIDATION_VIDEO = 9649 / 4728


def throughput(work: Workload) -> list[Row]:
    examples = work.examples(work.count)
    features = jax.device_put(np.stack([example.values[:] for example in examples]))
    lengths = jax.device_put(np.full(len(examples), STEPS))
    truth = [Video(e.id, None, Timing(), e.timeline.to_seconds(e.instances), ()) for e in examples]
    apply = jax.jit(jax.vmap(Model.apply, (None, 0, 0)))

    def row(what: str, model: Model, note: str = "") -> Row:
        total, compiling = warm(lambda: jax.block_until_ready(apply(model, features, lengths)), 5)
        result = f"{len(examples) / total:,.0f} videos/s{note}"
        return Row(f"From the device, {what}", result, total / len(examples), compiling=compiling)

    def recall(model: Model) -> float:
        return evaluate_proposals(
            truth, dict(results_of(model, examples, Query("proposals", 100))), budget="fixed"
        ).metrics()["AR@100"]

    rows = []
    for recipe in ("activitynet_release", "activitynet_paper", "default"):
        model = jax.device_put(work.model(recipe))
        coarse = model.replace(config=model.config.updated({"precision": "bfloat16"}))
        note = f", AR@100 {recall(coarse) - recall(model):+.2f}"
        rows += [row(f"`{recipe}`", model), row(f"`{recipe}` in bfloat16", coarse, note)]
    return rows


def whole_training(work: Workload) -> list[Row]:
    examples = work.examples(round(_TRAINING_VIDEOS_PER_VALIDATION_VIDEO * work.count))
    total = seconds(lambda: fit_model(get_config("activitynet_paper"), examples, "features"))
    what = f"All of `activitynet_paper`'s training, {len(examples):,} videos, with compiling"
    return [Row(what, f"{total:.0f} s", total)]
