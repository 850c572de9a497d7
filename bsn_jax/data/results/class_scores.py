"""Video-level class scores, and proposals labelled with them (the paper's 4.3)."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bsn_jax.data.annotations.videos import classes_of, parse_label
from bsn_jax.data.files import PathName, as_path, read_json
from bsn_jax.data.ids import match_ids
from bsn_jax.data.results.reading import rows_by_video
from bsn_jax.data.results.result import Result
from bsn_jax.errors import InputError, some_of

ClassScores = PathName | Mapping[str, Mapping[str, float]]
"""Class scores come as a JSON file, or as a mapping of id → class → score."""


def read_class_scores(scores: ClassScores, videos: Iterable[str]) -> dict[str, dict[str, float]]:
    """Reads the class scores of each of these videos, best first."""
    names, path = list(videos), "The mapping" if isinstance(scores, Mapping) else str(scores)
    if isinstance(scores, Mapping):
        stored = {
            n: [{"label": k, "score": v} for k, v in by_class.items()]
            for n, by_class in scores.items()
        }
    else:
        stored = rows_by_video(read_json(file := as_path(scores)), file)
    rows = {name: stored[match] for name, match in match_ids(names, stored).items()}
    if missing := [name for name in names if not rows.get(name)]:
        raise InputError(
            f"{path} lacks the class scores of {len(missing)} of the {len(names)} videos: "
            f"{some_of(missing)}. Add them, or choose other videos with "
            "`annotations=` and `subset=`."
        )
    return {name: _parse_scores(rows[name], f"{path}, video {name!r}") for name in names}


def _parse_scores(rows: Any, origin: str) -> dict[str, float]:
    try:
        pairs = [(parse_label(row["label"]), float(str(row["score"]))) for row in rows]
    except (KeyError, TypeError, ValueError):
        raise InputError(f'{origin}: each row needs a "label", and a number as "score".') from None
    if not all(0 <= score < math.inf for _, score in pairs):
        raise InputError(f"{origin}: scores must be probabilities. Apply a softmax to logits.")
    if len(set(pairs)) > len(dict(pairs)):
        raise InputError(f"{origin}: a label has two different scores. Keep one.")
    if not (classes := set(classes_of(dict(pairs)))):
        raise InputError(f"{origin}: none of the labels names a class.")
    return {name: score for name, score in sorted(pairs, key=lambda p: -p[1]) if name in classes}


def with_classes(
    proposals: Result, class_scores: dict[str, float], top: int, multiply: bool, count: int
) -> Result:
    """Labels every proposal with each of the video's `top` classes, and keeps the best `count`."""
    names = list(class_scores)[:top]
    factors = [class_scores[name] if multiply else 1.0 for name in names]
    scores = np.outer(proposals.scores, factors).ravel()
    best = np.argsort(-scores, kind="stable")[:count]
    rows, columns = np.divmod(best, len(names))
    return Result(proposals.segments[rows], scores[best], tuple(names[i] for i in columns))
