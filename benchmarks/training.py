"""All of `bsn train` with a cold cache: with the first calls of `bsn detect`, or beside a peer."""

import json

from benchmarks.lightning_peer import CONFIGS, lightning_action
from benchmarks.measuring import Row, python_process
from benchmarks.workload import Workload
from bsn_jax import Dataset

_SETS = "hapt", "salads/fold1", "gtea/fold1"


def training_time(work: Workload) -> list[Row]:
    if not work.data:
        return [Row("All of `bsn train`", "needs --data")]
    rows = []
    for name in _SETS:
        folder, scratch = work.data / name, work.scratch / name
        inputs = f"--annotations={folder}/annotations.json", f"--features={folder}/features"
        train = ["-m", "bsn_jax", "train", *inputs, f"--workdir={scratch}/run"]
        detect = ["-m", "bsn_jax", "detect", *inputs, f"--model={scratch}/run"]
        detect += ["--subset=validation", f"--output={scratch}/events.csv"]
        training, first, second, bare = (
            python_process(command, scratch / "cache")[0]
            for command in (train, detect, detect, ["-c", "import jax"])
        )
        what = "Then `bsn detect` on its `validation`, first and second, over `import jax`"
        rows.append(Row(f"All of `bsn train` on `{name}`", f"{training:.0f} s", process=training))
        rows.append(
            Row(what, f"{first / bare:.1f}; {second / bare:.1f}", first, bare, None, second)
        )
    return rows


def training_beside_peer(work: Workload) -> list[Row]:
    """Compares all of `bsn train`, with a cold cache, with lightning-action's training alone."""
    if not work.data:
        return [Row("Training, beside lightning-action", "needs --data")]
    rows = []
    for name in ("hapt", "salads/fold1", "gaze"):
        folder, scratch = work.data / name, work.scratch / "peer" / name
        inputs = f"--annotations={folder}/annotations.json", f"--features={folder}/features"
        train = ["-m", "bsn_jax", "train", *inputs, f"--workdir={scratch}/run"]
        ours, _ = python_process(train, scratch / "cache")
        f1 = json.loads((scratch / "run/metrics.json").read_text())["F1@0.5"]
        data = Dataset.open(folder / "annotations.json", folder / "features")
        for config in CONFIGS:
            peer = lightning_action(data, config, scratch)
            what = f"Training on `{name}`, over lightning-action's {config} config"
            scores = f"F1 {f1:.1f} against {peer.f1:.1f}, or {peer.best_f1:.1f} in hindsight"
            rows.append(Row(what, f"{ours / peer.seconds:.2f}; {scores}", ours, peer.seconds))
    return rows
