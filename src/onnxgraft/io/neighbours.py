"""The other models in an output's folder. One that was renamed or copied still reads its old weights file."""

import contextlib
import os
from pathlib import Path

from onnx import StringStringEntryProto

from onnxgraft.errors import GraftError
from onnxgraft.io.loading import MODEL_START, ModelFile
from onnxgraft.io.text import TEXT_SUFFIX

TEMPORARY_SUFFIX = ".tmp"


def model_with_weights_in(file: Path, *, other_than: Path) -> Path | None:
    """A model beside `file` that would compute with other weights if that were replaced."""
    if file.suffix.lower() in (".onnx", TEXT_SUFFIX) or not os.path.lexists(file):
        return None
    neighbours = sorted(file.parent.iterdir())
    # Sought in a model's bytes, such an entry is found wherever a tensor can lie.
    entries = [
        StringStringEntryProto(key="location", value=start + path.name).SerializeToString()
        for path in neighbours
        if _leads_to(path, file)
        for start in ("", "./")
    ]
    for path in neighbours:
        with contextlib.suppress(GraftError, OSError):  # what is no model has no weights to lose
            if not _leads_to(path, other_than) and path != file and _may_be_model(path):
                data = ModelFile(path).proto.SerializeToString()
                if any(entry in data for entry in entries):
                    return path
    return None


def _leads_to(path: Path, entry: Path) -> bool:
    return path == entry or (path.is_symlink() and Path(os.path.realpath(path)) == entry)


def _may_be_model(path: Path) -> bool:
    if path.suffix == TEMPORARY_SUFFIX or not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() == TEXT_SUFFIX or file.read(1) == MODEL_START
