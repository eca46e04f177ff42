"""Writing files so that a failure leaves the old ones whole."""

import contextlib
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from onnxgraft.errors import GraftError
from onnxgraft.io.storage import WeightFile

TEMPORARY_SUFFIX = ".tmp"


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

    def _beside(self, word: str) -> Path:
        return self.target.with_name(f"{self.target.name[:40]}.{word}{TEMPORARY_SUFFIX}")

    @contextlib.contextmanager
    def create(self) -> Iterator[BinaryIO]:
        """A new file with the target's permissions."""
        self.pending.append(path := self._beside(secrets.token_hex(4)))
        with path.open("xb") as file:
            if self.target.exists() and not self.target.is_symlink():
                shutil.copymode(self.target, path)
            yield file
            if self.target.exists():  # so that even a power cut leaves one of the two
                file.flush()
                os.fsync(file.fileno())

    def write(self, chunks: Iterable[bytes]) -> Path:
        with self.create() as file:
            file.writelines(chunks)
        return self.pending[-1]

    def alone(self) -> contextlib.AbstractContextManager[None]:
        """Waits for other processes and threads that write the same target."""
        return _locked(self._beside("lock"))


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The system releases the lock of a process that is killed."""
    if sys.platform == "win32":
        import msvcrt

        with os.fdopen(os.open(path, os.O_CREAT | os.O_WRONLY | os.O_TEMPORARY), "wb") as file:
            msvcrt.locking(file.fileno(), msvcrt.LK_LOCK, 1)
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
        if not stage.target.parent.is_dir():
            raise GraftError(f"cannot write {target}: the folder {target.parent} does not exist")
        yield stage
    except OSError as error:
        raise GraftError(f"cannot write {target}: {error.strerror or error}") from None
    finally:
        for path in stage.pending:
            with contextlib.suppress(OSError):
                path.unlink()


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[BinaryIO]:
    """A file to write, which becomes `target` only if the block ends well."""
    with staging(target) as stage:
        with stage.create() as file:
            yield file
        WeightFile.replace(stage.pending[0], stage.target)
