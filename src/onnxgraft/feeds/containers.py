"""What FFmpeg overlooks in a sound file: that further files were joined to it, and that a WAV file's size is wrong."""

import io
import itertools
import re
from collections.abc import Iterator
from typing import IO

# Programs that write WAV to a pipe claim 0 bytes, or at least this many.
UNKNOWN_SIZE = 0x7FFF0000
_BLOCK_BYTES, _SIGNATURE_BYTES, _MOST_PADDING = 2**20, 16, 4096
# How files begin whose header holds for all of their sound: WAV, RF64, Wave64, AIFF, CAF, Sphere, FLAC, Ogg.
_SIGNATURES = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        rb"RIF[FX]....WAVE",
        rb"RF64....WAVE",
        rb"riff\.\x91\xcf\x11\xa5\xd6",
        rb"FORM....AIF[FC]",
        rb"caff\0\x01\0\0desc",
        rb"NIST_1A\n ",
        rb"fLaC[\0\x80]\0\0\x22",
        rb"OggS\0\x02\0{8}",
    )
]


class Part:
    """Some of a file's bytes, as a file."""

    def __init__(self, file: IO[bytes], start: int, stop: int) -> None:
        self._file, self._start, self._size, self._place = file, start, stop - start, 0
        self.name = str(getattr(file, "name", ""))

    def read(self, size: int = -1, /) -> bytes:
        left = max(self._size - self._place, 0)
        data = _bytes_at(self._file, self._start + self._place, left if size < 0 else min(size, left))
        self._place += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._place = max(offset + (0, self._place, self._size)[whence], 0)
        return self._place

    def tell(self) -> int:
        return self._place

    @property
    def is_big_endian_wav(self) -> bool:
        return _bytes_at(self._file, self._start, 4) == b"RIFX"

    def wav_fault(self) -> str | None:
        """How a WAV file's sound differs in size from what its header claims."""
        if not _SIGNATURES[0].match(_bytes_at(self._file, self._start, _SIGNATURE_BYTES)):
            return None
        place, is_big_endian = 12, self.is_big_endian_wav
        while (place := place + 8) <= self._size:
            header = _bytes_at(self._file, self._start + place - 8, 8)
            found, claimed = self._size - place, int.from_bytes(header[4:], "big" if is_big_endian else "little")
            if not header[:4].strip(b"\0"):
                break
            if header[:4] == b"data":
                if found < claimed < UNKNOWN_SIZE:
                    return f"the sound is cut short, at {found} of {claimed} bytes"
                # A recorder that was stopped leaves an old size. Else a chunk or a tag follows, padded or not.
                has_name = re.match(rb"\0?\w{3}", _bytes_at(self._file, self._start + place + claimed, 4))
                if 0 < claimed < min(found - _MOST_PADDING, UNKNOWN_SIZE) and not has_name:
                    return f"its header claims {claimed} of its {found} bytes of sound, and the rest is not read"
                break
            place += claimed + claimed % 2
        return None


def parts_of(file: IO[bytes]) -> list[Part]:
    """The files that were joined into this one, which is usually one. MP3 and its like need no parting."""
    start, head, end = file.tell(), file.read(_SIGNATURE_BYTES), file.seek(0, io.SEEK_END)
    starts = {start}
    if head[4:8] == b"ftyp":
        starts.update(_mp4_starts(file, start, end))
    elif signature := next((signature for signature in _SIGNATURES if signature.match(head)), None):
        starts.update(_places_of(signature, file, start, end))
    if head.startswith(b"OggS"):
        # Streams that play together, such as sound and video, have their first pages in a row.
        starts -= {_ogg_page_end(file, place) for place in starts}
    return [Part(file, *span) for span in itertools.pairwise([*sorted(starts), end])]


def _places_of(signature: re.Pattern[bytes], file: IO[bytes], start: int, end: int) -> Iterator[int]:
    for place in range(start, end, _BLOCK_BYTES):
        block = _bytes_at(file, place, _BLOCK_BYTES + _SIGNATURE_BYTES)
        yield from (place + match.start() for match in signature.finditer(block))


def _mp4_starts(file: IO[bytes], place: int, end: int) -> Iterator[int]:
    """Only the outermost boxes count, since a picture inside may begin as a file does."""
    while place < end:
        header = _bytes_at(file, place, 16)
        if header[4:8] == b"ftyp":
            yield place
        size = int.from_bytes(header[8:] if header[:4] == b"\0\0\0\1" else header[:4])
        place += size if size >= 8 else end


def _ogg_page_end(file: IO[bytes], place: int) -> int:
    segments = int.from_bytes(_bytes_at(file, place + 26, 1))
    return place + 27 + segments + sum(_bytes_at(file, place + 27, segments))


def _bytes_at(file: IO[bytes], place: int, size: int) -> bytes:
    file.seek(place)
    return file.read(size)
