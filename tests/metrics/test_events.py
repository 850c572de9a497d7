import json

import numpy as np
import pytest

import bsn_jax
from bsn_jax import Dataset, InputError
from tests import reference
from tests.helpers import random_segments


def scores_of(truth, found, **options):
    """Of rows of (start, end, label), by video. Earlier rows score higher."""
    data = Dataset.from_arrays(None, truth, durations=dict.fromkeys(truth, 20))
    results = {
        name: ([row[:2] for row in rows], -np.arange(len(rows)), [row[2] for row in rows])
        for name, rows in found.items()
    }
    return bsn_jax.evaluate(data, results, **options)


def hits_by_loops(truth, found, threshold):
    free, hits = list(truth), []
    for row in found:
        own = [other for other in free if other[2] == row[2]]
        best = max(own, key=lambda other: reference.iou(row[:2], other[:2]), default=None)
        if best and reference.iou(row[:2], best[:2]) >= threshold:
            free.remove(best)
            hits.append(row[2])
    return hits


def edit_by_loops(truth, found):
    a, b = ([row[2] for row in sorted(rows, key=lambda row: row[0])] for rows in (truth, found))
    table = np.add.outer(np.arange(len(a) + 1), np.arange(len(b) + 1))
    for i, j in np.ndindex(len(a), len(b)):
        table[i + 1, j + 1] = min(
            table[i, j + 1] + 1, table[i + 1, j] + 1, table[i, j] + (a[i] != b[j])
        )
    return 100 * (1 - table[-1, -1] / max(len(a), len(b), 1))


@pytest.mark.parametrize("seed", range(5))
def test_every_figure_equals_plain_loops(seed):
    rng = np.random.default_rng(seed)

    def rows(count):
        return [
            (*s, str(rng.choice([*"ab"]))) for s in random_segments(rng, count, 20, True).tolist()
        ]

    truth = {name: rows(count) for name, count in zip("uvwx", (6, 3, 0, 0), strict=True)}
    found = {name: rows(count) for name, count in zip("uvwx", (9, 0, 2, 0), strict=True)}
    scores, pairs = scores_of(truth, found, iou=[0.3]), [(truth[n], found[n]) for n in truth]
    for threshold in (0.1, 0.25, 0.3, 0.5):
        hits = [label for pair in pairs for label in hits_by_loops(*pair, threshold)]
        assert scores[f"F1@{threshold}"] == pytest.approx(200 * len(hits) / (11 + 9))
    assert (scores["precision@0.5"], scores["recall@0.5"]) == pytest.approx(
        (100 * len(hits) / 11, 100 * len(hits) / 9)
    )
    count = sum(row[2] == "a" for pair in pairs for side in pair for row in side)
    assert scores["F1/a"] == pytest.approx(200 * hits.count("a") / count)
    assert scores["edit"] == pytest.approx(np.mean([edit_by_loops(*pair) for pair in pairs]))
    right = [
        len({frozenset(k for start, end, k in side if start < time < end) for side in pair}) == 1
        for pair in pairs
        for time in np.arange(0.5, 20)
    ]
    assert scores["accuracy"] == pytest.approx(100 * np.mean(right))
    assert scores["mAP"] == scores["mAP@0.3"]


def test_confusions_and_other_videos_are_named():
    truth = {"v": [(0, 2, "sit"), (3, 5, "sit"), (6, 9, "lie")]}
    scores = scores_of(truth, {"v": [(0, 2, "lie"), (3, 5, "lie"), (6, 9, "lie")]})
    assert "confusions: sit as lie (2)\n" in str(scores)
    perfect = scores_of(truth, {"other": [(0, 1, "sit")] * 9} | truth)
    assert perfect["mAP"] == perfect["F1@0.5"] == 100 and "1 other videos: other" in str(perfect)


def test_finding_nothing_scores_zero_and_rows_without_a_class_match_any():
    truth = {"v": [(0, 2, "sit"), (6, 9, "lie")]}
    nothing = scores_of(truth, {"v": []})
    assert (nothing["F1@0.5"], nothing["mAP"], nothing["accuracy"]) == (0, 0, 75)
    assert scores_of(truth, {"v": [(0, 2, ""), (6, 9, "")]})["F1@0.5"] == 100
    with pytest.raises(InputError, match="iou takes"):
        scores_of(truth, truth, iou=[50])


def test_a_subset_that_the_file_lacks_is_an_error(bsn, refusal, tmp_path):
    for name in ("labels", "labels_val"):
        (tmp_path / f"{name}.csv").write_text("video,start,end,score\nv,1,2,1\n")
    command = "evaluate", f"--results={tmp_path}/labels.csv", "--subset=validation"
    assert "no subset 'validation'" in refusal(*command, f"--annotations={tmp_path}/labels.csv")
    assert "All videos" in bsn(*command, f"--annotations={tmp_path}/labels_val.csv").out


@pytest.mark.parametrize(("name", "f1", "mean_ap"), [("salads", 62.4, 60.7), ("gtea", 48.5, 45.8)])
def test_ed_tcns_published_output_gets_its_known_figures(
    real_data, bsn, tmp_path, name, f1, mean_ap
):
    folder = real_data / name / "fold1"
    files = f"--annotations={folder}/annotations.json", f"--results={folder}/ed_tcn.json"
    bsn(
        "evaluate",
        *files,
        "--subset=validation",
        "--iou=0.3,0.4,0.5,0.6,0.7",
        f"--output={tmp_path}/m.json",
    )
    figures = json.loads((tmp_path / "m.json").read_text())
    assert (figures["F1@0.5"], figures["mAP"]) == pytest.approx((f1, mean_ap), abs=0.05)
