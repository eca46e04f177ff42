"""The i-vectors that go with utterances."""

from pathlib import Path

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.feeds import tables
from onnxgraft.feeds.arrays import read_npy
from onnxgraft.io.kaldi import quoted
from onnxgraft.ir import Array


class Ivectors:
    """One for each key of a table, one for all keys, or none."""

    def __init__(self, source: str | None, allow_pipes: bool) -> None:
        self._source, self._for_all = source, None
        self._entries: dict[str, tables.Entry] | None = None
        if source and (table := tables.Specifier.parse(source)):
            self._entries = {entry.key: entry for entry in tables.entries(table, allow_pipes)}
        elif source and Path(source).suffix.lower() == ".npy":
            self._for_all = read_npy(source)
        elif source:
            raise GraftError(f"--ivectors takes ark:FILE, scp:FILE or an .npy file, not {source}")

    def of(self, key: str) -> Array | None:
        if self._entries is None:
            return self._for_all
        if key not in self._entries:
            raise GraftError(f"{self._source} has no i-vector for {quoted(key)}")
        with self._entries[key].open() as content:
            if isinstance(content, np.ndarray) and (content.ndim == 1 or len(content) == 1):
                return content.ravel()
        raise GraftError(f"{self._source} must hold one vector for each key, not a matrix of online i-vectors")
