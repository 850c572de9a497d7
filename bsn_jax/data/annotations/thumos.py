"""THUMOS14's text files: CLASS_SPLIT.txt, with a line of video, start and end for each segment."""

import collections
import math

import numpy as np

from bsn_jax.data.annotations.videos import Video, parse_label, split_files, split_of
from bsn_jax.data.files import AnyPath, read_text
from bsn_jax.data.tables import parse_number
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError


def recognises(path: AnyPath) -> bool:
    return bool(split_files(path, ".txt")) and (path.is_dir() or not _has_header(path))


def read(folder_or_file: AnyPath) -> list[Video]:
    found = collections.defaultdict(list)
    for path in split_files(folder_or_file, ".txt"):
        label, subset = split_of(path)
        for number, line in enumerate(read_text(path).split("\n"), start=1):
            if not line.strip():
                continue
            name, *times = line.strip().rsplit(maxsplit=2)
            segment = [parse_number(time) for time in times]
            if len(segment) != 2 or not -math.inf < segment[0] <= segment[1] < math.inf:
                raise InputError(f"{path}, line {number}: expected VIDEO START END, in seconds.")
            found[name, subset].append((segment, parse_label(label)))
    if not found:
        raise InputError("The annotations' text files are empty.")
    return [
        Video(name, subset, Timing(), np.array([s for s, _ in rows]), tuple(k for _, k in rows))
        for (name, subset), rows in sorted(found.items())
    ]


def _has_header(path: AnyPath) -> bool:
    words = read_text(path).split()[:3]
    return not (len(words) == 3 and math.isfinite(sum(map(parse_number, words[1:]))))
