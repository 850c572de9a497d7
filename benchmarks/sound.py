"""Scores the default from real sound to events, with the commands that users run.

python -m benchmarks.sound --workdir=DIR [--parts=finch,tenth,hour,videos] -- [flags of bsn train]
"""

import itertools
import json
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from absl import app, flags, logging

import bsn_jax
from benchmarks.measuring import bsn, python_process
from bsn_jax import Dataset, Model
from bsn_jax.caching import enable_cache
from bsn_jax.media.clips import Clip
from bsn_jax.media.decoding import read_sound
from bsn_jax.media.sound import Sound
from bsn_jax.media.writing import sound_writer, video_writer

_DATA = flags.DEFINE_string("data", os.environ.get("BSN_DATA"), "The folder of public data sets.")
_WORKDIR = flags.DEFINE_string("workdir", None, "For the runs and the copies.", required=True)
_SEEDS = flags.DEFINE_integer("seeds", 3, "How many trainings.", 1)
_PARTS = flags.DEFINE_list("parts", "finch,tenth,hour,videos", "What to measure.")
_DEVELOPING = flags.DEFINE_bool(
    "developing", False, "For choosing settings: a fourth of `training`, and other videos."
)
_FPS, _VIDEO_SECONDS, _SIDE, _RATE = 25, 20, 64, 44_100

Figures = dict[str, float]


def _quieter(sound: Sound) -> Sound:
    return sound._replace(samples=np.round(sound.samples * 2**15 / 10) / 2**15)  # In 16 bits.


def _with_noise(decibels: float) -> Callable[[Sound], Sound]:
    """Adds white noise and a hum, each this far below the mean power of the recording."""

    def add(sound: Sound) -> Sound:
        noise = np.random.default_rng(0).normal(size=len(sound.samples))
        hum = np.sqrt(2) * np.sin(2 * np.pi * 1000 * np.arange(len(noise)) / sound.rate)
        level = sound.samples.std() * 10 ** (-decibels / 20)
        return sound._replace(samples=(sound.samples + level * (noise + hum)[:, None]).astype("f"))

    return add


_COPIES: dict[str, tuple[str, int | None, Callable[[Sound], Sound] | None]] = {
    "44.1 kHz": (".wav", 44_100, None),
    "22.05 kHz": (".wav", 22_050, None),
    "16 kHz": (".wav", 16_000, None),
    "20 dB quieter": (".wav", None, _quieter),
    "MP3": (".mp3", None, None),
    "noise at -20 dB": (".wav", None, _with_noise(20)),
    "noise at -10 dB": (".wav", None, _with_noise(10)),
}
"""Each has its ending, its rate, and what else is done to it."""


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    enable_cache()
    if not _DATA.value:
        raise app.UsageError("Give --data, or set BSN_DATA.", exitcode=2)
    parts = {"finch": _finch, "tenth": _tenth, "hour": _hour, "videos": _videos}
    Path(_WORKDIR.value).mkdir(parents=True, exist_ok=True)
    for part in _PARTS.value:
        runs = [parts[part](Path(_WORKDIR.value), seed, argv[1:]) for seed in range(_SEEDS.value)]
        print(part, *argv[1:])
        for name in runs[0]:
            values = [run[name] for run in runs]
            listed = ", ".join(f"{value:.2f}" for value in values)
            print(f"  {name:36}{np.mean(values):7.2f}   ({listed})", flush=True)


def _songs() -> Path:
    return Path(str(_DATA.value)) / "finch/audio"


