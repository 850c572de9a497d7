import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bsn_jax import Config, InputError, Model
from bsn_jax.temporal.classifier import label, pooled_rows
from bsn_jax.temporal.inputs import in_steps, standardise
from tests import reference
from tests.helpers import as_proposals, padded, perturbed, rows_of

SMALL = {"tem.hidden": 8, "tem.dilations": [1, 4], "pem.hidden": 8}
SMALL |= {"rescale_to": 0, "downsample": 1, "min_duration": 1, "max_duration": 32}
SMALL |= {"max_candidates": 1024, "grid.durations": 8, "grid.position": False}
SMALL |= {"detection.exclusive": False, "grid.bands": 0, "grid.change_lags": 4}
SMALL |= {"detection.longest": 20}
KINDS = {
    "own_length": {},
    "exclusive": {"detection.exclusive": True},
    "downsampled": {"downsample": 3, "grid.bands": 2, "grid.position": True, "grid.levels": 2}
    | {"detection.exclusive": True},
    "rescaled": {"rescale_to": 30, "grid.position": True},
    "tiled": {"max_candidates": 2500, "grid.durations": 16, "tem.classes": False},
}


@functools.cache
def random_model(kind):
    model = Model.create(Config().updated(SMALL | KINDS[kind]), "features", 3, 0, ("a", "b", "c"))
    return model.replace(params=perturbed(model.params))


def noise(length):
    return np.random.default_rng(length).normal(size=(length, 3)).astype(np.float32)


@pytest.mark.parametrize("kind", ["own_length", "downsampled", "rescaled"])
def test_padding_and_batching_change_nothing(kind):
    model, video = random_model(kind), noise(37)
    batch = jnp.stack([padded(rows, 100) for rows in (video, noise(100), video, noise(1))])
    together = jax.jit(jax.vmap(model.apply))(batch, jnp.array([37, 100, 0, 1]))
    alone = rows_of(jax.jit(model.apply)(video, 37))
    first, _, empty, single = (
        rows_of(jax.tree.map(lambda x, i=i: x[i], together)) for i in range(4)
    )
    np.testing.assert_allclose(first[:20], alone[:20], atol=1e-3)
    assert len(empty) == 0 and len(single) >= 1
    for rows, length in ((first, 37), (single, 1)):
        starts, ends, scores = rows.T
        assert (starts >= 0).all() and (starts < ends).all() and (ends <= length).all()
        assert (np.diff(scores) <= 0).all() and 0 < scores[-1] <= scores[0] <= 1


@pytest.mark.slow
def test_detections_equal_the_plain_greedy_choice_among_labelled_candidates():
    """XLA's fusion emitters once got this wrong, so it runs where they are switched on."""
    model, video = random_model("tiled"), noise(256)

    @jax.jit
    def candidates(values):
        found = model.network.candidates(in_steps(model.config, values, 256), 2500, 2500).found
        scaled = standardise(values, model.params["scaling"], "features")
        pooling = pooled_rows(found.segments, 256), jnp.diff(found.segments)[:, 0]
        logits = model.scorer.classifier.apply(model.params["classifier"], scaled, *pooling)
        return label(found, logits, 2, 2500)

    found, ramp = jax.device_get(candidates(video)), model.config.detection.suppression
    expected = reference.cover(
        found.segments, found.scores, 25, found.labels, ramp.lowest_iou, ramp.highest_iou
    )
    result = model.detect(video, snippet_seconds=2.0, max_proposals=25)
    np.testing.assert_allclose(result.segments, 2 * expected[:, :2], atol=1e-2)
    np.testing.assert_allclose(result.scores, 1 - np.exp(-expected[:, 2]), rtol=1e-2)
    assert set(result.labels) <= {"a", "b", "c"}


def test_labels_multiply_the_score_by_the_class_probability():
    logits = jnp.log(jnp.array([[0.1, 0.6, 0.3], [0.8, 0.05, 0.15], [1, 1, 1]]))
    found = label(as_proposals([[0, 1, 0.5], [2, 3, 0.25]], 3), logits, 2, 3)
    np.testing.assert_allclose(rows_of(found), [[0, 1, 0.3], [2, 3, 0.2], [0, 1, 0.15]], atol=1e-6)
    assert found.labels.tolist() == [1, 0, 2]


@pytest.mark.parametrize("method", ["apply", "apply_with_labels", "apply_events"])
def test_inference_lowers_for_cuda_and_tpu_without_callbacks(method):
    shapes = jax.ShapeDtypeStruct((2, 256, 3), "float32"), jax.ShapeDtypeStruct((2,), "int32")
    function = jax.jit(jax.vmap(getattr(random_model("downsampled"), method)))
    text = jax.export.export(function, platforms=["cuda", "tpu"])(*shapes).mlir_module()
    assert "stablehlo.while" in text and "_python_" not in text


def test_what_a_model_cannot_do_gets_a_message():
    with pytest.raises(InputError, match="curves cannot stand in"):
        random_model("own_length").without_tem()
    with pytest.raises(InputError, match="at least 1"):
        random_model("own_length").detect(noise(9), 1.0, max_proposals=0)
