"""Peak memory of a streamed training, on ActivityNet's number of videos and on ten times that."""

import json

import numpy as np

from benchmarks.measuring import Row, python_process
from benchmarks.workload import Workload

_VIDEOS_PER_VALIDATION_VIDEO = 19_228 / 4728
_CHANNELS = 32
_BRIEF = {
    "default": ["grid.steps=400", "grid.prior_steps=100"],
    "activitynet_paper": [
        "tem.hidden=32",
        "tem.schedule.epochs=1",
        "pem.schedule.epochs=1",
        "pem.hidden=32",
    ],
}


def streamed_memory(work: Workload) -> list[Row]:
    folder, examples = work.scratch / "streamed", work.examples(work.count)
    folder.mkdir()
    usual, database = round(_VIDEOS_PER_VALIDATION_VIDEO * work.count), {}
    for index in range(10 * usual):
        example, video = examples[index % work.count], work.videos[index % work.count]
        np.save(folder / f"{index}.npy", example.values[:][:, :_CHANNELS].astype(np.float16))
        instances = [{"segment": segment} for segment in video.segments.tolist()]
        database[str(index)] = {"duration": video.timing.duration, "annotations": instances}
        if len(database) in (usual, 10 * usual):
            (work.scratch / f"{len(database)}.json").write_text(json.dumps({"database": database}))
    rows = []
    for recipe, changes in _BRIEF.items():
        peaks = []
        for count in (usual, 10 * usual):
            command = ["-m", "bsn_jax", "train", f"--config={recipe}", "--memory_gb=0"]
            command += [f"--annotations={work.scratch}/{count}.json", f"--features={folder}"]
            command += [
                f"--workdir={work.scratch}/{recipe}{count}",
                *(f"--set={c}" for c in changes),
            ]
            whole, peak = python_process(command, work.scratch / f"cache{count}")
            peaks.append(peak / 1e9)
        what = f"Peak memory, `{recipe}`, {10 * usual:,} videos over {usual:,}"
        rows.append(
            Row(
                what,
                f"{peaks[1] / peaks[0]:.2f}: {peaks[1]:.2f} GB over {peaks[0]:.2f}",
                process=whole,
            )
        )
    return rows
