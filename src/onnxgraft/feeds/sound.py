"""Reading sound files."""

import contextlib
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.feeds.resampling import KaldiResampler
from onnxgraft.ir import Array
from onnxgraft.runtime.session import optional_module

_BLOCK_SAMPLES = 2**16
# Headers that claim rates outside these are damaged, and resampling them would take for ever.
_RATES = range(1000, 1_000_001)
# Programs that write WAV to a pipe claim at least this many bytes.
UNKNOWN_SIZE = 0x7FFF0000
_HEADER_BYTES = 4096
_FORMATS = "use WAV, FLAC, Ogg or MP3"


def read_sound(file: IO[bytes], sample_rate: float, *, as_kaldi: bool, channel: int | None = None) -> Iterator[Array]:
    """The sound in blocks, resampled. Without a `channel`, Kaldi takes the first, and others mix all down."""
    channel = 0 if channel is None and as_kaldi else channel
    soundfile, name = optional_module("soundfile"), str(getattr(file, "name", ""))
    if name.lower().endswith(".raw"):
        raise GraftError(f"raw sound does not say its rate and its encoding; {_FORMATS}")
    try:
        with _with_open_length(file) as source, soundfile.SoundFile(source) as sound:
            if channel is not None and not 0 <= channel < sound.channels:
                raise GraftError(f"there is no channel {channel}: the sound has {sound.channels}, counted from 0")
            # Else it seeks after each block, at which the MP3 decoder prints errors.
            sound.seekable = lambda: False
            sizes = re.search(r"(?m)^data : (\d+) \(should be (\d+)\)", sound.extra_info)
            if sizes and int(sizes[2]) < int(sizes[1]) < UNKNOWN_SIZE:
                message = f"{name}: the sound is cut short, at {sizes[2]} of {sizes[1]} bytes"
                warnings.warn(message, GraftWarning, stacklevel=1)
            resampler, ended = _resampler(sound.samplerate, sample_rate, as_kaldi), False
            while not ended:
                block = sound.read(_BLOCK_SAMPLES, "float32", always_2d=True)
                if not np.isfinite(block).all():
                    raise GraftError("some of its samples are not finite: the file is damaged")
                mono = block.mean(axis=1, dtype=np.float32) if channel is None else block[:, channel].copy()
                ended = not len(block)
                yield resampler.resample_chunk(mono, last=ended) if resampler else mono
    except soundfile.LibsndfileError as error:
        raise GraftError(f"it cannot be read as sound ({error.error_string.rstrip('.')}); {_FORMATS}") from None


@contextlib.contextmanager
def _with_open_length(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """A program that writes WAV to a pipe may claim 0 bytes. Kaldi then reads to the end, and libsndfile nothing."""
    start, head = file.tell(), file.read(_HEADER_BYTES)
    file.seek(start)
    header = re.match(rb"RIFF(....)WAVE.*?data(....)", head, re.DOTALL)
    if header is None or bytes(4) not in header.groups():
        yield file
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        for group in (1, 2):
            copy.seek(header.start(group))
            copy.write(b"\xff" * 4)
        copy.seek(0)
        yield copy


def _resampler(source_rate: int, target_rate: float, as_kaldi: bool) -> Any:
    if source_rate == target_rate:
        return None
    if source_rate not in _RATES:
        raise GraftError(f"its header claims {source_rate:,} samples a second: the file is damaged")
    if as_kaldi:
        return KaldiResampler(source_rate, int(target_rate))
    return optional_module("soxr").ResampleStream(source_rate, target_rate, 1)
