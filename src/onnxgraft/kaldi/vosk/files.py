"""Reading the small files of a Vosk folder."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np

from onnxgraft.audio import conf
from onnxgraft.audio.kaldi_options import COMMON
from onnxgraft.errors import GraftError, about
from onnxgraft.io.kaldi import Reader, opened
from onnxgraft.io.signatures import HEAD_BYTES, describe_lookalike
from onnxgraft.ir import Array

_Options = TypeVar("_Options")

# Trained numbers are far below this, and their products stay within float32.
_LARGEST = 1e15


@contextlib.contextmanager
def reading(path: Path) -> Iterator[Reader]:
    with opened(path) as reader:
        head = reader.data[:HEAD_BYTES]
        if not head.startswith((b"\0B", b"<DiagGMM")) and (lookalike := describe_lookalike(head)):
            raise GraftError(lookalike)
        yield reader


def checked(array: Array, what: str, *shape: int | None) -> Array:
    """The array in float64. A size of None may be anything but 0."""
    if not array.size or any(size not in (None, found) for size, found in zip(shape, array.shape, strict=True)):
        wanted = ", ".join("N" if size is None else str(size) for size in shape)
        raise GraftError(f"{what} has the shape {list(array.shape)}, but the folder's other files need [{wanted}]")
    with np.errstate(invalid="ignore"):
        if not (np.abs(array) < _LARGEST).all():
            raise GraftError(f"{what} holds numbers that are huge or not finite: the file is damaged")
    return array.astype(np.float64)


def read_options(
    path: Path, kind: Callable[..., _Options], ignored: Collection[str] = (), **defaults: object
) -> _Options:
    arguments = defaults | conf.arguments_for(kind, conf.read_conf(path), [*COMMON, *ignored])
    with about(path):
        return kind(**arguments)
