"""From features to proposals, and TEM's training beside eager PyTorch."""

import functools
import statistics

import jax
import jax.numpy as jnp
import numpy as np
import torch

from benchmarks import peer
from benchmarks.measuring import Row, agree, seconds, warm
from benchmarks.workload import CHANNELS, STEPS, Workload, proposals_of
from bsn_jax.temporal.paper.scorer import PeakScorer
from bsn_jax.temporal.train.corpus import Corpus
from bsn_jax.temporal.train.paper import scheduled_adam, tem_task
from bsn_jax.training.loop import initial_state, train_steps

_MOST_VIDEOS = 1024


def features_to_proposals(work: Workload) -> list[Row]:
    videos, times = work.examples(min(work.count, _MOST_VIDEOS)), {}
    for recipe in ("activitynet_release", "activitynet_paper", "default"):
        run = functools.partial(proposals_of, work.model(recipe), videos, 100)
        total, compiling = warm(run)
        times[recipe] = total / len(videos), compiling
    products, release = _tem_products(), times["activitynet_release"][0]
    rows = []
    for recipe, (ours, compiling) in times.items():
        other, name = (release, "release") if recipe == "default" else (products, "TEM's products")
        what = f"Features → proposals, `{recipe}`, a video, over {name}"
        rows.append(Row(what, f"{ours / other:.2f}", ours, other, compiling))
    return rows


def _tem_products() -> float:
    """Seconds a video for TEM's three matrix products alone, at the best of three batch sizes."""
    kernels = [jnp.ones(shape) for shape in ((3 * CHANNELS, 512), (3 * 512, 512), (512, 3))]
    multiply = jax.jit(lambda inputs, kernels: jax.tree.map(jnp.dot, inputs, kernels))

    def per_video(videos: int) -> float:
        inputs = [jnp.ones((videos * STEPS, len(kernel))) for kernel in kernels]
        return warm(lambda: jax.block_until_ready(multiply(inputs, kernels)), 15)[0] / videos

    return min(map(per_video, (4, 16, 64)))


def tem_training(work: Workload) -> list[Row]:
    model, examples = (
        work.model("activitynet_release"),
        work.examples(min(work.count, _MOST_VIDEOS)),
    )
    scorer = model.scorer
    assert isinstance(scorer, PeakScorer)
    on_gpu = jax.default_backend() == "gpu"
    device, schedule = "cuda" if on_gpu else "cpu", scorer.config.tem.schedule
    network = peer.tem(jax.device_get(model.params["tem"]["params"]), device)
    features = torch.from_numpy(np.stack([e.values[:].T for e in examples])).to(device)
    logits = np.asarray(scorer.tem.apply(model.params["tem"], examples[0].values, STEPS))
    difference = np.abs(0.01 * network(features[:1])[0].T.numpy(force=True) - logits).max()
    agree("TEM's logits", difference, 1e-2 if on_gpu else 1e-4)

    task = tem_task(model, Corpus.of(examples))
    optimizer = scheduled_adam(schedule, task.steps_per_epoch)
    stops, state = (
        [n * task.steps_per_epoch for n in range(5)],
        initial_state(model.params["tem"], optimizer),
    )
    epochs = (p for p in train_steps(task, state, optimizer, stops, 0) if p.step in stops)
    ours, compiling = warm(lambda: next(epochs))
    batches = [(x, (x[:, :3] > 0).float()) for x in features.split(schedule.batch_size)]
    adam = torch.optim.Adam(network.parameters(), 1e-3, weight_decay=schedule.l2)
    peer.train_epoch(network, adam, batches[:2])
    epoch = functools.partial(peer.train_epoch, network, adam, batches)
    other = statistics.median(seconds(epoch) for _ in range(3))
    what = f"A TEM epoch of {len(examples):,} videos, against bare PyTorch"
    return [Row(what, f"{other / ours:.2f}×", ours, other, compiling)]
