import functools
import json
import shutil

import jax
import numpy as np
import pytest

from bsn_jax import InputError
from bsn_jax.encoders.backbones import resnet
from bsn_jax.encoders.backbones.backbone import normalise
from bsn_jax.encoders.backbones.pretrained import load_backbone
from bsn_jax.encoders.backbones.resnet import for_inference, stage_maps
from tests.media import texture, write_resnet


def largest_difference_from_pytorch(path, images):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    from benchmarks.torch_resnet import torch_maps

    shape, params = load_backbone(str(path))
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
@pytest.mark.slow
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
        load_backbone(str(tmp_path))


@pytest.mark.parametrize(
    ("is_cpu", "precision"), [(True, "float32"), (True, "bfloat16"), (False, "float32")]
)
def test_winograd_is_only_for_float32_on_a_cpu(tiny_resnet, monkeypatch, is_cpu, precision):
    monkeypatch.setattr(resnet, "on_cpu", lambda: is_cpu)
    shape, params = load_backbone(str(tiny_resnet))
    variables, images = shape.for_inference(params, precision), texture(0, 32, 32)[None]
    traced = jax.jit(shape.pooled).trace(variables, images)
    lines = traced.lower(lowering_platforms=("cuda",)).as_text().splitlines()
    convolutions = [line for line in lines if "stablehlo.convolution" in line]
    assert len(convolutions) == (7 if is_cpu and precision == "float32" else 9)
    assert all(line.endswith("bf16>") == (precision == "bfloat16") for line in convolutions)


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
        load_backbone(str(tmp_path))
