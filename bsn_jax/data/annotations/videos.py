"""Ground truth in memory, and the rules for its labels and subsets."""

import collections
import dataclasses
import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError, some_of

AMBIGUOUS = "Ambiguous"
"""This labels an instance whose class the annotators could not tell."""
NO_LABEL = "(no label)"
"""This is written for tools in which an instance has to have a label."""
UNJUDGED = "unjudged"
"""Under this word, files of results say why a video could not be judged."""
_NOT_CLASSES = ("", AMBIGUOUS.casefold())
_FULL_SUBSETS = {
    **dict.fromkeys(("train", "training"), "training"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class Unlabelled(NamedTuple):
    """Holds a stretch in which nobody looked for a class, in seconds. The end may be infinite."""

    start: float
    end: float
    label: str = ""
    """A blank label stands for every class."""


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Video:
    """Holds one video's annotations, in seconds."""

    id: str
    subset: str | None
    """The subset's name is in lower case."""
    timing: Timing
    segments: Float[np.ndarray, "instances 2"]
    labels: tuple[str, ...]
    scores: Float[np.ndarray, "instances"] | None = None
    """A model's results have scores. A row that a person added has NaN."""
    details: tuple[str, ...] = ()
    """Details tell apart instances that have the same times and label."""
    media: str | None = None
    """This is the path of the recording, if the id was taken from it."""
    unlabelled: tuple[Unlabelled, ...] | None = None
    """This is None where the annotations don't say which stretches were labelled."""
    labelled_classes: tuple[str, ...] | None = None
    """If only some classes were looked for in this video, these are they."""
    unjudged: str | None = None
    """In results, this says why the video could not be judged. Without scores, it was not read."""
    sample_rate: int | None = None
    """The rate of the recording's sound, if that was opened."""

    def unlabelled_among(self, classes: Iterable[str]) -> list[Unlabelled]:
        """Lists the unlabelled stretches, with one for each of these classes that was left out."""
        looked_for = {name.casefold() for name in self.labelled_classes or ()}
        looked_for |= {name.casefold() for name in self.labels}
        left_out = () if self.labelled_classes is None else classes
        whole = [Unlabelled(0.0, math.inf, k) for k in left_out if k.casefold() not in looked_for]
        return [*(self.unlabelled or ()), *whole]

    def at(self, rows: list[int]) -> "Video":
        """Returns the video with only the instances in these rows."""
        return dataclasses.replace(
            self,
            segments=self.segments[rows],
            labels=tuple(self.labels[row] for row in rows),
            scores=None if self.scores is None else self.scores[rows],
            details=self.details and tuple(self.details[row] for row in rows),
        )

    def rows(self) -> list[tuple[float, float, str]]:
        starts, ends = self.segments.T.tolist()
        return list(zip(starts, ends, self.labels, strict=True))

    def score(self, row: int) -> float | None:
        """Returns a row's score, rounded as it is written, or None if it has none."""
        if self.scores is None or math.isnan(score := self.scores[row]):
            return None
        return float(f"{score:.7g}")

    def with_details(self, details: Iterable[str]) -> "Video":
        """Adds the details, which are read only if two instances would otherwise be equal."""
        if len({(s, e, label.casefold()) for s, e, label in self.rows()}) == len(self.labels):
            return self
        return dataclasses.replace(self, details=kept if any(kept := tuple(details)) else ())


def video_of(name: str, rows: Iterable[Any], subset: Any, timing: Timing) -> Video:
    """Checks rows of (start, end) or (start, end, label)."""
    try:
        parts = [(float(start), float(end), *label) for start, end, *label in rows]
        labels = tuple(parse_label(*part[2:] or [None]) for part in parts)
    except (TypeError, ValueError):
        raise InputError(
            f"Each annotation of {name!r} must be (start, end, label). "
            "A point ends where it starts."
        ) from None
    segments = np.array([part[:2] for part in parts]).reshape(-1, 2)
    if not (np.isfinite(segments).all() and (segments[:, 0] <= segments[:, 1]).all()):
        raise InputError(f"The annotations of {name!r} need finite times, with start ≤ end.")
    return Video(name, parse_subset(subset), timing, segments, labels)


def parse_label(label: Any) -> str:
    """Returns a label as text with single, plain spaces; empty where there is none."""
    label = int(label) if isinstance(label, float) and label.is_integer() else label
    text = "" if label is None else re.sub("[\0\u200b\ufeff]", "", str(label))
    return " ".join(unicodedata.normalize("NFC", text).split())


def parse_subset(name: Any) -> str | None:
    return parse_label(name).casefold() or None


def full_subset(name: str) -> str:
    """Returns the one spelling by which `train` and `training` are compared, and so on."""
    return _FULL_SUBSETS.get(name.casefold(), name.casefold())


def subset_in(name: str) -> str | None:
    """Returns the subset that a file's name has as a word, as `anet_anno_val` does."""
    subsets = {_FULL_SUBSETS.get(word) for word in re.findall("[a-z]+", name.casefold())} - {None}
    return subsets.pop() if len(subsets) == 1 else None


def classes_of(labels: Iterable[str]) -> tuple[str, ...]:
    """Returns the distinct labels that name a class, sorted."""
    return tuple(sorted({label for label in labels if label.casefold() not in _NOT_CLASSES}))


def respelled(labels: Iterable[str], like: Iterable[str]) -> tuple[str, ...]:
    """Returns each label in the letter case that it has among `like`, if it is there."""
    known = {label.casefold(): label for label in like}
    return tuple(known.get(label.casefold(), label) for label in labels)


def in_one_spelling(videos: list[Video]) -> list[Video]:
    """Gives every class and every subset the spelling that is commonest for it."""
    labels = _commonest((label for video in videos for label in video.labels), str.casefold)
    subsets = _commonest((video.subset for video in videos if video.subset), full_subset)
    if not (labels or subsets):
        return videos
    return [
        dataclasses.replace(
            video,
            subset=video.subset and subsets.get(video.subset, video.subset),
            labels=tuple(labels.get(label, label) for label in video.labels),
        )
        for video in videos
    ]


def _commonest(names: Iterable[str], key: Any) -> dict[str, str]:
    """Maps each rarer spelling to the commonest one with the same key."""
    counts = collections.Counter(names)
    best = {key(name): name for name in sorted(counts, key=lambda name: (counts[name], name))}
    return {name: best[key(name)] for name in counts if best[key(name)] != name}


class ClassChoice(NamedTuple):
    """Selects some classes, or all but some. The default leaves out none."""

    names: frozenset[str] = frozenset()
    """The names are in lower case."""
    keep: bool = False

    @classmethod
    def of(
        cls, classes: Iterable[str], other_than: Iterable[str], known: Iterable[str]
    ) -> "ClassChoice":
        kept, dropped = list(classes), list(other_than)
        if kept and dropped:
            raise InputError("Give either `classes=` or `other_classes_than=`.")
        names, known = list(map(parse_label, kept or dropped)), classes_of(known)
        if unknown := sorted(set(respelled(names, known)) - set(known)):
            raise InputError(
                f"These videos have no class {unknown[0]!r}. Choose from: "
                f"{some_of(known, 30) or 'none'}."
            )
        return cls(frozenset(name.casefold() for name in names), bool(kept))

    def allows(self, label: str) -> bool:
        is_class = label.casefold() not in _NOT_CLASSES
        return not self.names or (is_class and (label.casefold() in self.names) == self.keep)

    def of_videos(self, videos: list[Video]) -> list[Video]:
        """Keeps only the chosen instances, in the videos that have any."""
        if not self.names:
            return videos
        chosen = (v.at([row for row, k in enumerate(v.labels) if self.allows(k)]) for v in videos)
        return [self._of_stretches(video) for video in chosen if video.labels]

    def _of_stretches(self, video: Video) -> Video:
        if not video.unlabelled:
            return video
        kept = tuple(s for s in video.unlabelled if not s.label or self.allows(s.label))
        return dataclasses.replace(video, unlabelled=kept)


ALL_CLASSES = ClassChoice()


def check_subsets(videos: list[Video], origin: object) -> None:
    if 0 < sum(video.subset is None for video in videos) < len(videos):
        unnamed = some_of(video.id for video in videos if video.subset is None)
        raise InputError(f'{origin}: these videos have no "subset", while others do: {unnamed}.')
