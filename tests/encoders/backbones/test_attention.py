import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bsn_jax.encoders.backbones import attention, dinov2


def test_attention_in_blocks_equals_that_of_jax():
    query, key, value = np.random.default_rng(0).normal(size=(3, 2, 257, 3, 8)).astype("f")
    expected = jax.jit(jax.nn.dot_product_attention)(query, key, value)
    found = attention._in_blocks(*map(jnp.asarray, (query, key, value)))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_only_a_cpu_builds_the_matrix_of_all_tokens(precision):
    shape = dinov2.Shape(width=16, depth=1, heads=2, mlp_width=16, patch=2, positions=2)
    variables = shape.for_inference(shape.parameter_shapes(), precision)
    traced = jax.jit(functools.partial(shape.pooled, variables)).trace(
        np.zeros((1, 32, 32, 3), "B")
    )
    for platform in ("cpu", "cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert ("x257x257x" in text) == (platform == "cpu")


def test_an_accelerator_without_cudnn_falls_back_to_blocks(monkeypatch):
    if not attention.on_cpu():
        pytest.skip("This accelerator may have cuDNN")
    monkeypatch.setattr(attention, "on_cpu", lambda: False)
    assert not attention._cudnn_compiles.__wrapped__((1, 9, 2, 8), np.dtype(jnp.bfloat16))
