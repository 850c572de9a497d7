"""From curves to proposals, and their score, beside mmaction2."""

import concurrent.futures
import functools
import multiprocessing

import jax
import numpy as np

import bsn_jax
from benchmarks import peer
from benchmarks.measuring import Row, agree, python_process, seconds, warm
from benchmarks.workload import STEPS, Workload, proposals_of
from bsn_jax.data.results.reading import Result
from bsn_jax.metrics.recall import evaluate_proposals
from bsn_jax.temporal.layers import forward
from bsn_jax.temporal.network import suppress
from bsn_jax.temporal.paper.scorer import PeakScorer


def curves_to_proposals(work: Workload) -> list[Row]:
    model = work.model("activitynet_release").without_tem()
    pem = jax.tree.map(np.array, model.params["pem"]["params"])
    (work.scratch / "peer").mkdir()
    names = [video.id for video in work.videos[: work.peer_count]]
    files = {"curves": work.curve_folder, "scratch": work.scratch / "peer", "pem": pem}
    peer.propose(names[0], **files)
    theirs = [peer.propose(name, **files) for name in names]
    rows = _agreement(model, work.curves, theirs)

    alone = float(np.mean([stages.seconds for stages in theirs]))
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        halves = pool.map(functools.partial(peer.propose_many, **files), [names[::2], names[1::2]])
        paired = sum(halves) / 2 / len(names)
    videos = work.examples(work.count, curves=True)
    total, compiling = warm(lambda: proposals_of(model, videos, 100))
    ours = total / work.count
    what = f"Curves → proposals ({np.mean([len(s.bsp) for s in theirs]):.0f} candidates), a video"
    rows += [
        Row(f"{what}, against one process", f"{alone / ours:.0f}×", ours, alone, compiling),
        Row("The same, against two processes", f"{paired / ours:.0f}×", ours, paired),
    ]

    model.save(work.scratch / "release")
    command = ["-m", "bsn_jax", "propose", f"--model={work.scratch}/release"]
    command += [f"--curves={work.curve_folder}", f"--annotations={work.annotation_file}"]
    command += [f"--output={work.scratch}/proposals.json"]
    for state in ("first run", "later runs"):
        whole, _ = python_process(command, work.scratch / "cache")
        what, other = f"`bsn propose` on {work.count:,} CSV files, {state}", alone * work.count
        rows.append(Row(what, f"{other / whole:.0f}×", other=other, process=whole))
    return rows


def _agreement(model: bsn_jax.Model, curves: np.ndarray, theirs: list[peer.Stages]) -> list[Row]:
    scorer = model.scorer
    assert isinstance(scorer, PeakScorer)
    describe = jax.jit(lambda values: scorer.describe(values, STEPS, 1000))
    rate = jax.jit(lambda bsp: jax.nn.sigmoid(forward(scorer.pem, model.params["pem"], bsp)))
    choose = jax.jit(lambda found: suppress(found, 100, STEPS, model.config.suppression))
    worst = np.zeros(4)
    for values, stages in zip(curves, theirs, strict=False):
        found, bsp = jax.device_get(describe(values))
        count = int(found.valid.sum())
        agree("The numbers of candidates", abs(count - len(stages.bsp)), 0)
        segments = found.segments[:count].astype(float) / STEPS
        # Equal scores may come in either order, so the candidates are paired by their place.
        distances = np.abs(segments[:, None] - stages.candidates[None, :, :2]).max(axis=2)
        match, untied = distances.argmin(axis=1), found.scores[:count] > found.scores[-1] + 1e-7
        confidence = np.asarray(rate(bsp))
        fused = found._replace(scores=found.scores * confidence)
        picks = jax.device_get(choose(jax.device_put(fused)))
        # On a grid, an IoU can equal the threshold. The margin settles that as we do.
        expected = peer.soft_nms(np.column_stack([segments, fused.scores[:count]]), 1e-6)
        differences = [
            (distances.min(axis=1) + abs(found.scores[:count] - stages.candidates[match, 4]))[
                untied
            ],
            (bsp[:count] - stages.bsp[match])[untied],
            picks.scores[picks.valid] - expected[:, 2],
            (confidence[:count] - stages.confidence[match])[untied],
        ]
        worst = np.maximum(worst, [np.abs(difference).max() for difference in differences])
    # An accelerator's matrix products have about three digits by default.
    limits = {"candidates": 1e-5, "BSP features": 1e-5, "Soft-NMS": 1e-5}
    limits["PEM"] = 1e-5 if jax.default_backend() == "cpu" else 1e-2
    return [
        Row(f"Largest difference from the peer: {name}", f"{agree(name, difference, limit):.0e}")
        for (name, limit), difference in zip(limits.items(), worst, strict=True)
    ]


def scoring(work: Workload) -> list[Row]:
    model = work.model("activitynet_release").without_tem()
    results: dict[str, Result] = proposals_of(model, work.examples(work.count, curves=True), 100)
    truths = {video.id: video.segments for video in work.videos if len(video.segments)}
    tables = {name: np.column_stack(result[:2]) for name, result in results.items()}
    areas = []
    ours, _ = warm(lambda: areas.append(evaluate_proposals(work.videos, results).metrics()["AUC"]))
    other = seconds(lambda: areas.append(peer.area_under_recall(truths, tables)))
    # The peer computes IoU in float32, so a few pairs fall on the other side of a threshold.
    agree("The AUCs", abs(areas[0] - areas[-1]), 0.01 + 10 / work.count)
    what = f"AR and AUC of {sum(map(len, tables.values())):,} proposals"
    return [Row(what, f"{other / ours:.0f}×", ours, other)]
