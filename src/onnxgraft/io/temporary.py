"""The temporary folder: what we put there goes with the process, and a lack of room is called so."""

import atexit
import contextlib
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from onnxgraft.errors import GraftError

_folders: set[Path] = set()


def no_room(what: str, reason: object) -> GraftError:
    place = tempfile.tempdir or "a temporary folder"
    return GraftError(f"cannot keep {what} in {place}: {reason}; set TMPDIR to another folder")


@contextlib.contextmanager
def keeping(what: str) -> Iterator[None]:
    """For a block that writes to the temporary folder, itself or through `io.atomic`."""
    try:
        yield
    except (OSError, GraftError) as error:
        if not isinstance(cause := error if isinstance(error, OSError) else error.__cause__, OSError):
            raise
        raise no_room(what, cause.strerror or cause) from None


def new_folder() -> Path:
    """It is listed before it is made and until it is gone, so that no signal can come in between."""
    _folders.add(folder := Path(tempfile.gettempdir(), f"onnxgraft-{secrets.token_hex(8)}"))
    folder.mkdir(0o700)
    return folder


def remove(folder: Path) -> None:
    """Windows keeps a file that is in use. That is tried again at the exit."""
    shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        _folders.discard(folder)


@atexit.register
def _remove_all() -> None:
    for folder in list(_folders):
        remove(folder)
