"""A small synthetic data set, for the demo and the tests."""

import numpy as np

from bsn_jax.data.files import AnyPath, replacing, write_json

_LABELS = ("jump", "throw", "wave")
_SNIPPET_SECONDS = 0.5


def write_synthetic(
    folder: AnyPath, videos: int = 60, channels: int = 16, snippets: int = 250, seed: int = 0
) -> None:
    """Writes `annotations.json` and `features/`: noise, plus one pattern for each class of action.

    Videos have up to `snippets` snippets. Every fourth is in `validation`, the rest in `training`.
    """
    rng = np.random.default_rng(seed)
    patterns = rng.normal(size=(len(_LABELS), channels))
    patterns *= 3 / np.linalg.norm(patterns, axis=1, keepdims=True)
    database = {}
    for index in range(videos):
        length = int(rng.integers(snippets * 3 // 5, snippets + 1))
        features = rng.normal(size=(length, channels))
        instances = []
        start = rng.uniform(0, 20)
        while (end := start + rng.uniform(5, 30)) < length:
            label = rng.integers(len(_LABELS))
            steps = np.arange(length)
            share = (np.minimum(steps + 1, end) - np.maximum(steps, start)).clip(0, 1)
            features += share[:, None] * patterns[label]
            segment = [round(time * _SNIPPET_SECONDS, 2) for time in (start, end)]
            instances.append({"segment": segment, "label": _LABELS[label]})
            start = end + rng.uniform(6, 40)
        name = f"synthetic_{index:03}"
        with replacing(folder / "features" / f"{name}.npy") as scratch:
            np.save(scratch, features.astype(np.float32))
        database[name] = {
            "subset": "validation" if index % 4 == 3 else "training",
            "duration": length * _SNIPPET_SECONDS,
            "annotations": instances,
        }
    write_json(folder / "annotations.json", {"version": "synthetic", "database": database})
