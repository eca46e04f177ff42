"""Writing a model file while streaming its weights."""

import io
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

from google.protobuf.message import EncodeError
from onnx import ModelProto, TensorProto

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.io.atomic import Staging, entry_of, replacing, staging
from onnxgraft.io.loading import LARGE_BYTES
from onnxgraft.io.neighbours import model_with_weights_in
from onnxgraft.io.storage import WeightFile
from onnxgraft.io.text import NOTES, TEXT_SUFFIX, print_text
from onnxgraft.io.wire import RAW_DATA, Piece, Splicer, size_of
from onnxgraft.io.writer import write_header, write_tensor
from onnxgraft.ir import DType, Tensor

PROTOBUF_LIMIT = 2**31 - 1
# Runtimes map large weights into memory, which works only from the start of a page.
_PAGE, _PAGED_BYTES, _ALIGNMENT = 4096, 1 << 20, 16
_LONGEST_NAME = 255

Store: TypeAlias = Callable[[Tensor, TensorProto], None]


def _may_be_sizes(tensor: Tensor) -> bool:
    """Shape inference must read such operands as a Split's sizes, and cannot do so in an external file."""
    return tensor.dtype in (DType.INT64, DType.INT32) and len(tensor.shape) == 1 and tensor.nbytes < _PAGED_BYTES


class Skeleton:
    """A model's proto with the data of its large tensors left out."""

    def __init__(self, build: Callable[[Store], ModelProto], *, external: bool) -> None:
        self._external = external
        self._token = os.urandom(16)
        self._held: list[tuple[Tensor, TensorProto]] = []
        self._proto = build(self._store)

    def _store(self, tensor: Tensor, proto: TensorProto) -> None:
        # Data in a field of its own type is written as it came.
        typed = tensor._source is not None and tensor._span is None and not tensor._source.HasField("raw_data")
        large = tensor.dtype != DType.STRING and tensor.nbytes >= LARGE_BYTES
        if large and not (_may_be_sizes(tensor) if self._external else typed):
            write_header(tensor, proto)
            proto.raw_data = self._token + len(self._held).to_bytes(8)
            self._held.append((tensor, proto))
        else:
            write_tensor(tensor, proto)

    @property
    def has_weights(self) -> bool:
        return bool(self._held)

    def inline(self) -> list[Piece] | None:
        """The file's content with the weights inside; None if that is too large."""
        try:
            data = self._proto.SerializeToString()
        except EncodeError:
            return None

        def swap(_field: int, start: int, end: int) -> tuple[int, Piece]:
            tensor, _ = self._held[int.from_bytes(data[start + len(self._token) : end])]
            return (tensor._span and tensor._span.field) or RAW_DATA, tensor

        splicer = Splicer(io.BytesIO(data), lambda start, end: data.find(self._token, start, end) >= 0, swap)
        pieces: list[Piece] = splicer.splice(0, len(data)) if self._held else [data]
        return pieces if size_of(pieces) <= PROTOBUF_LIMIT else None

    def _placed(self) -> Iterator[tuple[Tensor, TensorProto, int, int]]:
        """Each weight with its offset in the external file and the padding before it."""
        end = 0
        for tensor, proto in self._held:
            padding = -end % (_PAGE if tensor.nbytes >= _PAGED_BYTES else _ALIGNMENT)
            yield tensor, proto, end + padding, padding
            end += padding + tensor.nbytes

    @property
    def weights_size(self) -> int:
        return sum(padding + tensor.nbytes for tensor, _, _, padding in self._placed())

    def weights(self) -> Iterator[bytes]:
        for tensor, _, _, padding in self._placed():
            yield bytes(padding)
            yield from tensor.chunks()

    def pointing_at(self, weights: Path) -> bytes:
        for tensor, proto, offset, _ in self._placed():
            proto.ClearField("raw_data")
            del proto.external_data[:]
            proto.data_location = TensorProto.EXTERNAL
            for key, value in (("location", weights.name), ("offset", offset), ("length", tensor.nbytes)):
                proto.external_data.add(key=key, value=str(value))
        return self._proto.SerializeToString()


def save(
    build: Callable[[Store], ModelProto], path: Path, external: bool, owners: Mapping[Path, Path], weights_name: str
) -> list[Path]:
    """Returns the files written. `owners` maps the source models' weights files to those models' paths."""
    spare_weights(path, path, owners)
    if path.suffix.lower() == TEXT_SUFFIX:
        _save_text(build(write_tensor), path)
        return [path]
    skeleton = Skeleton(build, external=external)
    if not (external and skeleton.has_weights):
        if pieces := skeleton.inline():
            with replacing(path) as file:
                for piece in pieces:
                    file.writelines([piece] if isinstance(piece, bytes) else piece.chunks())
            return [path]
        skeleton = Skeleton(build, external=True)
    weights = entry_of(path.with_name(weights_name or f"{path.name}.data"))
    spare_weights(weights, path, owners)
    with staging(path) as stage:
        _save_external(skeleton, stage, weights)
    return [path, weights]


def spare_weights(written: Path, output: Path, owners: Mapping[Path, Path]) -> None:
    owner = owners.get(entry_of(written))
    if owner in (None, entry_of(output)):
        owner = model_with_weights_in(entry_of(written), other_than=entry_of(output))
    if owner:
        raise GraftError(f"writing {output} would overwrite {written}, the weights of {owner}; choose another name")


def _save_external(skeleton: Skeleton, stage: Staging, weights: Path) -> None:
    if weights.is_dir():
        raise GraftError(f"cannot write {weights}: it is a folder")
    new_weights = stage.write(skeleton.weights())
    new_model = stage.write([skeleton.pointing_at(weights)])
    with stage.alone():
        _put_in_place(skeleton, stage, new_model, new_weights, weights)


def _put_in_place(skeleton: Skeleton, stage: Staging, new_model: Path, new_weights: Path, weights: Path) -> None:
    if not (stage.target.exists() and weights.exists()):
        WeightFile.replace(new_weights, weights)
        WeightFile.replace(new_model, stage.target)
        return
    # Two files cannot be renamed at once, so a stand-in with its own weights bridges the gap.
    # They are a copy because onnx refuses weights that have a second hard link.
    bridge_weights = stage.write(skeleton.weights())
    bridge = stage.write([skeleton.pointing_at(bridge_weights)])
    try:
        WeightFile.replace(bridge, stage.target)
        WeightFile.replace(new_weights, weights)
        WeightFile.replace(new_model, stage.target)
    finally:
        if not bridge.exists() and new_model.exists():
            stage.pending.remove(bridge_weights)


def _save_text(proto: ModelProto, path: Path) -> None:
    text, lost = print_text(proto)
    if lost - NOTES:
        raise GraftError(f"cannot write {path}: ONNX's text form would lose {min(lost - NOTES)}; save as .onnx")
    with replacing(path) as file:
        file.write(text.encode())
    if lost:
        warnings.warn(f"{path} lacks the {', '.join(sorted(lost))} that text cannot hold", GraftWarning, stacklevel=5)


def bytes_when_saved(build: Callable[[Store], ModelProto], *, external: bool) -> int:
    """With a weights file whose name is as long as any."""
    if not external and (pieces := Skeleton(build, external=False).inline()):
        return size_of(pieces)
    skeleton = Skeleton(build, external=True)
    return len(skeleton.pointing_at(Path("_" * _LONGEST_NAME))) + skeleton.weights_size
