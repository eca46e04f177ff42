"""Reading sound files."""

import itertools
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import IO, Any, Final, Literal, TypeAlias

import numpy as np

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.feeds.containers import Part, parts_of
from onnxgraft.feeds.resampling import RATES, KaldiResampler
from onnxgraft.ir import Array
from onnxgraft.runtime.session import optional_module

MIXED: Final = "mixed"
# Without one, Kaldi's models get the first, as in Kaldi, and others all, mixed.
Channel: TypeAlias = int | Literal["mixed"] | None

_BLOCK_SAMPLES = 2**16
# These say when each frame is due. Within so many seconds it is on time, and after so many the clock was reset.
_TIMED, _SLACK, _LONGEST_GAP = {"flv", "matroska", "mov", "mpeg", "mpegts", "ogg"}, 0.2, 3600
# These say how long the sound is. For others FFmpeg may guess.
_MEASURED = {"aiff", "ape", "flac", "matroska", "mov", "ogg", "wv"}
_FORMATS = "use WAV, FLAC, Ogg, MP3, M4A, MP4 or WebM"
# FFmpeg's other readers include playlists, which open further files, and raw sound, whose rate they guess.
_CONTAINERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,avr,caf,flac,flv,iff,ircam,matroska,mov,mp3,mpeg,mpegts,nistsphere,ogg,pvf,voc,"
    "w64,wav,wv"
)


def read_sound(
    file: IO[bytes], sample_rate: float, *, as_kaldi: bool, channel: Channel = None, may_resample: bool = True
) -> Iterator[Array]:
    """The sound in blocks, mono and resampled."""
    av, name = optional_module("av"), str(getattr(file, "name", ""))
    if name.lower().endswith(".raw"):
        raise GraftError(f"raw sound does not say its rate and its encoding; {_FORMATS}")
    try:
        all_frames = (frame for part in parts_of(file) for frame in _frames(part, name))
        # Files that were joined may differ in their rate and their channels.
        for (rate, *_), frames in itertools.groupby(all_frames, _form):
            if rate != sample_rate and not may_resample:
                raise GraftError(
                    f"it has {rate} Hz, and the model does not say which rate it takes. Write that into a "
                    'preprocessor_config.json beside the model: {"sampling_rate": RATE}. In Python, that file is '
                    "found only for a model from onnxgraft.load(path)"
                )
            blocks = _blocks(frames)
            mono = _first_channel(blocks, name) if channel is None and as_kaldi else (_mono(b, channel) for b in blocks)
            if resampler := _resampler(rate, sample_rate, as_kaldi):
                yield from (resampler.resample_chunk(block, last=False) for block in mono)
                yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
            else:
                yield from mono
    except av.FFmpegError as error:
        raise GraftError(f"it cannot be read as sound ({error.strerror}); {_FORMATS}") from None
    yield np.zeros(0, np.float32)


def _frames(part: Part, name: str) -> Iterator[Any]:
    if fault := part.wav_fault():
        _warn(name, fault)
    av, options = optional_module("av"), {"format_whitelist": _CONTAINERS}
    with av.open(part, "r", container_options=options, metadata_errors="ignore") as container:
        if (stream := container.streams.best("audio")) is None or stream.codec_context is None:
            raise GraftError(f"it holds no sound that can be read; {_FORMATS}")
        decoder = _big_endian(stream.codec_context) if part.is_big_endian_wav else stream.codec_context
        kind, is_damaged, seconds = container.format.name.split(",")[0], False, 0.0
        # The sound of a video may begin after its picture, and subtitles count from that.
        due = (container.start_time or 0) / av.time_base
        for packet in container.demux(stream):
            try:
                frames = decoder.decode(packet)
            except av.InvalidDataError:
                # Where MP3 files were joined, their tags lie between the frames.
                is_damaged |= not re.match(rb"ID3|TAG", bytes(packet))
                continue
            for frame in frames:
                time = frame.time if kind in _TIMED and frame.time is not None else due
                if _SLACK < (gap := time - due) < _LONGEST_GAP:
                    is_damaged |= seconds > 0
                    seconds += gap
                    yield from _silence(gap, frame)
                length = frame.samples / frame.sample_rate
                due, seconds = time + length, seconds + length
                yield frame
        if is_damaged and not seconds:
            raise GraftError(f"it cannot be read as sound; {_FORMATS}")
        # Damaged frames of FLAC are skipped in silence, but its header counts the samples.
        reached = seconds + 1e-6 if kind == "flac" else max(seconds, due) + _SLACK
        if is_damaged or (kind in _MEASURED and reached < _claimed_seconds(container, stream)):
            _warn(name, "parts of it are damaged or missing")


def _claimed_seconds(container: Any, stream: Any) -> float:
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return float((container.duration or 0) / optional_module("av").time_base) if len(container.streams) == 1 else 0


def _big_endian(decoder: Any) -> Any:
    """FFmpeg reads the header of a big-endian WAV file, and then takes its samples for little-endian."""
    swapped = optional_module("av").CodecContext.create(re.sub(r"(?<=\d)le$", "be", decoder.name), "r")
    swapped.sample_rate, swapped.layout = decoder.sample_rate, decoder.layout
    return decoder if swapped.name == decoder.name else swapped


def _silence(seconds: float, like: Any) -> Iterator[Any]:
    for left in range(round(seconds * like.sample_rate), 0, -_BLOCK_SAMPLES):
        frame = optional_module("av").AudioFrame(like.format, like.layout, min(left, _BLOCK_SAMPLES))
        frame.sample_rate = like.sample_rate
        for plane in frame.planes:
            plane.update((b"\x80" if like.format.name.startswith("u8") else b"\0") * plane.buffer_size)
        yield frame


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
