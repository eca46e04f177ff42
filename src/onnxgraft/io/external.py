"""Finding the weights that a model keeps in other files."""

import os
from pathlib import Path, PureWindowsPath

from onnx import TensorProto

from onnxgraft.errors import GraftError
from onnxgraft.io.storage import WeightFile
from onnxgraft.ir import DType, Tensor
from onnxgraft.ir.tensor import Span


class ExternalWeights:
    """The weights files of one model. None lies outside its folder, or a model could name any file of the user's."""

    def __init__(self, model: Path) -> None:
        self._model = model
        self._by_location: dict[str, WeightFile] = {}
        # Each file under the name that the model gives it, and under its real name.
        self.paths: list[Path] = []

    def locate(self, proto: TensorProto) -> Span:
        entries = {entry.key: entry.value for entry in proto.external_data}
        if not (location := entries.get("location")):
            raise GraftError(f"the weights {proto.name!r} are external, but the model does not say in which file")
        if location not in self._by_location:
            self._by_location[location] = self._open(str(location))
        file = self._by_location[location]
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
                f"{offset + length:,} of {file.size:,}; download or copy it again (in a clone: `git lfs pull`)"
            )
        return Span(file, offset, min(length, needed), 0)

    def _open(self, location: str) -> WeightFile:
        folder = self._model.parent.resolve()
        path = Path(os.path.normpath(folder / location))
        escapes = "\0" in location or PureWindowsPath(location).anchor or not path.is_relative_to(folder)
        if escapes or not any(map(Path(os.path.realpath(path)).is_relative_to, self._homes(folder))):
            raise GraftError(
                f"the weights location {location!r} leads out of the model's folder; the file itself belongs in there"
            )
        if not path.is_file():
            raise GraftError(f"the weights file {location!r} is missing; it belongs beside the model")
        file = WeightFile(path)
        file.outwait_clock()
        self.paths += path, file.path
        return file

    def _homes(self, folder: Path) -> list[Path]:
        """Where a link may lead. Hugging Face's cache has `blobs` in each repository, and one for them all."""
        repositories = [path.parent for path in folder.parents if path.name == "snapshots"]
        stores = [place / "blobs" for path in repositories for place in (path, path.parent)]
        return [folder, self._model.resolve().parent, *stores]
