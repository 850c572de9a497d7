import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bsn_jax import Dataset, InputError, Model, get_config
from bsn_jax.temporal.layers import MaskedConv
from tests import reference
from tests.helpers import padded, perturbed, random_curves, rows_of

SMALL = {"tem.hidden": 8, "pem.hidden": 8, "min_duration": 1, "max_duration": 30}
RECIPES = {
    "own_length": ("thumos14_paper", SMALL),
    "greedy": ("thumos14_paper", SMALL | {"suppression.method": "greedy"}),
    "rescaled": ("activitynet_paper", SMALL | {"rescale_to": 32}),
    "release": ("activitynet_release", SMALL | {"rescale_to": 32, "tem.logit_scale": 1.0}),
}
ALL = pytest.mark.parametrize("name", RECIPES)


@functools.cache
def random_model(name, takes="features"):
    recipe, changes = RECIPES[name]
    model = Model.create(get_config(recipe).updated(changes), takes, 3)
    return model.replace(params=perturbed(model.params))


def reference_proposals(name, values, takes):
    model, release = random_model(name, takes), name == "release"
    config, length = model.config, len(values)
    if config.rescale_to:
        values = reference.rescale(values, config.rescale_to)
    if takes == "features":
        values = reference.sigmoid(reference.tem(model.params["tem"]["params"], values))
    action, p_start, p_end = values.T
    rows = []
    for start, end, score in reference.candidates(p_start, p_end, 1, 30, 1000, release):
        feature = reference.bsp(action, start, end, release)
        confidence = reference.pem(model.params["pem"]["params"], feature, config.pem.layer_scale)
        rows.append((start, end, confidence * score))
    if release:
        picks = reference.release_soft_nms(rows, 20, len(values))
    else:
        method = reference.greedy_nms if name == "greedy" else reference.soft_nms
        picks = method(rows, 20, config.suppression.threshold)
    return picks * [length / len(values), length / len(values), 1]


@pytest.mark.parametrize("name", ["own_length", "greedy", "rescaled", "release"])
def test_features_to_proposals_equal_the_loops(name):
    apply = jax.jit(functools.partial(random_model(name).apply, max_proposals=20))
    for length in (32, 45, 64):
        features = np.random.default_rng(length).normal(size=(length, 3))
        expected = reference_proposals(name, features, "features")
        assert len(expected) > 5
        np.testing.assert_allclose(
            rows_of(apply(padded(features, 64), length)), expected, atol=1e-4
        )


def test_awkward_curves_to_proposals_equal_the_loops():
    apply = jax.jit(functools.partial(random_model("own_length", "curves").apply, max_proposals=20))
    for curves in random_curves(np.random.default_rng(1), 20):
        expected = reference_proposals("own_length", curves, "curves")
        found = rows_of(apply(padded(curves, 20), len(curves)))
        # Flat curves give equal scores, whose order is a matter of rounding.
        np.testing.assert_allclose(found[:1, 2], expected[:1, 2], atol=1e-5)
        assert len(found) == len(expected)
        if len(np.unique(curves)) == curves.size:
            np.testing.assert_allclose(found, expected, atol=1e-5)


@ALL
def test_padding_and_batching_change_nothing(name):
    model = random_model(name)
    videos = [np.random.default_rng(n).normal(size=(n, 3)).astype(np.float32) for n in (37, 150)]
    batch = jnp.stack([padded(video, 300) for video in [*videos, videos[0]]])
    together = jax.jit(jax.vmap(model.apply))(batch, jnp.array([37, 150, 0]))
    assert not together.valid[2].any()
    for index, video in enumerate(videos):
        alone = rows_of(jax.jit(model.apply)(video, len(video)))
        batched = rows_of(jax.tree.map(lambda x, i=index: x[i], together))
        np.testing.assert_allclose(batched[:20], alone[:20], atol=1e-3)
        assert len(batched) == len(alone)


