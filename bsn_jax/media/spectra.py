"""Cuts sound of any rate into windows at one rate, and measures the power at each frequency."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from bsn_jax.media.sound import Sound

Windows = Float[np.ndarray, "_channels _windows _size"]
_PROBE_SIZE, _PROBE_BINS = 256, 4
_RARELY, _ABOVE_USUAL, _BELOW_PEAK = 0.995, 40, 1e-6
"""A frequency is in use if it is sometimes far louder than usual, and within 60 dB of the peak."""
_LARGEST_SHRINKING = 256


class Analysis(NamedTuple):
    """Window i has its centre at (i + ½) × `hop_seconds`. Its spectrum runs from 0 to `max_hz`."""

    max_hz: float
    window_seconds: float
    hop_seconds: float

    @property
    def rate(self) -> int:
        return round(2 * self.max_hz)

    @property
    def size(self) -> int:
        """The samples in a window."""
        return max(round(self.window_seconds * self.rate), 4)

    @property
    def bins(self) -> int:
        return _transform_size(self.size) // 2 + 1


def power_spectra(windows: Float[Any, "*batch size"]) -> Float[Any, "*batch bins"]:
    """Applies a Hann window and a Fourier transform. It takes NumPy or JAX arrays."""
    size, xp = windows.shape[-1], windows.__array_namespace__()
    taper = np.sin(np.pi * (np.arange(size) + 0.5) / size).astype(np.float32) ** 2
    tapered = windows * taper.reshape((1,) * (windows.ndim - 1) + (size,))
    spectra = xp.fft.rfft(tapered, n=_transform_size(size))
    return spectra.real**2 + spectra.imag**2


def _transform_size(size: int) -> int:
    return 2 ** math.ceil(math.log2(size))


class WindowCutter:
    """Takes one recording's sound in parts, and gives its windows in order.

    A window that would reach past an end is moved inside, since any padding is heard as a click.
    """

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._hop = analysis, 0.0
        self._resamplers: list[_Resampler] = []
        self._parts: list[np.ndarray] = []
        self._first = self._end = self._taken = 0
        """The parts hold the samples between the first two. The third counts windows."""

    def add(self, sound: Sound) -> None:
        if not self._resamplers:
            rate, wanted = max(round(sound.rate), 1), self._analysis.rate
            self._resamplers = [_Resampler(rate, wanted) for _ in range(sound.samples.shape[1])]
            # Only whole rates can be converted, and the rest must not add up over hours.
            self._hop = self._analysis.hop_seconds * wanted * sound.rate / rate
        channels = zip(self._resamplers, sound.samples.T, strict=True)
        self._append([resampler.convert(samples) for resampler, samples in channels])

    def close(self) -> None:
        """Ends the sound. Any number of windows can then be taken."""
        self._append([resampler.convert(None) for resampler in self._resamplers])

    def has(self, count: int) -> bool:
        """Says whether the samples of the next `count` windows have all come."""
        size, centre = self._analysis.size, (self._taken + count - 0.5) * self._hop
        return max(centre + size / 2 + 1, size) <= self._end  # The 1 covers rounding.

    def take(self, count: int) -> Windows:
        size, samples = self._analysis.size, self._joined()
        centres = (self._taken + np.arange(count + 1) + 0.5) * self._hop
        if (lacking := size - samples.shape[1]) > 0:  # The whole sound is shorter than a window.
            samples = np.pad(samples, [(0, 0), (0, lacking)])
        starts = np.round(centres - size / 2).astype(int) - self._first
        starts = starts.clip(0, samples.shape[1] - size)
        self._parts, self._first = [samples[:, starts[-1] :]], self._first + int(starts[-1])
        self._taken += count
        return np.lib.stride_tricks.sliding_window_view(samples, size, axis=1)[:, starts[:-1]]

    def _append(self, channels: list[np.ndarray]) -> None:
        self._parts.append(np.stack(channels))
        self._end += len(channels[0])

    def _joined(self) -> Float[np.ndarray, "channels time"]:
        return self._parts[0] if len(self._parts) == 1 else np.hstack(self._parts)


class _Resampler:
    """Converts one channel's rate, with no delay."""

    def __init__(self, rate: int, wanted: int) -> None:
        import av  # An encoder can be loaded without the `video` extra.

        self._rate, self._is_needed = rate, rate != wanted
        self._resampler, self._frame_of = av.AudioResampler(rate=wanted), av.AudioFrame.from_ndarray

    def convert(self, samples: Float[np.ndarray, "time"] | None) -> Float[np.ndarray, "converted"]:
        """Takes the next samples, or None at the end."""
        nothing, frame = np.empty(0, np.float32), None
        if samples is not None:
            if not (self._is_needed and len(samples)):
                return samples
            frame = self._frame_of(np.ascontiguousarray(samples[None]), "flt", "mono")
            frame.sample_rate = self._rate
        return np.hstack([nothing, *(f.to_ndarray()[0] for f in self._resampler.resample(frame))])


def spectrogram(
    sounds: Iterable[Sound], analysis: Analysis, block: int
) -> Iterator[Float[np.ndarray, "_windows _bins"]]:
    """Yields the power of the windows that cover the sound, `block` at a time, with NumPy."""
    cutter, seconds, done = WindowCutter(analysis), 0.0, 0
    for sound in sounds:
        cutter.add(sound)
        seconds += sound.seconds
        while cutter.has(block):
            done += block
            yield power_spectra(cutter.take(block)).mean(axis=0)
    if (rest := math.ceil(seconds / analysis.hop_seconds) - done) > 0:
        cutter.close()
        yield power_spectra(cutter.take(rest)).mean(axis=0)


def bandwidth(sound: Sound) -> float:
    """Finds the frequency in Hz above which nothing happens, to the half octave above it.

    If that is a small part of the spectrum, it looks again at a lower rate, in longer windows.
    """
    top = sound.rate / 2
    while top > sound.rate / 2 / _LARGEST_SHRINKING and sound.seconds:
        seconds = _PROBE_SIZE / (2 * top)
        power = np.vstack([*spectrogram([sound], Analysis(top, seconds, seconds), 1024)])
        power = power[:, 1:].reshape(len(power), -1, _PROBE_BINS).mean(axis=2)
        usual, loud = np.quantile(power, [0.1, _RARELY], axis=0)
        is_used = (loud > _ABOVE_USUAL * usual) & (loud > _BELOW_PEAK * loud.max())
        if not is_used.any():
            break
        found = top * (np.flatnonzero(is_used)[-1] + 1) / len(is_used)
        top, before = min(1000 * 2 ** (math.ceil(2 * math.log2(found / 1000)) / 2), top), top
        if top > before / 4:
            break
    return float(round(top))
