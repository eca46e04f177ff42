"""Running a model on one input: an utterance, or arrays by name."""

import warnings
from collections.abc import Iterable, Mapping

import numpy as np

from onnxgraft.audio.interface import Sound
from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.ir import Array, Value
from onnxgraft.kaldi import networks
from onnxgraft.model import Model
from onnxgraft.running.results import Blocks, Result
from onnxgraft.running.sound import read_sound
from onnxgraft.running.tables import Content
from onnxgraft.runtime.feeds import checked_feed, required_inputs
from onnxgraft.runtime.session import Session

IVECTOR = "ivector"


class Runner:
    """Runs a model on whole utterances."""

    def __init__(self, model: Model, sample_rate: int | None) -> None:
        self.model, self.sound = model, Sound.of(model)
        if sample_rate:
            self.sound = (self.sound or Sound(sample_rate))._replace(sample_rate=sample_rate)
        self.inputs = required_inputs(model)
        self._load()

    def _load(self) -> None:
        self._session = Session(self.model, optimized=True)

    @property
    def takes_ivector(self) -> bool:
        return any(value.name == IVECTOR for value in self.inputs[1:])

    def require_inputs(self, *, by_name: bool, has_ivectors: bool) -> None:
        """Without an .npz file, there is an array for the first input, and perhaps an i-vector."""
        if has_ivectors and not self.takes_ivector:
            raise GraftError(f"the model has no input {IVECTOR!r}: leave out --ivectors")
        if by_name:
            return
        if len(self.inputs) != 1 + self.takes_ivector:
            names = ", ".join(repr(value.name) for value in self.inputs) or "none"
            raise GraftError(f"the model's inputs are {names}: give them by name, in an .npz file")
        if self.takes_ivector and not has_ivectors:
            raise GraftError("the model needs an i-vector: give --ivectors, or convert the whole Vosk folder")

    def utterance(self, content: Content, ivector: Array | None) -> Result:
        """`content` has no batch axis."""
        first = self.inputs[0]
        if isinstance(content, np.ndarray):
            if self._takes_waveform and content.ndim != 1:
                raise GraftError(f"this is an array {list(content.shape)}, but the model takes sound")
            return self._run_pieces([content], ivector)
        if self.sound is None or not self._takes_waveform:
            raise GraftError(
                f"this is no array, and the model's input {first.name!r} is {first.known}. "
                "If that is sound, give its --sample-rate; if features, add them with `onnxgraft features --prepend-to`"
            )
        as_kaldi = networks.METADATA_KEY in self.model.metadata
        return self._run_pieces(read_sound(content, self.sound.sample_rate, as_kaldi=as_kaldi), ivector)

    def array(self, array: Array, ivector: Array | None) -> Result:
        """`array` may have the batch axis."""
        first = self.inputs[0]
        if first.shape is not None and 0 < array.ndim < first.rank:
            return self.utterance(array, ivector)
        return self.batch({first.name: array}, ivector)

    def batch(self, arrays: Mapping[str, Array], ivector: Array | None = None) -> Result:
        feed = dict(arrays)
        if ivector is not None:
            feed[IVECTOR] = _with_batch(ivector, self.model.graph.value(IVECTOR))
        for value in self.inputs:
            if value.name in feed:
                require_fit(feed[value.name], value)
        if self._takes_waveform and (waveform := feed.get(self.inputs[0].name)) is not None and waveform.ndim:
            self._require_sound(waveform.dtype, waveform.shape[-1])
        return Result(self._compute(feed), single=False)

    def _compute(self, feed: dict[str, Array]) -> dict[str, Blocks]:
        outputs = self._session.run(checked_feed(self.model, feed))
        tensors = {name: Blocks.of(data) for name, data in outputs.items() if isinstance(data, np.ndarray)}
        if not tensors:
            raise GraftError("no output of the model is a tensor")
        for name in outputs.keys() - tensors.keys():
            warnings.warn(f"the output {name!r} is no tensor, and is left out", GraftWarning, stacklevel=1)
        return tensors

    @property
    def _takes_waveform(self) -> bool:
        """Some models of features record a sample rate too."""
        if self.sound is None or not self.inputs:
            return False
        shape = self.inputs[0].shape or ()
        return len(shape) < 3 or all(size == 1 for size in shape[1:-1])

    def _run_pieces(self, pieces: Iterable[Array], ivector: Array | None) -> Result:
        first, whole = self.inputs[0], np.concatenate(list(pieces))
        batched = _with_batch(whole, first, any_axes=self._takes_waveform)
        return self.batch({first.name: batched}, ivector)._replace(single=batched.ndim > whole.ndim)

    def _require_sound(self, dtype: np.dtype[np.generic], samples: int) -> None:
        assert self.sound
        wanted = self.inputs[0].dtype
        if dtype.kind != "f" and wanted and wanted.is_float:
            raise GraftError(f"samples are floats from -1 to 1, not {dtype}; divide 16-bit integers by 32768")
        if samples < self.sound.min_samples:
            raise GraftError(
                f"the sound is shorter than one frame: it has {samples} samples "
                f"at {self.sound.sample_rate:g} Hz, and the model needs {self.sound.min_samples}"
            )


def _with_batch(array: Array, value: Value, *, any_axes: bool = False) -> Array:
    missing = 1 if value.shape is None else value.rank - array.ndim
    return array[(None,) * missing] if missing == 1 or (any_axes and missing > 0) else array


def require_fit(array: Array, value: Value) -> None:
    if value.shape is None:
        return
    fixed = ((a, b) for a, b in zip(value.shape, array.shape, strict=False) if isinstance(a, int) and a >= 0)
    if array.ndim != value.rank or any(a != b for a, b in fixed):
        raise GraftError(f"the input {value.name!r} is {value.known}, but gets {list(array.shape)}")
