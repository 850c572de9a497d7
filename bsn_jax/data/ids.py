"""Pairs the video ids of two files that spell them a little differently."""

import collections
import re
import unicodedata
from collections.abc import Iterable

from bsn_jax.data.clips import VIDEO_ENDINGS

_VIDEO_ENDING = re.compile(f"({'|'.join(map(re.escape, VIDEO_ENDINGS))})$", re.IGNORECASE)


def match_ids(wanted: Iterable[str], available: Iterable[str]) -> dict[str, str]:
    """For each wanted id, the same one among those available or, failing that, its only variant.

    Variants differ in ActivityNet's `v_`, in a video file's ending, or in how accents are encoded.
    """
    names, free = list(wanted), set(available)
    matches = {name: name for name in names if name in free}
    by_core = collections.defaultdict(list)
    for name in free - matches.keys():
        by_core[_core(name)].append(name)
    variants = {}
    for name in names:
        if name not in matches:
            core = _core(name)
            spellings = {core, f"v_{core}", core.removeprefix("v_")}
            variants[name] = [
                match for spelling in spellings for match in by_core.get(spelling, ())
            ]
    claims = collections.Counter(match for found in variants.values() for match in found)
    return matches | {n: t[0] for n, t in variants.items() if len(t) == 1 and claims[t[0]] == 1}


def _core(name: str) -> str:
    return _VIDEO_ENDING.sub("", unicodedata.normalize("NFC", name).strip())
