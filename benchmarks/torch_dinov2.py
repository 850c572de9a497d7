"""DINOv2 in eager PyTorch with fused attention, straight from the tensors of `transformers`."""

from collections.abc import Mapping

import torch
from torch.nn import functional

from bsn_jax.encoders.backbones.dinov2 import Shape


def torch_dinov2_pooled(
    shape: Shape, tensors: Mapping[str, torch.Tensor], x: torch.Tensor
) -> torch.Tensor:
    """Returns the class token and the patches' mean, for images × channels × height × width."""

    def weights(layer: str) -> tuple[torch.Tensor, torch.Tensor]:
        return tensors[f"{layer}.weight"], tensors[f"{layer}.bias"]

    def dense(x: torch.Tensor, layer: str) -> torch.Tensor:
        return functional.linear(x, *weights(layer))

    def norm(x: torch.Tensor, layer: str) -> torch.Tensor:
        return functional.layer_norm(x, (shape.width,), *weights(layer), shape.epsilon)

    patches = functional.conv2d(x, *weights("embeddings.patch_embeddings.projection"), shape.patch)
    positions = tensors["embeddings.position_embeddings"]
    grid = positions[:, 1:].unflatten(1, (shape.positions, shape.positions)).permute(0, 3, 1, 2)
    patches += functional.interpolate(grid.float(), patches.shape[2:], mode="bicubic")
    first = (tensors["embeddings.cls_token"] + positions[:, :1]).expand(len(x), -1, -1)
    x = torch.cat([first, patches.flatten(2).transpose(1, 2)], dim=1)
    for block in (f"encoder.layer.{index}" for index in range(shape.depth)):
        normed = norm(x, f"{block}.norm1")
        parts = (
            dense(normed, f"{block}.attention.attention.{n}") for n in ("query", "key", "value")
        )
        heads = (part.unflatten(2, (shape.heads, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        attended = dense(attended, f"{block}.attention.output.dense")
        x = x.addcmul(attended, tensors[f"{block}.layer_scale1.lambda1"])
        hidden = functional.gelu(dense(norm(x, f"{block}.norm2"), f"{block}.mlp.fc1"))
        x = x.addcmul(dense(hidden, f"{block}.mlp.fc2"), tensors[f"{block}.layer_scale2.lambda1"])
    x = norm(x, "layernorm")
    return torch.cat([x[:, 0], x[:, 1:].mean(dim=1)], dim=1)
