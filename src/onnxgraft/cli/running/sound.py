"""Reading sound files."""

from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from onnxgraft.cli.running.resampling import KaldiResampler
from onnxgraft.errors import GraftError
from onnxgraft.ir import Array
from onnxgraft.jobs.runtime import optional_module

_BLOCK_SECONDS = 4
# Headers that claim rates outside these are damaged, and resampling them would take for ever.
_RATES = range(1000, 1_000_001)


def read_sound(file: IO[bytes], sample_rate: float, *, as_kaldi: bool) -> Iterator[Array]:
    """The sound in blocks, mixed down and resampled."""
    soundfile = optional_module("soundfile")
    try:
        with soundfile.SoundFile(file) as sound:
            resampler, ended = _resampler(sound.samplerate, sample_rate, as_kaldi), False
            while not ended:
                block = sound.read(_BLOCK_SECONDS * min(sound.samplerate, 48000), "float32", always_2d=True)
                mono, ended = block.mean(axis=1, dtype=np.float32), not len(block)
                yield resampler.resample_chunk(mono, last=ended) if resampler else mono
    except soundfile.LibsndfileError as error:
        reason = error.error_string.rstrip(".")
        raise GraftError(f"it cannot be read as sound ({reason}); use WAV, FLAC, Ogg or MP3") from None


def _resampler(source_rate: int, target_rate: float, as_kaldi: bool) -> Any:
    if source_rate == target_rate:
        return None
    if source_rate not in _RATES:
        raise GraftError(f"its header claims {source_rate:,} samples a second: the file is damaged")
    if as_kaldi:
        return KaldiResampler(source_rate, int(target_rate))
    return optional_module("soxr").ResampleStream(source_rate, target_rate, 1)
