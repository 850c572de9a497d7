"""Times bsn-jax beside its peers, and prints a table: python -m benchmarks.speed"""

import os
import tempfile
from pathlib import Path

from absl import app, flags

from benchmarks import (
    extraction,
    lengths,
    networks,
    objects_speed,
    proposals,
    recordings,
    report,
    streaming,
    tracking,
    training,
)
from benchmarks.table import print_table
from benchmarks.workload import Workload

_USUAL = [
    proposals.curves_to_proposals,
    proposals.scoring,
    networks.features_to_proposals,
    networks.tem_training,
    lengths.long_recording,
    lengths.many_lengths,
    lengths.short_file,
    lengths.after_warm_up,
    recordings.detection_memory,
    recordings.stream_agreement,
    recordings.evaluation_growth,
    extraction.extraction_speed,
    tracking.tracking,
]
_ON_REQUEST = [
    streaming.streamed_memory,
    extraction.extraction_memory,
    extraction.extraction_over_decoding,
    training.training_time,
    training.training_beside_peer,
    objects_speed.objects_first_run,
    report.report_in_browser,
]
PARTS = {part.__name__: part for part in _USUAL + _ON_REQUEST}

_PARTS = flags.DEFINE_multi_enum("part", [], list(PARTS), "Only these. Repeatable.")
_DATA = flags.DEFINE_string("data", os.environ.get("BSN_DATA"), "The folder of public data sets.")
_OBJECTS = flags.DEFINE_string("objects", None, "A trained object detector, for objects_first_run.")
_VIDEOS = flags.DEFINE_integer("videos", 4728, "Videos for our side.", 2, 4728)
_PEER_VIDEOS = flags.DEFINE_integer("peer_videos", 100, "Of those, how many mmaction2 gets.", 2)


def main(_: list[str]) -> None:
    data, detector = (Path(f.value).resolve() if f.value else None for f in (_DATA, _OBJECTS))
    with tempfile.TemporaryDirectory() as scratch:
        work = Workload(data, Path(scratch), _VIDEOS.value, _PEER_VIDEOS.value, detector)
        print_table([PARTS[name] for name in _PARTS.value] or _USUAL, work)


if __name__ == "__main__":
    app.run(main)
