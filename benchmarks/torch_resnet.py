"""The ResNet in eager PyTorch, straight from a file's tensors: the reference and the peer."""

from collections.abc import Mapping

import torch
from torch.nn import functional


def torch_maps(tensors: Mapping[str, torch.Tensor], x: torch.Tensor) -> list[torch.Tensor]:
    """Returns the map after each stage, for images × channels × height × width."""

    def layer(x: torch.Tensor, conv: str, norm: str, stride: int = 1) -> torch.Tensor:
        kernel = tensors[f"{conv}.weight"]
        x = functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2)
        names = "running_mean", "running_var", "weight", "bias"
        return functional.batch_norm(x, *(tensors[f"{norm}.{name}"] for name in names))

    maps = [x := functional.max_pool2d(layer(x, "conv1", "bn1", 2).relu_(), 3, 2, 1)]
    for stage in range(1, 5):
        index = 0
        while f"{(block := f'layer{stage}.{index}')}.conv1.weight" in tensors:
            stride = 2 if stage > 1 and index == 0 else 1
            strides = (1, stride, 1) if f"{block}.conv3.weight" in tensors else (stride, 1)
            branch = x
            for n, step in enumerate(strides, start=1):
                branch = layer(branch, f"{block}.conv{n}", f"{block}.bn{n}", step)
                branch = branch.relu_() if n < len(strides) else branch
            if f"{block}.downsample.0.weight" in tensors:
                x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
            x, index = branch.add_(x).relu_(), index + 1
        maps.append(x)
    return maps


def torch_resnet_pooled(tensors: Mapping[str, torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    """Returns the features of the default encoder's appearance stream."""
    *_, third, last = torch_maps(tensors, x)
    return torch.cat([last.mean(dim=(2, 3)).sqrt(), third.mean(dim=(2, 3))], dim=1)
