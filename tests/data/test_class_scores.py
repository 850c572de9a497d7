import json

import numpy as np
import pytest

from bsn_jax import InputError
from bsn_jax.data.results.class_scores import read_class_scores, with_classes
from bsn_jax.data.results.reading import Result


def read(tmp_path, *rows):
    content = {"results": {"v": [{"label": label, "score": score} for label, score in rows]}}
    (tmp_path / "c.json").write_text(json.dumps(content))
    return read_class_scores(tmp_path / "c.json", ["v"])["v"]


def test_classes_come_best_first_and_without_ambiguous(tmp_path):
    scores = read(tmp_path, ("a", "0.1"), ("Ambiguous", 0.6), (" b ", 0.3))
    assert list(scores.items()) == [("b", 0.3), ("a", 0.1)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "lacks the class scores of 1"),
        ([("a", None)], 'a number as "score"'),
        ([("a", -2.5)], "Apply a softmax"),
        ([("a", 0.1), ("a", 0.2)], "two different scores"),
        ([("Ambiguous", 1)], "names a class"),
    ],
)
def test_bad_scores_are_refused(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, *rows)


@pytest.mark.parametrize(
    ("multiply", "starts", "scores", "labels"),
    [(True, [0, 2, 0], [0.56, 0.35, 0.16], "aab"), (False, [0, 0, 2], [0.8, 0.8, 0.5], "aba")],
)
def test_both_rules(multiply, starts, scores, labels):
    proposals = Result(np.array([[0.0, 1], [2, 3]]), np.array([0.8, 0.5]))
    result = with_classes(proposals, {"a": 0.7, "b": 0.2, "c": 0.1}, 2, multiply, 3)
    assert result.segments[:, 0].tolist() == starts and result.labels == tuple(labels)
    np.testing.assert_allclose(result.scores, scores)
