import functools
import json
import shutil

import jax
import numpy as np
import pytest

from bsn_jax import Encoder, EncoderConfig, InputError
from bsn_jax.encoders.backbones.backbone import normalise
from bsn_jax.encoders.backbones.pretrained import load_resnet
from bsn_jax.encoders.backbones.resnet import for_inference, pooled, stage_maps
from bsn_jax.encoders.encoder import for_flow, stream_input
from bsn_jax.media.clips import Clip
from tests.media import texture, write_resnet, write_video


def largest_difference_from_pytorch(path, images):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    from benchmarks.torch_resnet import torch_maps

    shape, params = load_resnet(str(path))
    x = np.array(normalise(jax.numpy.asarray(images)))
    ours = jax.jit(functools.partial(stage_maps, shape))(for_inference(params), x)
    theirs = torch_maps(load_file(path), torch.from_numpy(x).permute(0, 3, 1, 2))
    pairs = zip(ours, theirs, strict=True)
    return max(np.abs(a - b.permute(0, 2, 3, 1).numpy()).max() for a, b in pairs)


@pytest.mark.parametrize("bottleneck", [False, True])
def test_random_networks_equal_pytorch_at_odd_sizes(tmp_path, bottleneck):
    path = write_resnet(tmp_path / "a.safetensors", bottleneck=bottleneck)
    assert largest_difference_from_pytorch(path, texture(0, 75, 53)[None]) < 1e-4


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"])
def test_pretrained_networks_equal_pytorch_on_photos(real_data, name):
    from huggingface_hub import hf_hub_download

    from bsn_jax.media.images import read_image

    photos = [read_image(p, (224, 224)) for p in sorted(real_data.glob("voc/JPEGImages/*"))[:3]]
    path = hf_hub_download(name, "model.safetensors")
    print(difference := largest_difference_from_pytorch(path, np.stack(photos)))
    assert difference < 1e-3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors.pop("layer2.0.bn1.bias"), "layer2.0.bn1.bias"),
        (lambda tensors: tensors.update({"layer1.0.se.fc1.weight": np.ones(1)}), "also has"),
        (lambda tensors: tensors.update({"conv1.weight": np.ones((8, 3, 3, 3))}), "has shape"),
    ],
)
def test_other_networks_are_refused(tiny_resnet, tmp_path, change, message):
    from safetensors.numpy import load_file, save_file

    change(tensors := load_file(tiny_resnet))
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=message):
        load_resnet(str(tmp_path))


def test_with_stacks_of_flow_features_are_the_pooled_activations_of_the_two_streams(
    tiny_resnet, tmp_path
):
    from bsn_jax.encoders.snippets import Snippets

    images = [np.roll(texture(0), 2 * shift, axis=1) for shift in range(30)]
    path = write_video(tmp_path / "a.mp4", images, np.arange(30) / 10)
    encoder = Encoder.pretrained(EncoderConfig(str(tiny_resnet), size=32, flows=5))
    features, duration = encoder.encode(path)
    snippets = jax.numpy.asarray([*Snippets(Clip(path), encoder.config.chosen())])
    streams = {"spatial": encoder.params, "temporal": for_flow(encoder.params, 15)}
    run = jax.jit(functools.partial(pooled, encoder.backbone))
    expected = [run({"params": own}, stream_input(name, snippets)) for name, own in streams.items()]
    assert (len(features), duration) == (6, pytest.approx(3))
    np.testing.assert_allclose(features, np.hstack(expected), atol=1e-4)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"architecture": "resnetblur50"}, "its config says 'resnetblur50'"),
        ({"architecture": "resnet50", "pretrained_cfg": {"mean": [0.5] * 3}}, "another mean"),
    ],
)
def test_a_variant_with_the_same_tensors_is_refused(tiny_resnet, tmp_path, config, message):
    shutil.copy(tiny_resnet, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=message):
        load_resnet(str(tmp_path))
