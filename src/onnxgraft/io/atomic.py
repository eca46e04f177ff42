"""Writing files so that a failure leaves the old ones whole."""

import contextlib
import errno
import os
import secrets
import shutil
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from onnxgraft.errors import GraftError
from onnxgraft.io.neighbours import TEMPORARY_SUFFIX, model_with_weights_in
from onnxgraft.io.storage import WeightFile


def entry_of(path: Path) -> Path:
    """The folder entry that writing to `path` replaces: a link itself, not what it points to."""
    return Path(os.path.realpath(path.parent), path.name)


def output_path(name: str | os.PathLike[str]) -> Path:
    """`Path` alone would take `new/` for the file `new`."""
    if os.fspath(name).endswith(("/", os.sep)):
        raise GraftError(f"cannot write {name}: it is a folder; name a file in it")
    return Path(name)


class Staging:
    """Temporary files beside `target`. Those not renamed or kept by the end are removed."""

    def __init__(self, target: Path) -> None:
        self.target = entry_of(target)
        self.pending: list[Path] = []
        self._claims = contextlib.ExitStack()
        # It tells our files for this target from the user's own, and from those for a name that begins alike.
        self._mark = f"{zlib.crc32(os.fsencode(self.target.name)):08x}"

    def _beside(self, word: str) -> Path:
        return self.target.with_name(f"{self.target.name[:40]}.{word}{TEMPORARY_SUFFIX}")

    @contextlib.contextmanager
    def create(self) -> Iterator[BinaryIO]:
        """A new file with the target's permissions."""
        with self._claimed_file() as file:
            if self.target.exists() and not self.target.is_symlink():
                shutil.copymode(self.target, self.pending[-1])
            yield file
            if self.target.exists():  # so that even a power cut leaves one of the two
                file.flush()
                os.fsync(file.fileno())

    @contextlib.contextmanager
    def _claimed_file(self) -> Iterator[BinaryIO]:
        """It stays locked until the end, or the next writer would take it for a leftover."""
        while True:
            self.pending.append(path := self._beside(f"{secrets.token_hex(4)}.{self._mark}"))
            with path.open("xb") as file:
                if sys.platform != "win32":
                    self._claims.callback(os.close, claim := os.dup(file.fileno()))
                    _lock(claim, wait=True)
                if path.exists():  # or that writer was quicker than the lock
                    yield file
                    return
            self.pending.pop()

    def remove_leftovers(self) -> bool:
        """Those of writers that were killed. Returns whether one stays, as the weights of a model."""
        stays, end = False, f".{self._mark}{TEMPORARY_SUFFIX}"
        with contextlib.suppress(OSError):  # a folder can be writable, and not readable
            for path in [path for path in self.target.parent.iterdir() if path.name.endswith(end)]:
                with contextlib.suppress(OSError), path.open("r+b") as file:
                    if _lock(file.fileno(), wait=False):
                        if model_with_weights_in(path, other_than=path):
                            stays = True
                        else:
                            WeightFile.remove(path)
        return stays

    def end(self) -> None:
        with self._claims:
            for path in self.pending:
                with contextlib.suppress(OSError):
                    path.unlink()

    def write(self, chunks: Iterable[bytes]) -> Path:
        with self.create() as file:
            file.writelines(chunks)
        return self.pending[-1]

    def alone(self) -> contextlib.AbstractContextManager[None]:
        """Waits for other processes and threads that write the same target."""
        return _locked(self._beside("lock"))


def _lock(descriptor: int, *, wait: bool) -> bool:
    """Whether it is ours now. Never on Windows, which renames no open file, or where a file system has no locks."""
    if sys.platform != "win32":
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            return True
    return False


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The system releases the lock of a process that is killed."""
    if sys.platform == "win32":
        import msvcrt

        with os.fdopen(os.open(path, os.O_CREAT | os.O_WRONLY | os.O_TEMPORARY), "wb") as file:
            while True:
                try:
                    msvcrt.locking(file.fileno(), msvcrt.LK_LOCK, 1)
                    break
                except OSError as error:
                    if error.errno != errno.EDEADLOCK:  # which only says that it has waited for ten seconds
                        raise
            yield
    else:
        import fcntl

        while True:
            with path.open("ab") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                if os.fstat(file.fileno()).st_nlink:  # or the holder before us has removed it
                    try:
                        yield
                    finally:
                        path.unlink()
                    return


@contextlib.contextmanager
def staging(target: Path) -> Iterator[Staging]:
    stage = Staging(target)
    try:
        # /dev/stdout can be a link to a plain file, and renaming would replace the link.
        if (target.exists() and not target.is_file()) or stage.target.parent == Path("/dev"):
            raise GraftError(f"cannot write {target}: it is a folder or a device; name a file")
        if target.exists() and not target.is_symlink() and not os.access(target, os.W_OK):
            raise GraftError(f"cannot write {target}: it is read-only; make it writable, or choose another name")
        if not target.parent.is_dir():  # as typed: resolved, `typo/../m.onnx` would be m.onnx
            raise GraftError(f"cannot write {target}: the folder {target.parent} does not exist")
        is_any_left = stage.remove_leftovers()
        yield stage
        if is_any_left:
            stage.remove_leftovers()
    except OSError as error:
        raise GraftError(f"cannot write {target}: {error.strerror or error}") from error
    finally:
        stage.end()


def require_writable(target: Path) -> None:
    """Tries it out, as permissions do not tell of a read-only disk or a name that is too long."""
    with staging(target) as stage:
        stage.write(())


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[BinaryIO]:
    """A file to write, which becomes `target` only if the block ends well."""
    with staging(target) as stage:
        with stage.create() as file:
            yield file
        WeightFile.replace(stage.pending[0], stage.target)
