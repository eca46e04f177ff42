"""The samples in a folder, among whatever else lies there."""

import contextlib
import re
import zipfile
from pathlib import Path

from onnxgraft.errors import GraftError
from onnxgraft.feeds.intake import Intake
from onnxgraft.feeds.readers import ARRAY, ARRAYS, PICTURE, READERS, SOUND, TEXT, Reader
from onnxgraft.io.folders import walk

_NO_SAMPLE = re.compile(
    r"\.|__macosx$|(read_?me|licen[cs]e|copying)([._ -].*)?\.txt$|(vocab|merges|requirements)\.txt$", re.IGNORECASE
)


def samples_in(intake: Intake, folder: Path) -> list[Path]:
    """Also those in the folders within it, unless it has arrays or sound itself."""
    within: list[Path] = []
    for root, folders, names in walk(folder):
        folders[:] = [name for name in folders if not _NO_SAMPLE.match(name)]
        within += [root / name for name in names if not _NO_SAMPLE.match(name)]
        if root == folder and (found := _suited(intake, within)) and not _of(PICTURE, found) + _of(TEXT, found):
            return found
    # One that the model cannot take leads to a message that says so.
    if not (found := _suited(intake, within) or [file for reader in READERS for file in _of(reader, within)][:1]):
        raise GraftError(f"{folder}: the folder has no .npz files, .npy files, sound, pictures or text")
    return found


def _of(reader: Reader, files: list[Path]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in reader.suffixes]


def _suited(intake: Intake, files: list[Path]) -> list[Path]:
    """Of the other kinds one is taken: the rest are labels, notes or previews."""
    kinds = {reader: found for reader in READERS if (found := _of(reader, files)) if reader.suits(intake)}
    others = max((kinds.get(reader, []) for reader in (ARRAY, PICTURE, TEXT)), key=len)
    arrays = kinds.get(ARRAYS, [])
    if (others or SOUND in kinds) and all(_has_no_input(intake, file) for file in arrays):
        arrays = []
    return sorted(arrays + kinds.get(SOUND, [])) or others


def _has_no_input(intake: Intake, path: Path) -> bool:
    """Of a damaged file, reading it says more."""
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return {f"{value.name}.npy" for value in intake.inputs}.isdisjoint(archive.namelist())
    return False
