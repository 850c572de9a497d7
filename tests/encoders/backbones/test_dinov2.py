import json

import jax
import numpy as np
import pytest

from bsn_jax import Encoder, EncoderConfig, InputError, load_encoder
from bsn_jax.encoders.backbones.backbone import normalise
from bsn_jax.encoders.backbones.pretrained import load_backbone
from tests.media import texture

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")


def largest_difference_from_pytorch(name, images):
    backbone, params = load_backbone(name)
    x = torch.from_numpy(np.array(normalise(jax.numpy.asarray(images)))).permute(0, 3, 1, 2)
    with torch.no_grad():
        tokens = transformers.Dinov2Model.from_pretrained(name, use_kernels=False)(
            x
        ).last_hidden_state.numpy()
    expected = np.hstack([tokens[:, 0], tokens[:, 1:].mean(axis=1)])
    return np.abs(jax.jit(backbone.pooled)(params, images) - expected).max()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 70}
    model = transformers.Dinov2Model(transformers.Dinov2Config(**sizes))
    for weights in model.parameters():
        weights.data += 0.2 * torch.randn_like(weights)
    model.save_pretrained(folder := tmp_path_factory.mktemp("dinov2"))
    return folder


def test_a_random_network_equals_pytorch(tiny):
    assert largest_difference_from_pytorch(str(tiny), texture(0, 98, 42)[None]) < 1e-4


@pytest.mark.slow
def test_the_pretrained_network_equals_pytorch_on_photos(real_data):
    from bsn_jax.media.images import read_image

    photos = [read_image(p, (224, 224)) for p in sorted(real_data.glob("voc/JPEGImages/*"))[:3]]
    assert largest_difference_from_pytorch("facebook/dinov2-small", np.stack(photos)) < 1e-3


def test_in_bfloat16_it_is_close_to_float32(tiny):
    backbone, params = load_backbone(str(tiny))
    exact, coarse = (
        jax.jit(backbone.pooled)(backbone.for_inference(params, name), texture(0, 98, 42)[None])
        for name in ("float32", "bfloat16")
    )
    assert coarse.dtype == np.float32
    assert 1e-4 < np.linalg.norm(coarse - exact) / np.linalg.norm(exact) < 2e-2


def test_its_encoder_is_saved_and_loaded(tiny, tmp_path):
    encoder, frames = Encoder.pretrained(EncoderConfig(str(tiny))), texture(0)[None]
    encoder.save(tmp_path)
    np.testing.assert_array_equal(
        load_encoder(tmp_path).encode(frames, 1)[0], encoder.encode(frames, 1)[0]
    )
    with pytest.raises(InputError, match="multiple of 14"):
        Encoder.pretrained(EncoderConfig(str(tiny), size=64))


def test_a_variant_is_refused(tiny, tmp_path):
    config = json.loads((tiny / "config.json").read_text()) | {"hidden_act": "relu"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "model.safetensors").symlink_to(tiny / "model.safetensors")
    with pytest.raises(InputError, match="its hidden_act is 'relu'"):
        load_backbone(str(tmp_path))
