"""The one way into a model: from a sample to its inputs, checked."""

import warnings
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import IO, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from onnxgraft.errors import GraftError, GraftWarning, did_you_mean
from onnxgraft.feeds import tables
from onnxgraft.feeds.arrays import out_of_range
from onnxgraft.feeds.sound import Channel, read_sound
from onnxgraft.interface.inputs import IVECTOR, KALDI_KEY, LENGTHS, lengths_input, may_be_waveform, required_inputs
from onnxgraft.interface.sound import DETAILS_KEY, Sound, require_float_samples, warn_if_unscaled
from onnxgraft.interface.state import Carried
from onnxgraft.interface.streaming import METADATA_KEY
from onnxgraft.ir import Array, Value
from onnxgraft.model import Model

Arrays: TypeAlias = Mapping[str, npt.ArrayLike]


class Pieces(NamedTuple):
    """One item for the first input, without a batch axis. Long sound comes a piece at a time."""

    pieces: Iterable[Array]


class Steps(NamedTuple):
    """The inputs of consecutive runs, by name. In the later ones some are `Carried`."""

    steps: Iterable[Mapping[str, Any]]


Sample: TypeAlias = Arrays | Pieces | Steps
T = TypeVar("T")


class Intake:
    """Turns samples into a model's inputs. `driven` are the inputs that whoever runs the model fills."""

    def __init__(
        self,
        model: Model,
        sample_rate: int | None = None,
        channel: Channel = None,
        driven: Container[str] = (),
        *,
        may_resample: bool = True,
    ) -> None:
        self._may_resample = may_resample
        self.model, self.sound, self.channel, self._driven = model, Sound.of(model), channel, driven
        if sample_rate:
            self.sound = (self.sound or Sound(sample_rate))._replace(sample_rate=sample_rate)
        self.lengths = lengths_input(model)
        self.inputs = [v for v in required_inputs(model) if v is not self.lengths and v.name not in driven]
        # Some models of features record a sample rate too.
        self.takes_waveform = self.sound is not None and bool(self.inputs) and may_be_waveform(self.inputs[0])
        # Whether we or the user said what sound it takes, so that no file beside it has a say.
        self.hears_as_told = self.takes_waveform and bool(sample_rate or DETAILS_KEY in model.metadata)
        self.is_stepped = METADATA_KEY in model.metadata and not driven
        self._has_warned_of_scale = self._has_warned_of_length = False
        self._made: dict[object, Any] = {}

    def once(self, make: Callable[["Intake"], T]) -> T:
        """What a reader needs for each of its files, such as a tokenizer."""
        if make not in self._made:
            self._made[make] = make(self)
        made: T = self._made[make]
        return made

    def require_inputs(self, *, by_name: bool, has_ivectors: bool) -> None:
        """Without an .npz file, there is an array for the first input, and perhaps an i-vector."""
        takes_ivector = any(value.name == IVECTOR for value in self.inputs[1:])
        if has_ivectors and not takes_ivector:
            raise GraftError(f"the model has no input {IVECTOR!r}: leave out --ivectors")
        if by_name:
            return
        if len(self.inputs) != 1 + takes_ivector:
            names = ", ".join(repr(value.name) for value in self.inputs) or "none"
            raise GraftError(f"the model's inputs are {names}: give them by name, in an .npz file")
        if takes_ivector and not has_ivectors:
            raise GraftError("the model needs an i-vector: give --ivectors, or convert the whole Vosk folder")

    # From what a file holds to a sample

    def of_array(self, array: Array) -> Sample:
        """`array` is for the first input, and may have the batch axis."""
        first = self.inputs[0]
        return self._one_item(array) if first.shape is not None and 0 < array.ndim < first.rank else {first.name: array}

    def of_content(self, content: tables.Content) -> Pieces:
        """Of a sound file, or of one of Kaldi's matrices."""
        first = self.inputs[0]
        if isinstance(content, np.ndarray):
            # In Kaldi's text, a matrix of one row looks like a vector.
            takes_rows = not self.takes_waveform and len(first.shape or ()) == 3
            return self._one_item(np.atleast_2d(content) if takes_rows else content)
        if self.sound is None or not self.takes_waveform:
            raise GraftError(
                f"this is no array, and the model's input {first.name!r} is {first.known}. "
                "If that is sound, give its --sample-rate; if features, put the model's preprocessor_config.json "
                "beside it, or add them with `onnxgraft features --prepend-to`"
            )
        rate, as_kaldi = self.sound.sample_rate, KALDI_KEY in self.model.metadata
        pieces = read_sound(content, rate, as_kaldi=as_kaldi, channel=self.channel, may_resample=self._may_resample)
        return Pieces(self._heard(pieces))

    def _heard(self, pieces: Iterable[Array]) -> Iterator[Array]:
        """A file is checked as it is read: later it may be features, or an array like any other."""
        is_empty = True
        for piece in pieces:
            is_empty &= not len(piece)
            self._warn_if_unscaled(piece)
            yield piece
        if is_empty:
            self._require_length(0)
            raise GraftError("the sound is empty")

    def waveform_of(self, file: IO[bytes]) -> Array:
        """As much of a sound as the model hears, with the batch axis."""
        pieces, length = [], 0
        for piece in self.of_content(file).pieces:
            pieces.append(piece)
            length += len(piece)
            if self.sound and self.sound.max_samples and length > self.sound.max_samples:
                break
        self._require_length(length)
        return _with_batch(np.concatenate(pieces), self.inputs[0])

    def _one_item(self, array: Array) -> Pieces:
        if self.takes_waveform and array.ndim != 1:
            raise GraftError(f"this is an array {list(array.shape)}, but the model takes sound")
        return Pieces([array])

    # From a sample to inputs

    def checked(self, sample: Arrays | Pieces, ivector: Array | None = None) -> dict[str, Any]:
        """By name, with the batch axis, and in the inputs' element types where that keeps their kind."""
        if isinstance(sample, Pieces):
            sample = {self.inputs[0].name: _with_batch(np.concatenate(list(sample.pieces)), self.inputs[0])}
        arrays, inputs = dict(sample), {v.name: v for v in self.model.graph.inputs if v.name not in self._driven}
        if ivector is not None:
            arrays[IVECTOR] = _with_batch(ivector, inputs[IVECTOR])
        for name in (name for name in arrays if name not in inputs):
            raise GraftError(f"the feed has {name!r}, which is no input{did_you_mean(name, inputs)}")
        for value in (value for value in self.inputs if value.name not in arrays):
            raise GraftError(
                f"the feed lacks the input {value.name!r}; `onnxgraft record` saves all that a program gives"
            )
        checked = {name: self._converted(data, inputs[name]) for name, data in arrays.items()}
        if self.takes_waveform and not (self.is_stepped or isinstance(checked[self.inputs[0].name], Carried)):
            self._require_length(np.atleast_1d(checked[self.inputs[0].name]).shape[-1])
        if self.lengths and LENGTHS not in checked:
            if len(shape := np.shape(checked[self.inputs[0].name])) < 2:
                raise GraftError(f"the feed lacks the input {LENGTHS!r}")
            checked[LENGTHS] = self._converted(np.full(shape[0], shape[1]), self.lengths)
        return checked

    def checked_pieces(self, sample: Pieces) -> Iterator[Array]:
        """As `checked`, for a model that takes one piece after another."""
        length = 0
        for piece in sample.pieces:
            length += len(piece)
            yield self._converted(piece[None], self.inputs[0])[0]
        if self.takes_waveform:
            self._require_length(length)

    def _converted(self, data: npt.ArrayLike | Carried, value: Value) -> Any:
        if isinstance(data, Carried) and all(output.name != data.output for output in self.model.graph.outputs):
            raise GraftError(f"the feed takes {value.name!r} from the output {data.output!r}, which the model lacks")
        if value.dtype is None or isinstance(data, Carried):
            return data
        try:
            array = np.asarray(data)
        except ValueError:
            raise GraftError(f"what the feed has for {value.name!r} is no array") from None
        if not np.can_cast(array.dtype, value.dtype.numpy, "same_kind"):
            raise GraftError(f"the input {value.name!r} is {value.dtype}, but the feed has {array.dtype}")
        for number in out_of_range(array, value.dtype)[:1]:
            is_mask = value.dtype.is_float and number < 0
            hint = f". If that is a mask, write -inf there, or make it in {value.dtype}" if is_mask else ""
            raise GraftError(f"the input {value.name!r} is {value.dtype}, which cannot hold the feed's {number}{hint}")
        require_fit(array, value)
        if self.takes_waveform and value is self.inputs[0] and value.dtype.is_float:
            require_float_samples(array)
            self._warn_if_unscaled(array)
        return array.astype(value.dtype.numpy, copy=False)

    def _warn_if_unscaled(self, samples: Array) -> None:
        self._has_warned_of_scale = self._has_warned_of_scale or warn_if_unscaled(samples)

    def _require_length(self, samples: int) -> None:
        assert self.sound
        if samples < self.sound.min_samples:
            raise GraftError(
                f"the sound is shorter than one frame: it has {samples} samples "
                f"at {self.sound.sample_rate:g} Hz, and the model needs {self.sound.min_samples}"
            )
        if self.sound.max_samples and samples > self.sound.max_samples and not self._has_warned_of_length:
            self._has_warned_of_length, seconds = True, self.sound.max_samples / self.sound.sample_rate
            message = f"the model hears only the first {seconds:.3g} s of a sound: cut longer ones into pieces"
            warnings.warn(message, GraftWarning, stacklevel=1)


def require_fit(array: Array, value: Value) -> None:
    if value.shape is None:
        return
    fixed = ((a, b) for a, b in zip(value.shape, array.shape, strict=False) if isinstance(a, int) and a >= 0)
    if array.ndim != value.rank or any(a != b for a, b in fixed):
        rank = ", of another rank" if array.ndim != value.rank else ""
        raise GraftError(f"the input {value.name!r} is {value.known}, but gets {list(array.shape)}{rank}")


def _with_batch(array: Array, value: Value) -> Array:
    """A waveform may have an axis for its one channel too."""
    missing = 1 if value.shape is None else value.rank - array.ndim
    return array[(None,) * missing] if missing == 1 or may_be_waveform(value) else array
