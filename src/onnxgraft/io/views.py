"""Large weights in another arrangement, without holding them in memory."""

import functools
import operator
from collections.abc import Hashable, Sequence

import numpy as np
from onnx import TensorProto

from onnxgraft.io.wire import RAW_DATA
from onnxgraft.ir import Array, Tensor
from onnxgraft.ir.tensor import Span

BLOCK_BYTES = 32 << 20
_READ_BYTES = 4 << 20
# Each block of a transpose takes a pass over the whole matrix.
_MOST_BLOCKS = 8


def is_large(tensor: Tensor) -> bool:
    return tensor._span is not None and tensor.dtype.bits >= 8 and tensor.nbytes > BLOCK_BYTES


def reshaped(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    return Tensor._stored(TensorProto(dims=shape, data_type=tensor.dtype), tensor._span)


def fingerprint(matrix: Tensor) -> Hashable:
    """The same for a matrix and its transpose, from four of its elements."""
    (rows, columns), span, width = matrix.shape, matrix._span, matrix.dtype.bits // 8
    places = (0, 1, columns, matrix.size - 1)
    first, *beside, last = (
        span.storage.read(span.offset + place * width, width) if span else matrix.numpy().flat[place].tobytes()
        for place in places
    )
    return matrix.dtype, frozenset((rows, columns)), first, frozenset(beside), last


def transposed(matrix: Tensor) -> Tensor:
    if not is_large(matrix):
        return Tensor(matrix.numpy().T)
    span = Span(_Transposed(matrix), 0, matrix.nbytes, RAW_DATA)
    return Tensor._stored(TensorProto(dims=matrix.shape[::-1], data_type=matrix.dtype), span)


def is_transpose(a: Tensor, b: Tensor) -> bool:
    """Bit for bit. Unlike `==`, it spends no time on digests that no other comparison would use."""
    turned = transposed(b)
    return (a.dtype, a.shape) == (b.dtype, turned.shape) and all(map(operator.eq, a.chunks(), turned.chunks()))


class _Transposed:
    """The bytes of a matrix's transpose, computed a block of columns at a time."""

    def __init__(self, matrix: Tensor) -> None:
        rows, columns = matrix.shape
        self.matrix = matrix
        self.width = -(-columns // min(_MOST_BLOCKS, -(-matrix.nbytes // BLOCK_BYTES)))
        self._block_bytes = self.width * rows * matrix.dtype.numpy.itemsize

    def read(self, offset: int, length: int) -> bytes:
        pieces, end = [], offset + length
        for index in range(offset // self._block_bytes, -(-end // self._block_bytes)):
            start = index * self._block_bytes
            pieces.append(_block(self, index)[max(offset - start, 0) : end - start].tobytes())
        return b"".join(pieces)


@functools.lru_cache(maxsize=1)
def _block(view: _Transposed, index: int) -> Array:
    (rows, columns), dtype, first = view.matrix.shape, view.matrix.dtype.numpy, index * view.width
    block = np.empty((min(view.width, columns - first), rows), dtype)
    step = max(_READ_BYTES // (columns * dtype.itemsize), 1)
    for row, data in zip(range(0, rows, step), view.matrix.chunks(step * columns * dtype.itemsize), strict=True):
        block[:, row : row + step] = np.frombuffer(data, dtype).reshape(-1, columns)[:, first : first + view.width].T
    return block.reshape(-1).view(np.uint8)
