"""All of `bsn train` with a cold cache, and the first calls of `bsn detect` after it."""

from benchmarks.measuring import Row, python_process
from benchmarks.workload import Workload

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