def _trained(run: Path, seed: int, more: list[str], every: int = 1) -> tuple[Model, Dataset]:
    """Trains on every `every`th song, and returns the model with the songs to score on."""
    database = json.loads((_songs().parent / "annotations.json").read_text())["database"]
    training, scored = (
        sorted(name for name, song in database.items() if song["subset"] == subset)
        for subset in ("training", "validation")
    )
    if _DEVELOPING.value:
        training, scored = sorted(set(training) - set(training[::4])), training[::4]
    # Each seed has other songs, and none has more than its share.
    training = training[seed % every :: every][: len(training) // every]
    kept = {name: database[name] | {"subset": "training"} for name in training}
    kept |= {name: database[name] | {"subset": "validation"} for name in scored}
    (truth := run.with_suffix(".json")).write_text(json.dumps({"database": kept}))
    data = f"--annotations={truth}", f"--audio={_songs()}"
    bsn("train", *data, f"--workdir={run}", f"--seed={seed}", *more)
    return bsn_jax.load(run), Dataset.open(truth, audio=_songs()).subset("validation")


def _f1(model: Model, data: Dataset) -> float:
    return bsn_jax.evaluate(data, model.detect_all(data))["F1@0.5"]


def _whole(clip: Clip) -> Sound:
    return Sound.joined([*read_sound(clip)])


def _finch(work: Path, seed: int, more: list[str]) -> Figures:
    model, data = _trained(work / f"finch_{seed}", seed, more)
    figures = {"F1": _f1(model, data)}
    for kind, (ending, rate, change) in _COPIES.items():
        for name in data.ids:
            sound = _whole(data.clips[name])
            with sound_writer(work / kind / f"{name}{ending}", rate) as write:
                write(change(sound) if change else sound)
        copies = Dataset.open(data.annotation_paths, audio=work / kind).subset("validation")
        figures[f"F1, {kind}"] = _f1(model, copies)
    noise = np.random.default_rng(0).normal(0, 0.1, (600 * _RATE, 1)).astype(np.float32)
    with sound_writer(work / "noise.wav") as write:
        write(Sound(noise, _RATE))
    return figures | {"events in 10 minutes of noise": len(model.detect(work / "noise.wav").scores)}


def _tenth(work: Path, seed: int, more: list[str]) -> Figures:
    return {"F1": _f1(*_trained(work / f"tenth_{seed}", seed, more, every=10))}


def _hour(work: Path, seed: int, more: list[str]) -> Figures:
    """Times the whole command on the scored songs, repeated for an hour. The cache is warm."""
    _, data = _trained(run := work / f"finch_{seed}", seed, more)
    songs = [(_whole(data.clips[video.id]), video) for video in data.videos]
    rows, seconds = [], 0.0
    with sound_writer(path := work / "hour.flac") as write:
        for sound, video in itertools.cycle(songs):
            if seconds >= 3600:
                break
            write(sound)
            rows += [(seconds + start, seconds + end, label) for start, end, label in video.rows()]
            seconds += sound.seconds
    output = work / "hour.csv"
    command = ["-m", "bsn_jax", "detect", f"--model={run}", f"--audio={path}", f"--output={output}"]
    (cold, _), (warm, memory) = (python_process(command, work / "cache") for _ in range(2))
    return {
        "× real time": seconds / warm,
        "× real time, the first time": seconds / cold,
        "peak memory in GB": memory / 1e9,
        "F1": bsn_jax.evaluate(Dataset.from_arrays(None, {"hour": rows}), output)["F1@0.5"],
    }


def _videos(work: Path, seed: int, more: list[str]) -> Figures:
    """Finds beeps that cannot be seen, and a square that lights up without a sound."""
    folder, truth = work / "videos", work / "videos.json"
    if not truth.exists():
        database = {f"{n}": _generated(folder / f"{n}.mp4", n) for n in range(12)}
        truth.write_text(json.dumps({"database": database}))
    run, inputs = work / f"videos_{seed}", (f"--videos={folder}", f"--audio={folder}")
    bsn("train", f"--annotations={truth}", *inputs, f"--workdir={run}", f"--seed={seed}", *more)
    data = Dataset.open(truth, videos=folder, audio=folder).subset("validation")
    found, figures = bsn_jax.load(run).detect_all(data), {}
    for label in ("beep", "flash"):
        errors = np.array(
            [
                min(np.abs(rows - (start, end)).max(axis=1), default=np.inf) * _FPS
                for video in data.videos
                for rows in [
                    found[video.id].segments[[k == label for k in found[video.id].labels or ()]]
                ]
                for start, end, name in video.rows()
                if name == label
            ]
        )
        figures[f"{label}, F1"] = bsn_jax.evaluate(data.of_classes([label]), found)["F1@0.5"]
        figures[f"{label}, % with both ends within a frame"] = 100 * float(np.mean(errors <= 1))
        figures[f"{label}, the worse end in frames, median"] = float(np.median(errors))
    return figures


def _generated(path: Path, number: int) -> dict[str, object]:
    """Writes a video with AAC sound, and returns its entry in the annotations."""
    rng, rows, start = np.random.default_rng([number, not _DEVELOPING.value]), [], 0.5
    times = np.arange(_VIDEO_SECONDS * _RATE) / _RATE
    samples = rng.normal(0, 0.01, len(times))
    images = np.tile(
        rng.integers(40, 120, (_SIDE, _SIDE, 3), np.uint8), (_VIDEO_SECONDS * _FPS, 1, 1, 1)
    )
    while (end := start + rng.uniform(0.3, 1)) < _VIDEO_SECONDS:
        if rng.random() < 0.5:
            samples += (
                0.1
                * np.sin(2 * np.pi * rng.uniform(800, 1200) * times)
                * (start <= times)
                * (times < end)
            )
            rows.append({"segment": [start, end], "label": "beep"})
        else:
            first, last = round(start * _FPS), round(end * _FPS)
            images[first:last, 20:44, 20:44] = 230
            rows.append({"segment": [first / _FPS, last / _FPS], "label": "flash"})
        start = end + rng.uniform(0.3, 1.2)
    sound = Sound(samples[:, None].astype(np.float32), _RATE)
    with video_writer(path) as write:
        for index, image in enumerate(images):
            span = index / _FPS, (index + 1) / _FPS
            write(image, *span, sound=sound.between(*span))
    subset = "training" if number < 8 else "validation"
    return {"subset": subset, "duration": _VIDEO_SECONDS, "annotations": rows}


if __name__ == "__main__":
    app.run(main)
