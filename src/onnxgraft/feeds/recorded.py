"""Reading what `record` has saved. The recorder describes the format."""

import contextlib
import functools
import json
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.feeds.arrays import read_npz
from onnxgraft.feeds.intake import Steps
from onnxgraft.feeds.readers import Opened, Source, labelled
from onnxgraft.interface.state import Carried
from onnxgraft.io.settings import read_settings
from onnxgraft.model import Model
from onnxgraft.runtime.recording.recorder import DESCRIPTION, TAKE, VERSION, fingerprint

_FIRST_STEP = "000.npz"


class Recording(NamedTuple):
    """That of one model. One that was loaded from bytes has no path."""

    folder: Path
    path: Path | None
    fingerprint: str | None
    inputs: frozenset[str]
    outputs: frozenset[str]

    @classmethod
    def read(cls, file: Path) -> "Recording":
        match read_settings(file):
            case {"version": int(version)} if version != VERSION:
                raise GraftError(f"{file}: this is in format {version}, not {VERSION}; upgrade onnxgraft")
            case {"path": str() | None as path, "fingerprint": digest, "inputs": [*inputs], "outputs": [*outputs]}:
                names = (frozenset(map(str, side)) for side in (inputs, outputs))
                return cls(file.parent, Path(path) if path else None, digest, *names)
        raise GraftError(f"{file}: this is damaged; record again")

    @property
    def model_name(self) -> str:
        return str(self.path or "a model that was loaded from bytes")


class NotRecordedError(GraftError):
    """The program did not run this model."""


def takes_in(folder: Path) -> list[Path]:
    return [file.parent for file in sorted(folder.glob(f"*-*/{_FIRST_STEP}")) if TAKE.fullmatch(file.parent.name)]


def recordings_in(folder: Path) -> list[Recording]:
    """Those of all models, or of the one whose own folder this is."""
    files = sorted([*folder.glob(DESCRIPTION), *folder.glob(f"*-*/{DESCRIPTION}")])
    return [Recording.read(file) for file in files if takes_in(file.parent)]


def recorded_in(folder: Path, model: Model) -> list[Source]:
    """The takes of this model. There are none in a folder that holds no recording."""
    if TAKE.fullmatch(folder.name) and (folder / _FIRST_STEP).exists():
        takes = [folder]
    elif folder.is_dir() and (recordings := recordings_in(folder)):
        takes = [take for recording in _own(recordings, model, folder) for take in takes_in(recording.folder)]
    else:
        return []
    return [Source(str(take), functools.partial(_opened, take), take.name.partition("-")[0]) for take in takes]


def _own(recordings: list[Recording], model: Model, folder: Path) -> list[Recording]:
    """Its file may have been moved, or be a changed copy of the one that was run."""
    inputs, origin, digest = {x.name for x in model.graph.inputs if x.default is None}, model.origin, None
    if not (found := [recording for recording in recordings if recording.inputs == inputs]):
        names = ", ".join(recording.model_name for recording in recordings[:4])
        raise NotRecordedError(f"{folder} has recordings of {names}, but none of a model with these inputs")
    with contextlib.suppress(OSError):
        digest = origin and fingerprint(origin)
    signs: list[Callable[[Recording], object]] = [
        lambda one: digest and one.fingerprint == digest,
        lambda one: origin and one.path == origin,
        lambda one: one.outputs == {value.name for value in model.graph.outputs},
        lambda one: origin and one.path and one.path.name == origin.name,
    ]
    for sign in signs:
        found = list(filter(sign, found)) or found
    is_same = any(sign(found[0]) for sign in signs[:2])
    if len(found) > 1 and not is_same and len({one.fingerprint for one in found}) > 1:
        choices = "; ".join(f"{one.folder} for {one.model_name}" for one in found[:4])
        raise GraftError(f"{folder} has recordings of several models with these inputs. Give one folder: {choices}")
    if origin and not is_same and found[0].folder != folder and found[0].fingerprint:
        message = f"{folder} has no recording of this very file, so it gets that of {found[0].model_name}"
        warnings.warn(message, GraftWarning, stacklevel=1)
    return found


def _opened(take: Path) -> Opened:
    return labelled(str(take), functools.partial(Steps, list(_steps(take))))


def _steps(take: Path) -> Iterator[dict[str, Any]]:
    yield (step := dict[str, Any](read_npz(str(take / _FIRST_STEP))))
    number = 1
    while (file := take / f"{number:03}.npz").exists():
        new = read_npz(str(file))
        try:
            with zipfile.ZipFile(file) as archive:
                notes = json.loads(archive.comment)
            carried = {name: Carried(range(number)[at], output) for name, (at, output) in notes["carried"].items()}
            step = {name: step[name] for name in notes["same"]} | carried | new
        except (ValueError, LookupError, TypeError, AttributeError):
            raise GraftError(f"{file}: this does not say how it follows the step before; record again") from None
        yield step
        number += 1
