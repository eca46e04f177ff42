"""Feeds from files: .npz files, sound, and folders of either."""

import functools
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from onnxgraft.audio.interface import Sound
from onnxgraft.errors import GraftError, GraftWarning, about
from onnxgraft.ir import Array
from onnxgraft.kaldi import networks
from onnxgraft.model import Model
from onnxgraft.running.runner import lengths_input, may_be_waveform
from onnxgraft.running.sound import read_sound
from onnxgraft.runtime.feeds import Feed, Feeds, read_npz, required_inputs

_SOUND_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3")
_USUAL_RATE = 16000


def open_feeds(paths: Iterable[Path], model: Model) -> Feeds:
    """Finds the files. Each is read when its turn comes."""
    files = [file for path in paths for file in _files(path)]
    sound = Sound.of(model) if any(map(_is_sound, files)) else Sound(_USUAL_RATE)
    read_waveform = functools.partial(_waveform, model, sound or Sound(_USUAL_RATE))
    if sound is None and _takes_waveform(model):
        message = f"the model does not record its sample rate, so it gets sound at {_USUAL_RATE} Hz"
        warnings.warn(message, GraftWarning, stacklevel=1)
    return Feeds(
        Feed(str(file), functools.partial(read_waveform if _is_sound(file) else read_npz, file)) for file in files
    )


def _files(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise GraftError(f"{path}: there is no such file or folder")
    if not path.is_dir():
        yield path
        return
    visible = sorted(file for file in path.iterdir() if not file.name.startswith("."))
    found = [file for file in visible if file.suffix.lower() == ".npz" or _is_sound(file)]
    if not found:
        raise GraftError(f"{path}: the folder has no .npz files and no sound files")
    yield from found


def _is_sound(file: Path) -> bool:
    return file.suffix.lower() in _SOUND_SUFFIXES


def _takes_waveform(model: Model) -> bool:
    match [value for value in required_inputs(model) if value is not lengths_input(model)]:
        case [value] if value.dtype and value.dtype.is_float:
            return may_be_waveform(value)
    return False


def _waveform(model: Model, sound: Sound, path: Path) -> dict[str, Array]:
    inputs = required_inputs(model)
    with about(path), path.open("rb") as file:
        if not _takes_waveform(model):
            listed = ", ".join(f"{value.name!r} ({value.known})" for value in inputs)
            raise GraftError(f"this is sound, but the model takes {listed or 'nothing'}: give an .npz file")
        as_kaldi = networks.METADATA_KEY in model.metadata
        samples = np.concatenate(list(read_sound(file, sound.sample_rate, as_kaldi=as_kaldi)))
    feed = {inputs[0].name: samples[(None,) * (len(inputs[0].shape or (1, 1)) - 1)]}
    return feed | {lengths.name: np.array([len(samples)])} if (lengths := lengths_input(model)) else feed
