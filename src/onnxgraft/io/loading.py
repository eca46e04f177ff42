"""Opening a model file without reading its weights."""

import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, TensorProto

from onnxgraft.errors import GraftError
from onnxgraft.io.storage import WeightFile
from onnxgraft.io.wire import RAW_DATA, CutShortError, Splicer
from onnxgraft.ir import DType, Tensor
from onnxgraft.ir.calls import MAX_NESTING
from onnxgraft.ir.tensor import Span

LARGE_BYTES = 1024
TEXT_SUFFIX = ".onnxtxt"

_PLACE = struct.Struct("<3Q")
_LOOKALIKES = {
    rb"version https://git-lfs": "it is a Git LFS pointer; fetch the model with `git lfs pull`",
    rb"(?i)\s*<(!doctype|html|\?xml|head)": "it is a web page; download the raw file",
    rb"\0B|\s*<(Nnet|TransitionModel|DiagGMM)": "it is a Kaldi file; convert it with `onnxgraft kaldi`",
    rb"PK\x03\x04": "it is a zip archive, perhaps a PyTorch checkpoint; unpack or export it first",
    rb"\x1f\x8b": "it is compressed with gzip; unpack it first",
    rb"\s*<\s*ir_version": f"it is ONNX text; give it the suffix {TEXT_SUFFIX}",
}


def describe_lookalike(head: bytes) -> str | None:
    """What a file is that people often mistake for a model, from its first bytes."""
    return next((text for pattern, text in _LOOKALIKES.items() if re.match(pattern, head)), None)


class ModelFile:
    """A parsed model whose large tensors hold only a note of where their data lies."""

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            raise GraftError("this is a folder; name the model file in it")
        self.path = path
        self.weight_files: dict[Path, WeightFile] = {}
        self._token = os.urandom(16)
        self._file = WeightFile(path)
        if self._file.size == 0:
            raise GraftError("the file is empty")
        self.proto = self._parse_text() if path.suffix.lower() == TEXT_SUFFIX else self._parse_binary()
        sparse = [*self.proto.graph.sparse_initializer]
        for tensor in _tensors_in(*self.proto.training_info, *sparse):
            self._load_in_place(tensor)

    def _parse_text(self) -> ModelProto:
        try:
            text = self.path.read_text("utf-8-sig")
            _check_nesting(text)
            return onnx.parser.parse_model(text)
        except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError) as error:
            detail = error.args[0] if error.args and isinstance(error.args[0], bytes) else str(error).encode()
            reason = " ".join(detail.decode(errors="replace").split())[:300]
            raise GraftError(f"not ONNX text: {reason}") from None

    def _parse_binary(self) -> ModelProto:
        head = self._file.read(0, 64)
        reason = "it is damaged, or in another format"
        try:
            with self.path.open("rb") as file:
                splicer = Splicer(file, lambda start, end: end - start >= LARGE_BYTES, self._note)
                pieces = splicer.splice(0, self._file.size)
            proto = ModelProto.FromString(b"".join(p for p in pieces if isinstance(p, bytes)))
            if proto.HasField("graph") and proto.ir_version > 0:
                return proto
            reason = "it has no graph, so it is cut short or in another format"
        except CutShortError:
            if head.startswith(b"\x08"):  # the field that models start with
                raise GraftError("the file is cut short; download or copy it again") from None
        except DecodeError as error:
            if re.search("(?i)deep|depth", str(error)):
                reason = "its subgraphs nest more deeply than protobuf allows"
        raise GraftError(f"not an ONNX model: {describe_lookalike(head) or reason}")

    def _note(self, field: int, start: int, end: int) -> tuple[int, bytes]:
        return RAW_DATA, self._token + _PLACE.pack(start, end - start, field)

    def locate(self, proto: TensorProto) -> Span | None:
        if proto.data_location == TensorProto.EXTERNAL:
            return self._external(proto)
        if (data := proto.raw_data).startswith(self._token):
            return Span(self._file, *_PLACE.unpack_from(data, len(self._token)))
        return None

    def _external(self, proto: TensorProto) -> Span:
        entries = {entry.key: entry.value for entry in proto.external_data}
        file = self._weight_file(str(entries.get("location", "")))
        needed = 0 if proto.data_type == DType.STRING else Tensor._stored(proto).nbytes
        try:
            offset, length = int(entries.get("offset") or 0), int(entries.get("length") or 0) or needed
        except ValueError:
            offset = length = -1
        if min(offset, length) < 0:
            raise GraftError(f"the offset or length of the weights {proto.name!r} is no size")
        if offset + length > file.size:
            raise GraftError(
                f"the weights file {file.path} is cut short: {proto.name!r} ends at byte "
                f"{offset + length:,} of {file.size:,}; download or copy it again"
            )
        return Span(file, offset, min(length, needed), 0)

    def _weight_file(self, location: str) -> WeightFile:
        folder = self.path.parent.resolve()
        path = Path(os.path.normpath(folder / location))
        if path in self.weight_files:
            return self.weight_files[path]
        # In Hugging Face's cache both files are links into one other folder.
        homes = folder, self.path.resolve().parent
        escapes = "\0" in location or PureWindowsPath(location).anchor or not path.is_relative_to(folder)
        if escapes or not any(path.resolve().is_relative_to(home) for home in homes):
            raise GraftError(f"the weights location {location!r} leads out of the model's folder")
        if not path.is_file():
            raise GraftError(f"the weights file {location!r} is missing; it belongs beside the model")
        self.weight_files[path] = WeightFile(path)
        return self.weight_files[path]

    def _load_in_place(self, proto: TensorProto) -> None:
        """For the tensors in parts of a model that we carry as protos."""
        if span := self.locate(proto):
            proto.raw_data = span.storage.read(span.offset, span.length)
            proto.ClearField("external_data")
            proto.ClearField("data_location")


def _tensors_in(*messages: Message) -> Iterator[TensorProto]:
    for message in messages:
        if isinstance(message, TensorProto):
            yield message
            continue
        for field, content in message.ListFields():
            if field.message_type:
                yield from _tensors_in(*([content] if isinstance(content, Message) else content))


def _check_nesting(text: str) -> None:
    """onnx's parser recurses without a limit."""
    depth = 0
    for token in re.finditer(r'"(?:\\.|[^"\\])*"|#.*|([({])|([)}])', text):
        depth += bool(token[1]) - bool(token[2])
        if depth > MAX_NESTING:
            raise GraftError(f"the text nests more than {MAX_NESTING} deep")
