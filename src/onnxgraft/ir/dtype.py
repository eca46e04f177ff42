"""Element types."""

from __future__ import annotations

import enum
import functools
from typing import Any

import numpy as np
import numpy.typing as npt
from onnx import helper

from onnxgraft.errors import GraftError


class DType(enum.IntEnum):
    """An element type, numbered as in `onnx.TensorProto`."""

    UNDEFINED = 0
    FLOAT = 1
    UINT8 = 2
    INT8 = 3
    UINT16 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    STRING = 8
    BOOL = 9
    FLOAT16 = 10
    DOUBLE = 11
    UINT32 = 12
    UINT64 = 13
    COMPLEX64 = 14
    COMPLEX128 = 15
    BFLOAT16 = 16
    FLOAT8E4M3FN = 17
    FLOAT8E4M3FNUZ = 18
    FLOAT8E5M2 = 19
    FLOAT8E5M2FNUZ = 20
    UINT4 = 21
    INT4 = 22
    FLOAT4E2M1 = 23
    FLOAT8E8M0 = 24
    UINT2 = 25
    INT2 = 26
    FLOAT6E2M3 = 27
    FLOAT6E3M2 = 28

    @classmethod
    def _missing_(cls, value: object) -> DType:
        raise GraftError(f"element type {value} is unknown: the model is damaged or too new")

    @staticmethod
    @functools.cache
    def of(dtype: npt.DTypeLike) -> DType:
        """The element type for a numpy type."""
        if np.dtype(dtype).kind in "OSU":
            return DType.STRING
        return DType(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        try:
            return np.dtype(helper.tensor_dtype_to_np_dtype(self))
        except KeyError:
            raise GraftError(f"the installed onnx cannot read elements of type {self}") from None

    @functools.cached_property
    def bits(self) -> int:
        """Bits per element in a file, where narrow types are packed."""
        for prefix, bits in (("INT2", 2), ("INT4", 4), ("FLOAT4", 4), ("FLOAT6", 6)):
            if self.name.removeprefix("U").startswith(prefix):
                return bits
        return self.numpy.itemsize * 8

    @functools.cached_property
    def is_float(self) -> bool:
        """Whether it is a float of 16 bits or more, on which operators compute."""
        return self.name in ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16")

    @functools.cached_property
    def is_integer(self) -> bool:
        return "INT" in self.name and self.bits >= 8

    def __str__(self) -> str:
        return self.name.lower()
