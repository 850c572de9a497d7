"""Sound: a spectrogram that depends on neither the recording's gain nor its steady noise.

With P the power in a band, N its steady background and L the loudest power nearby in any band,
a channel is log(1 + max(P − N, 0) / (N + L / 10⁵)). Steady noise, digital silence and a band that
a codec has removed therefore all give about 0.
"""

import logging
import math
from collections.abc import Iterator, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bsn_jax.encoders.config import EncoderConfig
from bsn_jax.encoders.streams.stream import Describer, Features, Parts, Reader, Sample, Span, Stream
from bsn_jax.encoders.views import View
from bsn_jax.media.sound import Sound
from bsn_jax.media.spectra import Analysis, WindowCutter, power_spectra
from bsn_jax.platforms import jit_for_inference

log = logging.getLogger(__name__)

Powers = Float[np.ndarray, "_snippets _slices _bands"]

_KNEE = 0.25
"""The bands are about even below this share of the top frequency, and widen above it."""
_WINDOWS_PER_SAMPLE = 64
_SMOOTHED_WINDOWS, _NOISE_OVER_MINIMUM = 4, 4.0
"""The least power of noise over a few windows is a fraction of its usual power."""
_DYNAMIC_RANGE = 1e5
_SILENCE = 1e-20
_LEAST_HEARD = 0.4
"""The views in training lose the frequencies above this share of the top one, and no more."""


