"""Recordings as waves, and waves as spectrograms."""

import os
import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy import fft, signal
from scipy.io import wavfile

from tercet.core.arrays import Array
from tercet.core.errors import DataError
from tercet.deep.inputs.image_files import files_in

N_BANDS = 40
FRAMES_A_SECOND = 100


class Wave(NamedTuple):
    samples: Array  # of one channel, from -1 to 1
    rate: int

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate

    def at(self, rate: int) -> Array:
        return np.asarray(signal.resample_poly(self.samples, rate, self.rate), np.float32)


def waves_in(X: Any, sample_rate: int | None) -> list[Wave]:
    """Read a folder, or a list of WAV files, of (samples, rate), or of samples at `sample_rate`."""
    items = files_in(X, [".wav"]) if isinstance(X, str | os.PathLike) else X
    if not hasattr(items, "__len__") or not len(items):
        raise DataError("X must be a folder, or a list of WAV files or of arrays of samples.")
    return [_wave(item, sample_rate, at) for at, item in enumerate(items)]


def _wave(item: Any, rate: int | None, at: int) -> Wave:
    name = f"Recording {at:,}"
    if isinstance(item, str | os.PathLike):
        name = os.fspath(item)
        try:
            with warnings.catch_warnings(action="ignore", category=wavfile.WavFileWarning):
                rate, item = wavfile.read(name)  # it warns of chunks that hold no sound
        except Exception as error:  # SciPy raises many kinds on a damaged file
            raise DataError(f"Cannot read {name} as a WAV file: {error}") from None
    elif isinstance(item, tuple) and len(item) == 2:
        item, rate = item
    samples = np.asarray(item)
    if samples.ndim not in (1, 2) or samples.dtype.kind not in "iuf" or not samples.size:
        raise DataError(f"{name} holds no samples. X is a list, even for one recording.")
    if not (isinstance(rate, int | np.integer) and 1000 <= rate <= 10**6):
        raise DataError(f"{name} needs its samples a second: give sample_rate, or (samples, rate).")
    if samples.dtype.kind != "f":
        limits = np.iinfo(samples.dtype if samples.itemsize < 8 else np.int16)
        samples = (samples - (limits.max + limits.min + 1) / 2) / (
            (limits.max - limits.min + 1) / 2
        )
    if not np.isfinite(samples).all():
        raise DataError(f"{name} holds NaN or infinity.")
    samples = samples.mean(axis=int(np.argmin(samples.shape))) if samples.ndim == 2 else samples
    return Wave(samples.astype(np.float32), int(rate))


def spectrograms(waves: list[Wave], rate: int) -> list[Array]:
    """Return log energies (frames, bands) on the mel scale, the same at any loudness."""
    size, hop = rate // 40, rate // FRAMES_A_SECOND
    window, length = np.hanning(size).astype(np.float32), fft.next_fast_len(2 * size)
    mels = np.log1p(fft.rfftfreq(length, 1 / rate) / 700)
    centers, spacing = np.linspace(0, mels[-1], N_BANDS + 2, retstep=True)
    triangles = np.maximum(1 - np.abs(mels[:, None] - centers[1:-1]) / spacing, 0)
    found = []
    for wave in waves:
        samples = wave.at(rate)
        samples = np.pad(samples - samples.mean(), size // 2 + 1)
        frames = np.lib.stride_tricks.sliding_window_view(samples, size)[::hop]
        energies = np.abs(fft.rfft(frames * window, length)) ** 2 @ triangles
        logs = np.log(energies / (energies.max() or 1) + 1e-6)
        found.append(((logs - logs.mean()) / 3).astype(np.float32))
    return found
