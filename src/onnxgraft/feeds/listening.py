"""Sound for a model that takes more than a bare waveform: features, or one piece after another with a state."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from onnxgraft.audio.limits import require_count
from onnxgraft.audio.prepending import feeding
from onnxgraft.audio.preprocessors import CONFIG_NAME, preprocessor
from onnxgraft.errors import GraftError, about
from onnxgraft.feeds.intake import Intake, Steps
from onnxgraft.feeds.resampling import RATES
from onnxgraft.interface.inputs import may_be_waveform
from onnxgraft.interface.state import Carried, first_state, pairs_of_state
from onnxgraft.interface.streaming import Description
from onnxgraft.io.settings import file_near, read_settings
from onnxgraft.ir import Array, Value
from onnxgraft.model import Model
from onnxgraft.runtime.session import Session

_RATE_SETTING = "sampling_rate"
_RATE_INPUTS = ("sr", "sample_rate", _RATE_SETTING)


def extractor_of(intake: Intake) -> Path | None:
    """The settings of the feature extractor through which a model hears."""
    path = file_near(intake.model.origin, CONFIG_NAME)
    if intake.hears_as_told or not path or _RATE_SETTING not in (settings := read_settings(path)):
        return None
    floats = [value for value in intake.inputs if value.dtype and value.dtype.is_float]
    takes_waveform = bool(floats) and floats[0].shape is not None and may_be_waveform(floats[0])
    makes_waveform = not _is_only_a_rate(settings) and settings.get("feature_size", 1) == 1
    return path if floats and (not takes_waveform or makes_waveform) else None


def rate_beside(model: Model) -> int | None:
    if not (path := file_near(model.origin, CONFIG_NAME)) or not _is_only_a_rate(settings := read_settings(path)):
        return None
    with about(path):
        require_count(_RATE_SETTING, settings[_RATE_SETTING], RATES[-1], RATES[0])
    return int(settings[_RATE_SETTING])


def _is_only_a_rate(settings: Mapping[str, Any]) -> bool:
    """Such settings describe no feature extractor."""
    return settings.keys() == {_RATE_SETTING}


def state_of(intake: Intake) -> dict[str, Value]:
    """By the output that continues it."""
    inputs = {value.name: value for value in intake.inputs}
    return {output: inputs[name] for output, name in pairs_of_state(intake.model).items() if name in inputs}


class Listener:
    """From a sound file to the steps of a model, from its first state on."""

    def __init__(self, intake: Intake) -> None:
        self._intake, self._state = intake, state_of(intake)
        self._stream: Description | None = None
        with contextlib.suppress(GraftError):
            self._stream = Description.of(intake.model) if self._state else None
        self._front: Session | None = None
        self._hearing, self._names = intake, [intake.inputs[0].name]
        if path := extractor_of(intake):

            @functools.cache
            def build(lengths: bool) -> Any:
                return preprocessor(path, lengths=lengths)

            build(False)
            with about(path):
                front, self._names = feeding(build, _without(intake.model, self._state), lengths=False)
            self._front, self._hearing = Session(front, optimized=True), Intake(front, channel=intake.channel)

    def steps(self, file: IO[bytes]) -> Steps:
        waveform = self._hearing.waveform_of(file)
        heard = self._front.run({self._hearing.inputs[0].name: waveform}).values() if self._front else [waveform]
        inputs = dict(zip(self._names, heard, strict=True))
        return Steps(self._with_state(inputs) if self._state else [inputs])

    def _with_state(self, inputs: dict[str, Array]) -> Iterator[dict[str, Any]]:
        name, stream, sound = self._names[0], self._stream, self._hearing.sound
        [value] = (x for x in self._intake.inputs if x.name == name)
        pieces = _pieces(inputs[name], value, stream.chunk_size if stream else None)
        rates = [x for x in self._intake.inputs if x.name in _RATE_INPUTS]
        if rates and not isinstance((value.shape or (None,))[-1], int):
            raise GraftError("the model does not say how long its pieces of sound must be; use `onnxgraft record`")
        others = {x.name: np.full([1] * len(x.shape or ()), round(sound.sample_rate)) for x in rates if sound}
        state: dict[str, Any] = {x.name: self._first(x) for x in self._state.values()}
        for number, piece in enumerate(pieces):
            final = {stream.final: np.array([number == len(pieces) - 1])} if stream else {}
            yield (inputs if len(pieces) == 1 else {}) | {name: piece} | others | final | state
            state = {x.name: Carried(number, output) for output, x in self._state.items()}

    def _first(self, value: Value) -> Array:
        if (zeros := first_state(value)) is None:
            raise GraftError(
                f"the state {value.name!r} is {value.known}, which does not say how it starts; use `onnxgraft record`"
            )
        initial = [pair.initial for pair in (self._stream.state if self._stream else ()) if pair.input == value.name]
        return np.full_like(zeros, initial[0]) if initial else zeros


def _without(model: Model, state: dict[str, Value]) -> Model:
    """A copy in which the state cannot be taken for the features."""
    copy, names = model.copy(), {value.name for value in state.values()}
    for value in (value for value in copy.graph.inputs if value.name in names):
        value.dtype = None
    return copy


def _pieces(whole: Array, value: Value, size: int | None) -> list[Array]:
    """Of this `size`, or of the one that the input has fixed. Only for that is the last filled up."""
    if size:
        return np.split(whole, range(size, whole.shape[1], size), 1)
    for axis, fixed in list(enumerate(value.shape or ()))[-1:0:-1] or enumerate(value.shape or ()):
        if isinstance(fixed, int) and 0 < fixed != whole.shape[axis]:
            padding = [(0, -length % fixed * (other == axis)) for other, length in enumerate(whole.shape)]
            return np.split(padded := np.pad(whole, padding), padded.shape[axis] // fixed, axis)
    return [whole]