class Spectrogram(Stream):
    """A row has the bands of each slice of its snippet, from early to late and from low to high.

    A sample is a run of snippets, and its vector their power.
    """

    name, version, hears = "spectrogram", 1, True

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self.sound, stride = parts.config.sound.chosen(), self.settings.snippet_seconds
        # Hann windows that overlap by about half miss nothing.
        slice_seconds = stride / self.sound.slices
        self.windows_per_slice = math.ceil(1.9 * slice_seconds / self.sound.window_seconds)
        self.windows_per_snippet = self.sound.slices * self.windows_per_slice
        self.analysis = Analysis(
            self.sound.max_hz, self.sound.window_seconds, stride / self.windows_per_snippet
        )
        self.steady_snippets = max(round(self.sound.steady_seconds / stride), 2)
        self.smoothed_snippets = math.ceil(_SMOOTHED_WINDOWS / self.windows_per_snippet)
        run = min(_WINDOWS_PER_SAMPLE // self.windows_per_snippet, self.steady_snippets // 4)
        self.snippets_per_sample = max(run, 1)

    @staticmethod
    def is_wanted(config: EncoderConfig) -> bool:
        return True

    @property
    def channels(self) -> int:
        return self.sound.slices * self.sound.bands

    @property
    def context_snippets(self) -> int:
        """A row depends on this many snippets on either side."""
        return self.steady_snippets + self.smoothed_snippets + self.steady_snippets // 2

    @property
    def reach(self) -> float:
        snippets = self.context_snippets + self.snippets_per_sample
        return snippets * self.settings.snippet_seconds + self.sound.window_seconds

    def reader(self) -> Reader:
        return _Listener(self)

    def describer(self, batch_size: int) -> Describer:
        program = jit_for_inference(_band_powers, (0,))
        weights = band_weights(self.analysis.bins, self.sound.bands)

        def describe(_: Sequence[Span], samples: list[np.ndarray]) -> np.ndarray:
            # Each channel goes by itself, and every batch is padded, so one program serves all.
            # Their powers are averaged, since the waves themselves could cancel.
            padded = samples + samples[-1:] * (batch_size - len(samples))
            powers = [
                program(self.windows_per_slice, weights, np.stack(channel))
                for channel in zip(*padded, strict=True)
            ]
            return np.mean(powers, axis=0).reshape(batch_size, -1)

        return describe

    def viewed(self, rows: Features, view: View) -> Features:
        places = np.linspace(0, 1, self.sound.bands)
        gains = np.tile(view.hearing.gains(places), self.sound.slices).astype(np.float32)
        return np.log1p(np.expm1(rows) * gains[None])


def band_weights(bins: int, bands: int) -> Float[np.ndarray, "bins bands"]:
    """Returns triangles that each average some bins. None is narrower than a bin."""
    edges = (bins - 1) * _KNEE * np.expm1(np.linspace(0, math.log1p(1 / _KNEE), bands + 2))
    widths = np.maximum((edges[2:] - edges[:-2]) / 2, 1)
    weights = np.maximum(1 - np.abs(np.arange(bins)[:, None] - edges[1:-1]) / widths, 0)
    return (weights / weights.sum(axis=0)).astype(np.float32)


def _band_powers(
    windows_per_slice: int,
    weights: Float[Array, "bins bands"],
    windows: Float[Array, "samples windows size"],
) -> Float[Array, "slices bands"]:
    spectra = power_spectra(windows).reshape(-1, len(weights))
    powers = jnp.matmul(spectra, weights, precision="highest")
    return powers.reshape(-1, windows_per_slice, weights.shape[1]).mean(axis=1)


class _Listener(Reader):
    """Cuts the sound into samples, and holds their powers until their context has come."""

    def __init__(self, stream: Spectrogram) -> None:
        self._stream, self._cutter = stream, WindowCutter(stream.analysis)
        self._sampled = self._heard = 0
        """These count snippets."""
        self._powers = np.empty((0, stream.sound.slices, stream.sound.bands), np.float32)
        self._given = 0
        """The first of the powers have had their rows, and are only context."""

    def sound_samples(self, span: Span, sound: Sound) -> Iterator[Sample]:
        top = self._stream.sound.max_hz
        if not span.start and sound.samples.any() and sound.rate / 2 < _LEAST_HEARD * top:
            message = (
                "This sound ends at %g Hz, but the model listens up to %g. It may miss events."
            )
            log.warning(message, sound.rate / 2, top)
        run, self._heard = self._stream.snippets_per_sample, span.snippets.stop
        self._cutter.add(sound)
        while self._cutter.has(run * self._stream.windows_per_snippet):
            yield self._next_sample(run)

    def last_samples(self) -> Iterator[Sample]:
        self._cutter.close()
        while self._sampled < self._heard:
            yield self._next_sample(self._heard - self._sampled)

    def _next_sample(self, most_snippets: int) -> Sample:
        stream, first = self._stream, self._sampled
        run, stride = stream.snippets_per_sample, stream.settings.snippet_seconds
        windows = self._cutter.take(run * stream.windows_per_snippet)
        self._sampled += min(run, most_snippets)
        span = Span(first * stride, self._sampled * stride, range(first, self._sampled))
        return Sample(span, lambda: windows)

    def rows(self, spans: Sequence[Span], vectors: Float[np.ndarray, "samples width"]) -> Features:
        # Only the very last sample has padding.
        count = sum(len(span.snippets) for span in spans)
        powers = vectors.reshape(-1, *self._powers.shape[1:])[:count]
        self._powers = np.concatenate([self._powers, powers])
        return self.last_rows(len(self._powers) - self._given - self._stream.context_snippets)

    def last_rows(self, count: int) -> Features:
        stream, powers = self._stream, self._powers
        if count <= 0:
            return np.empty((0, stream.channels), np.float32)
        wanted = slice(self._given, end := self._given + count)
        rows = levels(powers, stream.steady_snippets, stream.smoothed_snippets, wanted)
        unneeded = max(end - stream.context_snippets, 0)
        self._powers, self._given = powers[unneeded:], end - unneeded
        return rows.reshape(len(rows), -1)


def levels(powers: Powers, steady: int, smoothed: int, wanted: slice = slice(None)) -> Powers:
    """Applies the equation above, for the `wanted` snippets.

    The background is the highest level that a band never falls below for `steady` snippets around
    the present one. So a shorter event stays whole, however steady it is, and the background
    follows a change of noise from its first moment.
    """
    means = powers.mean(axis=1)
    smoothed = min(smoothed, len(means))
    smooth = sum(means[i : len(means) - smoothed + 1 + i] for i in range(smoothed)) / smoothed
    width = min(steady, len(means) - smoothed + 1)
    lowest = _running(np.minimum, np.asarray(smooth), width)
    noise = _NOISE_OVER_MINIMUM * _highest_nearby(lowest, width + smoothed - 2)
    excess = np.maximum(powers - noise[:, None], 0)
    half = steady // 2
    loudest = _highest_nearby(excess.max(axis=(1, 2))[:, None], 2 * half)[half:-half]
    floor = noise[wanted] + loudest[wanted] / _DYNAMIC_RANGE + _SILENCE
    return np.log1p(excess[wanted] / floor[:, None])


def _highest_nearby(rows: Float[np.ndarray, "n width"], more: int) -> Float[np.ndarray, "_ width"]:
    """Returns `more` rows than it takes: each is the maximum of a row and the `more` before it."""
    margin = np.zeros((more, rows.shape[1]), rows.dtype)
    return _running(np.maximum, np.concatenate([margin, rows, margin]), more + 1)


def _running(
    extreme: np.ufunc, rows: Float[np.ndarray, "n width"], length: int
) -> Float[np.ndarray, "_ width"]:
    """Takes the minimum or the maximum of every run of `length` rows, by doubling the runs."""
    covered = 1
    while step := min(covered, length - covered):
        rows, covered = extreme(rows[:-step], rows[step:]), covered + step
    return rows
