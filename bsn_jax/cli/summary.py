"""Scores as text for the terminal."""

from bsn_jax.errors import some_of
from bsn_jax.metrics.detection import DetectionScores
from bsn_jax.metrics.proposals import Evaluation


def recall_summary(
    evaluation: Evaluation, subset: str | None, blind: Evaluation | None = None
) -> str:
    """The figures, under a heading that says how they were measured."""
    missing = evaluation.missing
    lines = [
        f"{subset or 'All videos'}: {evaluation.protocol} protocol, {evaluation.budget} budget",
        f"{evaluation.videos} videos, {evaluation.instances} instances, "
        f"{len(missing)} videos missing from the results"
        + (f" and scored as zero: {some_of(missing, 3)}" if missing else ""),
    ]
    if evaluation.longest_list < len(evaluation.recall):
        lines.append(f"No video has over {evaluation.longest_list} proposals, so AR stops rising.")
    if blind:
        lines.append(f"{'model':>17}{'blind':>8}  (the same shares of every video)")
    for name, value in evaluation.metrics().items():
        lines.append(f"  {name:9}{value:6.2f}" + (f"{blind.metrics()[name]:8.2f}" if blind else ""))
    return "\n".join(lines)


def detection_summary(scores: DetectionScores) -> str:
    low, high = scores.thresholds[[0, -1]]
    lines = [f"Detections of {len(scores.classes)} classes, at tIoU {low:g} to {high:g}"]
    if scores.unknown_labels:
        unknown = some_of(map(repr, scores.unknown_labels))
        lines.append(f"These labels are no class of the subset, and were not scored: {unknown}")
    lines += [f"  {name:9}{value:6.2f}" for name, value in scores.metrics().items()]
    lines.append("AP by class")
    by_class = zip(scores.classes, scores.by_class().values(), strict=True)
    return "\n".join(lines + [f"  {value:6.2f}  {name}" for name, value in by_class])
