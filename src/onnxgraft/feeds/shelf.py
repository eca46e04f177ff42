"""Arrays that wait on disk."""

import os
import pickle
import tempfile
from collections.abc import Callable
from typing import TypeVar, cast

from onnxgraft.io.storage import OpenFile

T = TypeVar("T")


class Shelf:
    """A temporary file, which goes when nothing can read from it any more."""

    def __init__(self) -> None:
        self._storage = OpenFile(tempfile.TemporaryFile())  # noqa: SIM115

    def put(self, arrays: T) -> Callable[[], T]:
        """Returns the function that reads them again."""
        start = self._storage.file.seek(0, os.SEEK_END)
        length = self._storage.file.write(pickle.dumps(arrays))
        return lambda: cast("T", pickle.loads(self._storage.read(start, length)))
