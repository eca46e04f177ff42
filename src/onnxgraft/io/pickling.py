"""A model as flat bytes for `pickle`, which would otherwise recurse along its edges."""

from collections.abc import Callable
from typing import NamedTuple

from onnx import ModelProto, TensorProto

from onnxgraft.io.loading import LARGE_BYTES
from onnxgraft.io.saving import Store
from onnxgraft.io.wire import RAW_DATA
from onnxgraft.io.writer import write_header, write_tensor
from onnxgraft.ir import DType, Tensor
from onnxgraft.ir.tensor import Span


class _InMemory(NamedTuple):
    data: bytes

    def read(self, offset: int, length: int) -> bytes:
        return self.data[offset : offset + length]


class Pickled(NamedTuple):
    """The weights stand apart from the proto, which could not hold more than 2 GB of them."""

    proto: bytes
    weights: list[bytes]

    @classmethod
    def of(cls, build: Callable[[Store], ModelProto]) -> "Pickled":
        weights: list[bytes] = []

        def store(tensor: Tensor, proto: TensorProto) -> None:
            if tensor.dtype == DType.STRING or tensor.nbytes < LARGE_BYTES:
                write_tensor(tensor, proto)
                return
            write_header(tensor, proto)
            proto.data_location = TensorProto.EXTERNAL
            proto.external_data.add(key="index", value=str(len(weights)))
            weights.append(b"".join(tensor.chunks()))

        return cls(build(store).SerializeToString(), weights)

    def locate(self, proto: TensorProto) -> Span | None:
        if proto.data_location != TensorProto.EXTERNAL:
            return None
        data = self.weights[int(proto.external_data[0].value)]
        return Span(_InMemory(data), 0, len(data), RAW_DATA)
