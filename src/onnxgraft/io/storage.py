"""The files in which weights lie."""

import contextlib
import os
import tempfile
import threading
import time
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import IO, BinaryIO, ClassVar

from onnx import TensorProto

from onnxgraft.errors import GraftError
from onnxgraft.io.temporary import keeping
from onnxgraft.io.wire import RAW_DATA
from onnxgraft.ir import Tensor
from onnxgraft.ir.tensor import Span

# The longest tick of the clocks with which Linux, macOS and Windows stamp files.
_TICK_SECONDS = 0.02
_CAN_REPLACE_OPEN_FILES = os.name != "nt"


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class OpenFile:
    """A file that stays open for as long as a tensor lies in it."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self._lock = threading.Lock()
        weakref.finalize(self, _close, file)

    def read(self, offset: int, length: int) -> bytes:
        with self._lock:
            self.file.seek(offset)
            return self.file.read(length)


def _close(file: IO[bytes]) -> None:
    with contextlib.suppress(OSError):  # a write that failed is tried again, and has been reported
        file.close()


class Scratch(OpenFile):
    """A temporary file without a name. `what` it holds is for messages."""

    def __init__(self, what: str) -> None:
        self._what = what
        with keeping(what):
            super().__init__(tempfile.TemporaryFile())  # noqa: SIM115

    def append(self, chunks: Iterable[bytes]) -> int:
        """Returns where they start."""
        with keeping(self._what):
            offset = self.file.seek(0, os.SEEK_END)
            self.file.writelines(chunks)
            self.file.flush()
        return offset


class WeightFile:
    """A file as it was when a model was loaded. It is opened for each read, as there may be thousands."""

    _live: ClassVar[weakref.WeakSet["WeightFile"]] = weakref.WeakSet()
    # So that no thread opens a file between `replace` keeping it readable and replacing it.
    _lock: ClassVar[threading.Lock] = threading.Lock()

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._kept: OpenFile | None = None
        self._is_settled = False
        with self._lock, self.path.open("rb") as file:
            self._status = os.fstat(file.fileno())
            self._live.add(self)
        self.size = self._status.st_size

    def outwait_clock(self) -> None:
        """A change within the same tick as the last one would leave the time stamps as they are."""
        if not self._is_settled:
            time.sleep(min(max(self._status.st_mtime + _TICK_SECONDS - time.time(), 0), _TICK_SECONDS))
            self._is_settled = True

    def open(self) -> BinaryIO:
        """Raises unless the path still leads to the same file."""
        with contextlib.suppress(FileNotFoundError):
            file = self.path.open("rb")
            if _identity(os.fstat(file.fileno())) == _identity(self._status):
                return file
            file.close()
        raise GraftError(f"{self.path} has changed since the model was loaded: load it again")

    def read(self, offset: int, length: int) -> bytes:
        with self._lock:
            file = self._kept or self.open()
        if isinstance(file, OpenFile):
            return file.read(offset, length)
        with file:
            file.seek(offset)
            return file.read(length)

    @classmethod
    def replace(cls, new: Path, path: Path) -> None:
        """Renames `new` to `path`. Loaded models go on reading the old file."""
        with cls._lock:
            cls._keep_readable(path)
            os.replace(new, path)  # noqa: PTH105

    @classmethod
    def remove(cls, path: Path) -> None:
        """Loaded models go on reading it."""
        with cls._lock:
            cls._keep_readable(path)
            path.unlink()

    @classmethod
    def _keep_readable(cls, path: Path) -> None:
        for live in list(cls._live):
            if live.path == path and not live._kept:
                live._kept = live._outlasting()

    def _outlasting(self) -> OpenFile | None:
        """None if the file has already changed."""
        try:
            file = self.open()
        except GraftError:
            return None
        if _CAN_REPLACE_OPEN_FILES and self._status.st_nlink == 1:
            return OpenFile(file)
        # Windows cannot replace an open file, and one with other links could still be written to.
        with file:
            copy = Scratch("the old weights")
            copy.append(iter(lambda: file.read(1 << 20), b""))
        return copy


class Spill:
    """Moves computed weights to a temporary file, once they take much memory."""

    _MEMORY_BYTES = 16 << 20
    _SMALL_BYTES = 64 << 10

    def __init__(self) -> None:
        self._held = 0
        self._storage: Scratch | None = None

    def store(self, tensor: Tensor) -> Tensor:
        if tensor._span or tensor.dtype.numpy.hasobject or tensor.nbytes < self._SMALL_BYTES:
            return tensor
        self._held += tensor.nbytes
        if self._held < self._MEMORY_BYTES:
            return tensor
        self._storage = self._storage or Scratch("weights")
        offset = self._storage.append(tensor.chunks())
        header = TensorProto(dims=tensor.shape, data_type=tensor.dtype)
        return Tensor._stored(header, Span(self._storage, offset, tensor.nbytes, RAW_DATA))
