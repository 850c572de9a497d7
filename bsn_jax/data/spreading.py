"""Finds snippets that were spread over a wrong duration, for want of a stride."""

import statistics
from collections.abc import Mapping

from bsn_jax.data.timing import Timeline
from bsn_jax.errors import some_of

_SAME, SAME_AT_ANY_FPS = 1.1, 1.3
"""Strides count as one within these factors. The second spans 24 to 30 frames a second."""
_SPARE_SNIPPETS = 4
"""An encoder's window may add or lose this many snippets at the ends."""
_COLLECTION = 200
"""More videos than this come from many cameras, so strides may differ without a stated reason."""
_CURE = (
    "No stride is given, so a video's snippets are spread over its duration, which has to be that "
    "of the whole recording, in seconds. Correct it, or give the stride as `snippet_seconds=`. If "
    'only a part was labelled, declare that part as "labelled".'
)

Span = tuple[int, Timeline]
"""This is the number of a video's snippets, with their times."""


def unlike_the_others(spans: Mapping[str, Span], fps: Mapping[str, float | None]) -> list[str]:
    """Names the videos whose duration gives a stride far from the usual one.

    Strides do differ if all videos were rescaled to one length, or have different frame rates.
    """
    if not any(timeline.is_spread for _, timeline in spans.values()):
        return []
    strides = {name: timeline.snippet_seconds for name, (_, timeline) in spans.items()}
    usual, has_fps = statistics.median_high(strides.values()), all(map(fps.get, spans))
    is_collection = len(spans) > _COLLECTION
    if len({count for count, _ in spans.values()}) == 1:
        # Recordings that are really equally long mostly have one duration, too.
        alike = sum(abs(stride / usual - 1) < 0.01 for stride in strides.values())
        if is_collection or 2 * alike <= len(spans):
            return []
    if is_collection and not has_fps:
        return []
    odd = _far_from_usual(spans, strides, _SAME if has_fps else SAME_AT_ANY_FPS)
    if has_fps:
        in_frames = {name: stride * (fps[name] or 1) for name, stride in strides.items()}
        odd = min(odd, _far_from_usual(spans, in_frames, _SAME), key=len)
    if not odd:
        return []
    listed = some_of((f"{name} ({1 / strides[name]:.3g})" for name in odd), 4)
    return [
        f"There are usually {1 / usual:.3g} snippets a second, but not in {len(odd)} videos: "
        f"{listed}. {_CURE}" + ("" if has_fps else ' If frame rates differ, give each "fps".')
    ]


def _far_from_usual(
    spans: Mapping[str, Span], strides: Mapping[str, float], tolerance: float
) -> list[str]:
    usual = statistics.median_high(strides.values())
    return [name for name, span in spans.items() if _is_far(span, strides[name] / usual, tolerance)]


def _is_far(span: Span, ratio: float, tolerance: float) -> bool:
    count, timeline = span
    is_far = max(ratio, 1 / ratio) > tolerance and count * abs(ratio - 1) > _SPARE_SNIPPETS
    return timeline.is_spread and is_far
