"""Constant data, in memory or still on disk."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt
from onnx import TensorProto, numpy_helper

from onnxgraft.errors import GraftError
from onnxgraft.ir.dtype import DType

Array: TypeAlias = npt.NDArray[Any]

_CHUNK_BYTES = 1 << 20
_CACHED_BYTES = 1 << 12
_HEAD_BYTES = 1 << 16


class Storage(Protocol):
    def read(self, offset: int, length: int) -> bytes: ...


class Span(NamedTuple):
    """Where a tensor's bytes lie, and the `TensorProto` field that they were in (0: external)."""

    storage: Storage
    offset: int
    length: int
    field: int


class Tensor:
    """An immutable array. One from a file is read only when its values are asked for."""

    __slots__ = ("_array", "_digest", "_hash", "_source", "_span", "dtype", "shape")

    def __init__(self, data: npt.ArrayLike) -> None:
        array = np.array(data, order="C")
        self.dtype = DType.of(array.dtype)
        self.shape: tuple[int, ...] = array.shape
        self._array: Array | None = array.astype(self.dtype.numpy, copy=False)
        self._array.flags.writeable = False
        self._source: TensorProto | None = None
        self._span: Span | None = None
        self._digest: bytes | None = None
        self._hash: int | None = None

    @classmethod
    def _stored(cls, source: TensorProto, span: Span | None = None) -> Tensor:
        """The tensor that `source` describes, with its data in `span` or else in itself."""
        tensor = cls.__new__(cls)
        tensor.dtype, tensor.shape = DType(source.data_type), tuple(source.dims)
        tensor._source, tensor._span = source, span
        tensor._array = tensor._digest = tensor._hash = None
        return tensor

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        if self.dtype == DType.STRING:
            return sum(map(len, self.chunks()))
        return -(-self.size * self.dtype.bits // 8)

    @property
    def is_on_disk(self) -> bool:
        return self._span is not None

    @property
    def file_bytes(self) -> int:
        """About what it takes in a file, where small integers that are no raw data take one byte each."""
        if self._source is not None and self._span is None and self.dtype in (DType.INT64, DType.INT32):
            return min(self.nbytes, self._source.ByteSize())
        return self.nbytes

    def numpy(self) -> Array:
        """The values, read-only. Large ones are read anew on each call, and not kept."""
        if self._array is not None:
            return self._array
        array = self._decode()
        array.flags.writeable = False
        if array.nbytes <= _CACHED_BYTES:
            self._array = array
        return array

    def _decode(self) -> Array:
        source = self._source
        assert source is not None
        try:
            if span := self._span:
                data = span.storage.read(span.offset, span.length)
                if self.dtype.bits >= 8:
                    return np.frombuffer(data, self.dtype.numpy).reshape(self.shape)
                source = TensorProto(dims=self.shape, data_type=self.dtype, raw_data=data)
            if self.dtype == DType.STRING:
                words = [word.decode(errors="surrogateescape") for word in source.string_data]
                return np.array(words, object).reshape(self.shape)
            if self.dtype.bits >= 8 and (data := source.raw_data):
                return np.frombuffer(data, self.dtype.numpy).reshape(self.shape)
            return numpy_helper.to_array(source)
        except (ValueError, TypeError) as error:
            raise GraftError(f"the data of tensor {source.name!r} is damaged: {error}") from None

    def chunks(self, most: int = _CHUNK_BYTES) -> Iterator[bytes]:
        """The bytes as a file holds them, a piece at a time."""
        if span := self._span:
            for start in range(0, span.length, most):
                yield span.storage.read(span.offset + start, min(most, span.length - start))
        elif self.dtype == DType.STRING:
            yield from (repr(word).encode() for word in self.numpy().flat)
        elif self.dtype.bits < 8:
            yield numpy_helper.from_array(self.numpy()).raw_data
        else:
            data = self.numpy().reshape(-1).view(np.uint8)
            yield from (data[i : i + most].tobytes() for i in range(0, data.size, most))

    def __hash__(self) -> int:
        """Of the first bytes only, so that telling weights apart seldom reads them."""
        if self._hash is None:
            self._hash = hash((self.dtype, self.shape, self._head()))
        return self._hash

    def _head(self) -> bytes:
        if self._span is None and self._source is not None and self.dtype.bits >= 8 and (raw := self._source.raw_data):
            return raw[:_HEAD_BYTES]
        return next(self.chunks(_HEAD_BYTES), b"")[:_HEAD_BYTES]

    def __eq__(self, other: object) -> bool:
        """Equal bit for bit: 0.0 is not -0.0, and NaN is NaN."""
        if not isinstance(other, Tensor) or (self.dtype, self.shape) != (other.dtype, other.shape):
            return False
        return self is other or self._fingerprint() == other._fingerprint()

    def _fingerprint(self) -> bytes:
        if self._digest is None:
            digest = hashlib.sha256()
            for chunk in self.chunks():
                digest.update(chunk)
            self._digest = digest.digest()
        return self._digest

    def __deepcopy__(self, _: object) -> Tensor:
        return self

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)})"
