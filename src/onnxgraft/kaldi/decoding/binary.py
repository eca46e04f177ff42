"""Reading numbers and arrays from a binary file that may be damaged."""

import array
import math
import os
import struct
from typing import Any, BinaryIO

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.ir import Array
from onnxgraft.kaldi.decoding.rows import Rows


def require_intact(condition: object, detail: str) -> None:
    if not condition:
        raise GraftError(f"the file is cut short or damaged ({detail}); download or copy it again")


class Binary:
    """Each size is checked against what is left of the file, before anything is allocated."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self._size = file, os.fstat(file.fileno()).st_size

    @property
    def left(self) -> int:
        return self._size - self.file.tell()

    def require(self, size: int) -> int:
        require_intact(0 <= size <= self.left, f"{size:,} bytes should follow, and {self.left:,} do")
        return size

    def numbers(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self.file.read(self.require(struct.calcsize(f"<{layout}"))))

    def text(self) -> str:
        return self.file.read(self.require(*self.numbers("i"))).decode(errors="backslashreplace")

    def array(self, dtype: str, *shape: int) -> Array:
        self.require(np.dtype(dtype).itemsize * math.prod(shape))
        return np.fromfile(self.file, dtype, math.prod(shape)).reshape(shape)

    def bits(self, count: int) -> Array:
        return np.unpackbits(self.array("u1", -(-count // 64) * 8), count=count, bitorder="little").view(bool)

    def records(self, count: int, width: int, *, before: int = 0, after: int = 0) -> tuple[Array, Rows]:
        """The rest of the file as records of int32: `before`, a size in two, that many items of `width`, `after`.

        Returns the first number of each record, and the items.
        """
        around = before + 2 + after
        self.require(4 * around * count)
        numbers = self.array("<i4", self.left // 4)
        unsigned, places = numbers.view(np.uint32).data, array.array("q", [0])
        while (place := places[-1]) + around <= len(unsigned) and len(places) <= count:
            places.append(place + around + width * unsigned[place + before])
        require_intact((len(places), place) == (count + 1, len(numbers)), "its lists do not end where it does")
        starts = np.array(places)
        is_item = np.ones(len(numbers), bool)
        for offset in range(-after, before + 2):
            is_item[starts[:-1] + offset] = False
        sizes = (np.diff(starts) - around) // width
        return numbers[starts[:-1]], Rows.of_sizes(sizes, numbers[is_item].reshape(-1, width))
