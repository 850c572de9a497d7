"""Logs in which one row starts a state and another stops it, as observers' tools write them."""

import itertools
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from bsn_jax.data.annotations.videos import parse_label
from bsn_jax.errors import InputError

_KINDS = {
    **dict.fromkeys(("start", "started", "begin", "onset", "on"), "START"),
    **dict.fromkeys(("stop", "stopped", "end", "ended", "offset", "off"), "STOP"),
    "point": "POINT",
}
_ROWS_JUDGED = 500
_GAP = r"[\s_:.-]+"
_BARE = re.compile(rf"(?:(?:state|event){_GAP})?({'|'.join(_KINDS)})(?:{_GAP}event)?", re.I)
_WORDS = "|".join(_KINDS.keys() - {"on", "off"})  # "Turn on" is a class.
_LABELLED = re.compile(rf"({_WORDS}){_GAP}(.+)|(.+?){_GAP}({_WORDS})", re.I)


class Mark(NamedTuple):
    time: float
    kind: str
    """This is START, STOP or POINT, or TOGGLE where starts and stops alternate."""
    label: str
    details: str
    """A start and its stop must also agree in this, such as in their subject."""


def parse_mark(cell: str) -> tuple[str, str] | None:
    """Returns the kind of a cell such as "State start" or "dig stop", and any label in it."""
    if bare := _BARE.fullmatch(cell := cell.strip()):
        return _KINDS[bare[1].lower()], ""
    if both := _LABELLED.fullmatch(cell):
        return _KINDS[(both[1] or both[4]).lower()], both[2] or both[3]
    return None


def are_marks(cells: Iterable[str], columns: int) -> bool:
    """Tells whether a column of a table holds mostly marks, with starts and stops among them.

    Beside only a time, a start that comes twice in a row is the label of two frames.
    """
    parsed = (parse_mark(cell) for cell in cells if cell.strip())
    # Many points may come before the first state.
    top = list(itertools.islice((m for m in parsed if not m or m[0] != "POINT"), _ROWS_JUDGED))
    marks, others = list(filter(None, top)), top.count(None)
    if columns < 3 and any(one == other for one, other in itertools.pairwise(marks)):
        return False
    return len(marks) > others and len({kind for kind, _ in marks}) == 2


def paired(marks: Sequence[Mark], origin: str, remedy: str) -> list[tuple[int, int]]:
    """Returns the indices of each state's start and stop, in order of time. A point is both.

    Where a state stops and starts again at one time, the two rows may come in either order.
    """
    pairs = []
    begun: dict[Hashable, list[int]] = {}

    def unpaired(mark: Mark, problem: str) -> InputError:
        return InputError(f"{origin}: {mark.label!r} {problem.format(f'{mark.time:g}')}. {remedy}")

    for index, mark in sorted(enumerate(marks), key=lambda entry: entry[1].time):
        key = parse_label(mark.label).casefold(), parse_label(mark.details).casefold()
        starts = begun.setdefault(key, [])
        if len(starts) > 1 and mark.time > marks[starts[1]].time:
            break
        if mark.kind == "POINT":
            pairs.append((index, index))
        elif mark.kind == "START" or (mark.kind == "TOGGLE" and not starts):
            starts.append(index)
        elif starts and mark.kind in ("STOP", "TOGGLE"):
            pairs.append((starts.pop(0), index))
        else:
            raise unpaired(mark, "stops at {} s, but has not started")
    if any(begun.values()):
        raise unpaired(marks[max(begun.values(), key=len)[0]], "starts at {} s, and never stops")
    return sorted(pairs, key=lambda pair: (marks[pair[0]].time, marks[pair[1]].time))
