"""Arrays that wait on disk."""

import pickle
from collections.abc import Callable
from typing import TypeVar, cast

from onnxgraft.io.storage import Scratch

T = TypeVar("T")


class Shelf:
    """A temporary file, which goes when nothing can read from it any more."""

    def __init__(self) -> None:
        self._storage = Scratch("arrays")

    def put(self, arrays: T) -> Callable[[], T]:
        """Returns the function that reads them again."""
        data = pickle.dumps(arrays)
        start, length = self._storage.append([data]), len(data)
        return lambda: cast("T", pickle.loads(self._storage.read(start, length)))
