"""Reading sound files."""

import io
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import IO, Any, Final, Literal, TypeAlias

import numpy as np

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.feeds.resampling import RATES, KaldiResampler
from onnxgraft.ir import Array
from onnxgraft.runtime.session import optional_module

MIXED: Final = "mixed"
# Without one, Kaldi's models get the first, as in Kaldi, and others all, mixed.
Channel: TypeAlias = int | Literal["mixed"] | None

_BLOCK_SAMPLES = 2**16
# Programs that write WAV to a pipe claim 0 bytes, or at least this many.
UNKNOWN_SIZE = 0x7FFF0000
_HEADER_BYTES = 4096
_FORMATS = "use WAV, FLAC, Ogg, MP3, M4A, MP4 or WebM"
# FFmpeg's other readers include playlists, which open further files, and raw sound, whose rate they guess.
_CONTAINERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,avr,caf,flac,flv,iff,ircam,matroska,mov,mp3,mpeg,mpegts,nistsphere,ogg,pvf,voc,"
    "w64,wav,wv"
)


def read_sound(file: IO[bytes], sample_rate: float, *, as_kaldi: bool, channel: Channel = None) -> Iterator[Array]:
    """The sound in blocks, mono and resampled."""
    av, name = optional_module("av"), str(getattr(file, "name", ""))
    if name.lower().endswith(".raw"):
        raise GraftError(f"raw sound does not say its rate and its encoding; {_FORMATS}")
    _check_wav_size(file, name)
    try:
        options = {"format_whitelist": _CONTAINERS}
        with av.open(file, "r", container_options=options, metadata_errors="ignore") as container:
            # Files that were joined may differ in their rate and their channels.
            for (rate, *_), frames in itertools.groupby(_frames(container, name), _form):
                blocks = _blocks(frames)
                mono = (
                    _first_channel(blocks, name)
                    if channel is None and as_kaldi
                    else (_mono(b, channel) for b in blocks)
                )
                if resampler := _resampler(rate, sample_rate, as_kaldi):
                    yield from (resampler.resample_chunk(block, last=False) for block in mono)
                    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
                else:
                    yield from mono
    except av.FFmpegError as error:
        raise GraftError(f"it cannot be read as sound ({error.strerror}); {_FORMATS}") from None
    yield np.zeros(0, np.float32)


def _frames(container: Any, name: str) -> Iterator[Any]:
    if (stream := container.streams.best("audio")) is None or stream.codec_context is None:
        raise GraftError(f"it holds no sound that can be read; {_FORMATS}")
    is_damaged, samples = False, 0
    for packet in container.demux(stream):
        try:
            frames = packet.decode()
        except optional_module("av").InvalidDataError:
            # Where MP3 files were joined, their tags lie between the frames.
            is_damaged |= not re.match(rb"ID3|TAG", bytes(packet))
        else:
            samples += sum(frame.samples for frame in frames)
            yield from frames
    if is_damaged and not samples:
        raise GraftError(f"it cannot be read as sound; {_FORMATS}")
    # Damaged frames of FLAC are skipped in silence, but its header counts the samples.
    if is_damaged or (container.format.name == "flac" and samples < (stream.duration or 0)):
        _warn(name, "parts of it are damaged or missing, and are left out")


def _form(frame: Any) -> tuple[int, str, str]:
    return frame.sample_rate, frame.layout.name, frame.format.name


def _blocks(frames: Iterable[Any]) -> Iterator[Array]:
    """`[samples, channels]`, of frames of one form."""
    converter = optional_module("av").AudioResampler(format="flt", frame_size=_BLOCK_SAMPLES)
    for frame in itertools.chain(frames, [None]):
        yield from (block.to_ndarray().reshape(block.samples, -1) for block in converter.resample(frame))


def _first_channel(blocks: Iterable[Array], name: str) -> Iterator[Array]:
    has_warned = False
    for block in blocks:
        yield _mono(block, 0)
        if not has_warned and (has_warned := bool((block != block[:, :1]).any())):
            _warn(name, "its channels differ, and only the first is heard, as in Kaldi; choose one with --channel")


def _mono(block: Array, channel: Channel) -> Array:
    if not np.isfinite(block).all():
        raise GraftError("some of its samples are not finite: the file is damaged")
    if channel is None or channel == MIXED:
        return np.asarray(block.mean(axis=1, dtype=np.float32))
    if not 0 <= channel < block.shape[1]:
        raise GraftError(f"there is no channel {channel}: the sound has {block.shape[1]}, counted from 0")
    return block[:, channel].copy()


def _check_wav_size(file: IO[bytes], name: str) -> None:
    start, head, end = file.tell(), file.read(_HEADER_BYTES), file.seek(0, io.SEEK_END)
    if header := re.match(rb"RIFF....WAVE.*?data(....)", head, re.DOTALL):
        found, claimed = end - start - header.end(), int.from_bytes(header[1], "little")
        if found < claimed < UNKNOWN_SIZE:
            _warn(name, f"the sound is cut short, at {found} of {claimed} bytes")
        file.seek(start + header.end() + claimed)
        if claimed and re.search(rb"RIFF....WAVE", file.read(_HEADER_BYTES), re.DOTALL):
            raise GraftError("it holds several WAV files, one after the other; join them with a sound editor")
    file.seek(start)


def _warn(name: str, message: str) -> None:
    warnings.warn(f"{name}: {message}", GraftWarning, stacklevel=2)


def _resampler(source_rate: int, target_rate: float, as_kaldi: bool) -> Any:
    if source_rate == target_rate:
        return None
    if source_rate not in RATES:
        raise GraftError(f"its header claims {source_rate:,} samples a second: the file is damaged")
    if as_kaldi:
        return KaldiResampler(source_rate, int(target_rate))
    return optional_module("soxr").ResampleStream(source_rate, target_rate, 1)
