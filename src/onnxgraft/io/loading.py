"""Opening a model file without reading its weights."""

import os
import re
import struct
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from onnxgraft.errors import GraftError
from onnxgraft.io import signatures
from onnxgraft.io.external import ExternalWeights
from onnxgraft.io.storage import WeightFile
from onnxgraft.io.text import TEXT_SUFFIX, parse_text
from onnxgraft.io.wire import RAW_DATA, TOO_DEEP, CutShortError, Splicer
from onnxgraft.ir.tensor import Span

LARGE_BYTES = 1024
# The field that models start with.
MODEL_START = b"\x08"

_PLACE = struct.Struct("<3Q")


def describe_lookalike(head: bytes) -> str | None:
    """For callers that have yet to move to `signatures`."""
    return None if (found := signatures.describe_lookalike(head)) == signatures.SOUND else found


class ModelFile:
    """A parsed model whose large tensors hold only a note of where their data lies."""

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            if signatures.is_vosk_folder(path):
                raise GraftError("this is a Vosk folder; convert it with `onnxgraft kaldi`")
            raise GraftError("this is a folder; name the model file in it")
        if path.exists() and not path.is_file():
            raise GraftError("this is a pipe or a device; save the model to a file first")
        self.path = path
        self.external = ExternalWeights(path)
        self._token = os.urandom(16)
        self._file = WeightFile(path)
        if self._file.size == 0:
            raise GraftError("the file is empty")
        self.proto = self._parse_text() if path.suffix.lower() == TEXT_SUFFIX else self._parse_binary()

    def _parse_text(self) -> ModelProto:
        if lookalike := signatures.describe_lookalike(self._file.read(0, signatures.HEAD_BYTES)):
            raise GraftError(f"not ONNX text: {lookalike}")
        try:
            return parse_text(self.path.read_text("utf-8-sig"))
        except UnicodeDecodeError:
            raise GraftError("not ONNX text: it is not UTF-8; save it as that, or name a binary model .onnx") from None

    def _parse_binary(self) -> ModelProto:
        head = self._file.read(0, signatures.HEAD_BYTES)
        reason = "it is damaged, or in another format"
        if re.match(rb"\W*<\s*ir_version", head):
            raise GraftError(f"this is ONNX text; give it the suffix {TEXT_SUFFIX}")
        try:
            with self._file.open() as file:
                splicer = Splicer(file, lambda start, end: end - start >= LARGE_BYTES, self._note, patience=1000)
                pieces = splicer.splice(0, self._file.size)
            proto = ModelProto.FromString(b"".join(p for p in pieces if isinstance(p, bytes)))
            if proto.HasField("graph") and proto.ir_version > 0:
                return proto
            reason = "it has no graph, so it is cut short or in another format"
        except CutShortError:
            if head.startswith(MODEL_START) and not signatures.describe_lookalike(head):
                raise GraftError("the file is cut short; download or copy it again") from None
        except DecodeError as error:
            if re.search("(?i)deep|depth", str(error)):
                reason = TOO_DEEP
        raise GraftError(f"not an ONNX model: {signatures.describe_lookalike(head) or reason}")

    def _note(self, field: int, start: int, end: int) -> tuple[int, bytes]:
        return RAW_DATA, self._token + _PLACE.pack(start, end - start, field)

    def require_same_weights(self) -> None:
        """Once the weights files are open. Had the model been replaced meanwhile, they could be its successor's."""
        if self.external.paths:
            self._file.open().close()

    def locate(self, proto: TensorProto) -> Span | None:
        if proto.data_location == TensorProto.EXTERNAL:
            return self.external.locate(proto)
        if (data := proto.raw_data).startswith(self._token):
            self._file.outwait_clock()
            return Span(self._file, *_PLACE.unpack_from(data, len(self._token)))
        return None
