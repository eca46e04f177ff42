"""ONNX's text form, which its parser and printer handle."""

import re
from collections.abc import Iterator

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, TensorProto

from onnxgraft.errors import GraftError
from onnxgraft.io.wire import TOO_DEEP
from onnxgraft.ir import Tensor
from onnxgraft.ir.calls import MAX_NESTING

TEXT_SUFFIX = ".onnxtxt"

# Fields that do not change what a model computes.
NOTES = frozenset({"doc_string", "metadata_props", "denotation", "value_info"})


def parse_text(text: str) -> ModelProto:
    _check_nesting(text)
    try:
        return onnx.parser.parse_model(text)
    except DecodeError:
        raise GraftError(TOO_DEEP) from None
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError, TypeError) as error:
        detail = error.args[0] if error.args and isinstance(error.args[0], bytes) else str(error).encode()
        reason = " ".join(detail.decode(errors="replace").split())
        raise GraftError(
            f"not ONNX text: {reason if len(reason) < 300 else f'{reason[:150]} ... {reason[-150:]}'}"
        ) from None


def _check_nesting(text: str) -> None:
    """onnx's parser recurses without a limit."""
    depth = 0
    for token in re.finditer(r'"(?:\\[\s\S]|[^"\\])*+"?|#.*|([({])|([)}])', text):
        depth += bool(token[1]) - bool(token[2])
        if depth > MAX_NESTING:
            raise GraftError(f"the text nests more than {MAX_NESTING} deep")


def print_text(proto: ModelProto) -> tuple[str, set[str]]:
    """The text, and the fields that read back differently."""
    try:
        text = onnx.printer.to_text(proto)
        return text, set(_differences(proto, parse_text(text)))
    except (GraftError, ValueError):
        return "", {"names or values that it cannot spell"}


def _differences(a: Message, b: Message) -> Iterator[str]:
    if isinstance(a, TensorProto) and isinstance(b, TensorProto):
        if Tensor._stored(a) != Tensor._stored(b):
            yield "digits of the weights"
        yield from (note for note in ("doc_string", "metadata_props") if getattr(a, note) != getattr(b, note))
        return
    for field in a.DESCRIPTOR.fields:
        x, y = getattr(a, field.name), getattr(b, field.name)
        if not field.message_type:
            same = repr(x) == repr(y)  # so that NaN is NaN
        elif isinstance(x, Message):
            same = a.HasField(field.name) == b.HasField(field.name)
            yield from _differences(x, y) if same and a.HasField(field.name) else ()
        elif same := len(x) == len(y):
            yield from (found for pair in zip(x, y, strict=True) for found in _differences(*pair))
        if not same:
            yield field.name
