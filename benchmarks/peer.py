"""The other side: mmaction2's own functions, loaded by path, and eager PyTorch for the networks."""

import functools
import importlib
import importlib.metadata
import sys
import time
import types
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

Weights = dict[str, dict[str, np.ndarray]]


@functools.cache
def mmaction(folder: str, name: str) -> Any:
    """One file of mmaction2, as a member of an empty package, so that none of the rest loads."""
    package = types.ModuleType(f"mmaction_{folder.replace('/', '_')}")
    distribution = importlib.metadata.distribution("mmaction2")
    package.__path__ = [str(distribution.locate_file(f"mmaction/{folder}"))]
    sys.modules.setdefault(package.__name__, package)
    vars(np).setdefault("trapz", np.trapezoid)
    return importlib.import_module(f"{package.__name__}.{name}")


def soft_nms(rows: np.ndarray, margin: float = 0.0) -> np.ndarray:
    utils = mmaction("models/localizers/utils", "proposal_utils")
    return utils.soft_nms(rows, 0.75, 0.65 + margin, 0.9 + margin, 100)[:100]


class Stages(NamedTuple):
    """What the peer computed for one video. Times are fractions of the video."""

    candidates: np.ndarray
    """Start, end, p_start, p_end, their product, and two labels for training."""
    bsp: np.ndarray
    confidence: np.ndarray
    seconds: float
    """Without the time to write the file that passes the candidates on."""


def propose(name: str, curves: Path, scratch: Path, pem: Weights) -> Stages:
    """From a video's curves to 100 proposals."""
    utils = mmaction("models/localizers/utils", "bsn_utils")
    info = {"video_name": name, "annotations": [{"segment": [0, 1]}]}
    info |= dict.fromkeys(("duration_frame", "duration_second", "feature_frame"), 1)  # type: ignore[arg-type]
    began = time.perf_counter()
    found = utils.generate_candidate_proposals([0], [info], curves, 100, 0.5)[name]
    spent = time.perf_counter() - began
    np.savetxt(scratch / f"{name}.csv", found, delimiter=",", header="candidates")
    began = time.perf_counter()
    bsp, found = utils.generate_bsp_feature([0], [info], curves, scratch)[name], found[:1000]
    with torch.inference_mode():
        hidden = torch.relu(0.1 * _dense(torch.from_numpy(bsp).float(), pem["fc1"]))
        confidence = torch.sigmoid(0.1 * _dense(hidden, pem["fc2"])).numpy()[:, 0]
    soft_nms(np.column_stack([found[:, :2], found[:, 4] * confidence]))
    return Stages(found, bsp, confidence, spent + time.perf_counter() - began)


def propose_many(names: list[str], curves: Path, scratch: Path, pem: Weights) -> float:
    """The seconds that one of several processes spends on its videos."""
    torch.set_num_threads(1)
    return sum(propose(name, curves, scratch, pem).seconds for name in names)


def area_under_recall(truths: dict[str, np.ndarray], proposals: dict[str, np.ndarray]) -> float:
    accuracy = mmaction("evaluation/functional", "accuracy")
    total = sum(map(len, proposals.values()))
    return accuracy.average_recall_at_avg_proposals(truths, proposals, total, 100)[-1]


def tem(weights: Weights, device: str) -> torch.nn.Module:
    """TEM with the given weights, without the logits' scale."""
    layers: list[torch.nn.Module] = []
    for name in ("conv1", "conv2", "conv3"):
        kernel = weights[name]["kernel"]
        kernel = kernel.reshape(-1, *kernel.shape[-2:])
        convolution = torch.nn.Conv1d(kernel.shape[1], kernel.shape[2], len(kernel), padding="same")
        values = {"weight": kernel.T, "bias": weights[name]["bias"]}
        convolution.load_state_dict({key: torch.tensor(value) for key, value in values.items()})
        layers += [convolution, torch.nn.ReLU()]
    return torch.nn.Sequential(*layers[:-1]).to(device)


def train_epoch(
    network: torch.nn.Module, optimizer: torch.optim.Optimizer, batches: list[Any]
) -> float:
    """Bare steps, on batches and labels that are ready on the device."""
    for features, labels in batches:
        optimizer.zero_grad()
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            0.01 * network(features), labels
        )
        loss.backward()
        optimizer.step()
    return loss.item()


def _dense(x: torch.Tensor, layer: dict[str, np.ndarray]) -> torch.Tensor:
    return torch.addmm(torch.from_numpy(layer["bias"]), x, torch.from_numpy(layer["kernel"]))
