"""The samples in a folder, among whatever else lies there."""

import os
import re
from pathlib import Path

from onnxgraft.errors import GraftError
from onnxgraft.feeds.intake import Intake
from onnxgraft.feeds.readers import ARRAY, ARRAYS, PICTURE, READERS, SOUND, TEXT, Reader

_NO_SAMPLE = re.compile(r"\.|__macosx$|(read_?me|licen[cs]e|copying)([._ -].*)?\.txt$", re.IGNORECASE)


def samples_in(intake: Intake, folder: Path) -> list[Path]:
    """Those in the folder itself or, if it has none that the model takes, in the folders within it."""
    within: list[Path] = []
    for root, folders, names in os.walk(folder, onerror=_raise):
        folders[:] = sorted(name for name in folders if not _NO_SAMPLE.match(name))
        within += [Path(root, name) for name in sorted(names) if not _NO_SAMPLE.match(name)]
        if Path(root) == folder and (found := _suited(intake, within)):
            return found
    # One that the model cannot take leads to a message that says so.
    if not (found := _suited(intake, within) or [file for reader in READERS for file in _of(reader, within)][:1]):
        raise GraftError(f"{folder}: the folder has no .npz files, .npy files, sound, pictures or text")
    return found


def _raise(error: OSError) -> None:
    raise GraftError(f"{error.filename}: {error.strerror}")


def _of(reader: Reader, files: list[Path]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in reader.suffixes]


def _suited(intake: Intake, files: list[Path]) -> list[Path]:
    """Of the other kinds one is taken: the rest are labels, notes or previews."""
    kinds = {reader: found for reader in READERS if (found := _of(reader, files)) if reader.suits(intake)}
    whole = sorted(kinds.get(ARRAYS, []) + kinds.get(SOUND, []))
    return whole or max((kinds.get(reader, []) for reader in (ARRAY, PICTURE, TEXT)), key=len)
