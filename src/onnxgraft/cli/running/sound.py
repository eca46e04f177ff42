"""Reading sound files."""

from collections.abc import Iterator
from typing import IO

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.ir import Array
from onnxgraft.jobs.runtime import optional_module

_BLOCK_SECONDS = 4
# Headers that claim rates outside these are damaged, and resampling them would take for ever.
_RATES = range(1000, 1_000_001)


def read_sound(file: IO[bytes], sample_rate: float) -> Iterator[Array]:
    """The sound in blocks, mixed down and resampled."""
    soundfile = optional_module("soundfile")
    try:
        with soundfile.SoundFile(file) as sound:
            if sound.samplerate == sample_rate:
                resampler = None
            elif sound.samplerate in _RATES:
                resampler = optional_module("soxr").ResampleStream(sound.samplerate, sample_rate, 1)
            else:
                raise GraftError(f"its header claims {sound.samplerate:,} samples a second: the file is damaged")
            ended = False
            while not ended:
                block = sound.read(_BLOCK_SECONDS * min(sound.samplerate, 48000), "float32", always_2d=True)
                mono, ended = block.mean(axis=1, dtype=np.float32), not len(block)
                yield resampler.resample_chunk(mono, last=ended) if resampler else mono
    except soundfile.LibsndfileError as error:
        reason = error.error_string.rstrip(".")
        raise GraftError(f"it cannot be read as sound ({reason}); use WAV, FLAC, Ogg or MP3") from None
