"""A walk through protobuf's wire format, just far enough to swap tensors' data for something else.

Loading swaps large data for a note of where it lies; saving swaps such notes for the data.
"""

import sys
from collections.abc import Callable
from typing import BinaryIO, NamedTuple, TypeAlias

from google.protobuf.message import DecodeError

from onnxgraft.ir import Tensor

RAW_DATA = 9
# Packed `float_data` and `double_data` hold the same bytes as `raw_data` would.
_DATA_FIELDS = (RAW_DATA, 4, 10)
_LEADS_TO = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor"},
    "function": {7: "node", 11: "attribute"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
    "tensor": dict.fromkeys(_DATA_FIELDS, "data"),
}
_LENGTH_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}
_MAX_DEPTH = 100  # protobuf's own limit

# Each takes three of those levels, and a value's shape five more.
MAX_SUBGRAPH_DEPTH = 31
TOO_DEEP = f"its subgraphs nest more than {MAX_SUBGRAPH_DEPTH} deep, which protobuf cannot read"

Piece: TypeAlias = bytes | Tensor


class CutShortError(DecodeError):
    """A field reaches beyond the end of what holds it."""


def size_of(pieces: list[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)


def field_header(field: int, length: int) -> bytes:
    return _encode_varint(field << 3 | _LENGTH_DELIMITED) + _encode_varint(length)


def _encode_varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def _decode_varint(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    for index in range(at, min(at + 10, len(data))):
        number |= (data[index] & 0x7F) << shift
        if data[index] < 0x80:
            return number, index + 1
        shift += 7
    raise CutShortError if len(data) < at + 10 else DecodeError


class Splicer(NamedTuple):
    """Rewrites a serialised model. Both callbacks take a range of `file`."""

    file: BinaryIO
    # Whether a range can hold data to swap.
    wanted: Callable[[int, int], bool]
    # The field number and the content that take the place of a tensor's data field.
    swap: Callable[[int, int, int], tuple[int, Piece]]
    # After so many fields with no such data, the rest of a message is taken as it is. Lists of numbers,
    # as in tree ensembles, have a field for each number.
    patience: int = sys.maxsize

    def splice(self, start: int, end: int, kind: str = "model", depth: int = 0) -> list[Piece]:
        if depth > _MAX_DEPTH:
            raise DecodeError("subgraphs nest too deeply")
        pieces: list[Piece] = []
        leads_to, copied, at, patience = _LEADS_TO[kind], start, start, self.patience
        while at < end and patience:
            field, body, stop = self._field_at(at)
            if stop > end:
                raise CutShortError if depth == 0 else DecodeError
            if field in leads_to and self.wanted(body, stop):
                if leads_to[field] == "data":
                    field, data = self.swap(field, body, stop)
                    inner = [data]
                else:
                    inner = self.splice(body, stop, leads_to[field], depth + 1)
                pieces += [self._read(copied, at), field_header(field, size_of(inner)), *inner]
                copied = stop
            at, patience = stop, patience - (field not in leads_to)
        return [*pieces, self._read(copied, end)]

    def _field_at(self, at: int) -> tuple[int, int, int]:
        """A field's number (0 unless it is length-delimited) and the range of its content."""
        head = self._read(at, at + 20)
        tag, used = _decode_varint(head, 0)
        field, wire_type = divmod(tag, 8)
        if field == 0 or wire_type not in (0, _LENGTH_DELIMITED, *_FIXED_BYTES):
            raise DecodeError
        if wire_type in _FIXED_BYTES:
            return 0, at, at + used + _FIXED_BYTES[wire_type]
        number, used = _decode_varint(head, used)
        return (field, at + used, at + used + number) if wire_type else (0, at, at + used)

    def _read(self, start: int, end: int) -> bytes:
        self.file.seek(start)
        return self.file.read(end - start)