@ALL
def test_segments_lie_inside_the_video_best_first(name):
    for length in (1, 2, 3, 100):
        features = np.random.default_rng(length).normal(size=(length, 3))
        segments, scores = random_model(name).propose(features, duration=82.7)
        assert (segments >= 0).all() and (segments <= 82.7).all()
        assert (segments[:, 0] < segments[:, 1]).all() and (np.diff(scores) <= 0).all()
    assert len(scores) > 10


def test_a_proposal_may_cross_the_edge_of_a_training_window():
    curves = np.zeros((300, 3))
    curves[90, 1] = curves[110, 2] = 1
    segments, _ = random_model("own_length", "curves").propose(curves, snippet_seconds=2.0)
    assert segments.tolist() == [[181, 221]]


def test_many_videos_each_get_their_own_proposals():
    model, rng = random_model("own_length"), np.random.default_rng(0)
    arrays = {str(i): rng.normal(size=(n, 3)) for i, n in enumerate(rng.integers(20, 200, 40))}
    results = model.propose_all(Dataset.from_arrays(arrays, durations=dict.fromkeys(arrays, 10.0)))
    assert list(results) == list(arrays)
    for name, array in arrays.items():
        np.testing.assert_allclose(results[name].scores, model.propose(array, 10.0)[1], atol=1e-5)


@pytest.mark.parametrize(
    ("features", "duration", "message"),
    [
        (np.zeros((9, 4)), 1, "snippets × 3, not snippets × 4"),
        (np.zeros(9), 1, "shape"),
        (np.full((9, 3), np.nan), 1, "NaN"),
        (np.zeros((9, 3)), None, "times are unknown"),
        (np.zeros((9, 3)), -1, "duration must be a positive"),
    ],
)
def test_propose_refuses_bad_input(features, duration, message):
    with pytest.raises(InputError, match=message):
        random_model("own_length").propose(features, duration and float(duration))


@ALL
def test_inference_lowers_for_cuda_and_tpu_without_callbacks(name):
    shapes = jax.ShapeDtypeStruct((2, 128, 3), "float32"), jax.ShapeDtypeStruct((2,), "int32")
    function = jax.jit(jax.vmap(random_model(name).apply))
    exported = jax.export.export(function, platforms=["cuda", "tpu"])(*shapes)
    assert exported.platforms == ("cuda", "tpu")
    assert "stablehlo.while" in exported.mlir_module()
    assert "callback" not in str(jax.make_jaxpr(function)(*shapes))


def test_without_pem_the_score_is_that_of_the_boundaries():
    model, curves = random_model("own_length", "curves"), np.zeros((30, 3))
    curves[5, 1], curves[20, 2] = 0.5, 0.4
    model = model.replace(config=model.config.updated({"pem.enabled": False}))
    assert model.propose(curves, 30.0)[1] == pytest.approx([0.2])


@pytest.mark.parametrize("precision", ["default", "bfloat16"])
def test_precision_reaches_every_product(precision):
    model = random_model("release")
    model = model.replace(config=model.config.updated({"precision": precision}))
    text = jax.jit(jax.vmap(model.apply)).lower(jnp.zeros((2, 32, 3)), jnp.array([9, 32])).as_text()
    products = {"bf16" in line for line in text.splitlines() if "dot_general" in line}
    assert products == {precision == "bfloat16"}


@pytest.mark.parametrize(("platform", "products"), [("cpu", 4), ("cuda", 1), ("tpu", 1)])
def test_only_a_cpu_convolves_by_winograds_method(platform, products):
    layer, inputs = MaskedConv(128), (jnp.zeros((9, 128)), jnp.ones(9, bool))
    params = jax.eval_shape(layer.init, jax.random.key(0), *inputs)
    exported = jax.export.export(jax.jit(layer.apply), platforms=[platform])(params, *inputs)
    assert exported.mlir_module().count("stablehlo.dot_general") == products
