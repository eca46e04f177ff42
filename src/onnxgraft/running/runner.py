"""Running a model on one input: an utterance, or arrays by name."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onnxgraft.audio.interface import Sound, warn_if_unscaled
from onnxgraft.audio.sequences import LENGTHS
from onnxgraft.errors import GraftError, GraftWarning, about
from onnxgraft.ir import Array, Value
from onnxgraft.kaldi import networks
from onnxgraft.model import Model
from onnxgraft.running import tables
from onnxgraft.running.arrays import read_npy
from onnxgraft.running.results import Blocks, Result
from onnxgraft.running.sound import read_sound
from onnxgraft.runtime.feeds import checked_feed, read_npz, require_fit, required_inputs
from onnxgraft.runtime.session import OutOfMemoryError, Session

IVECTOR = "ivector"


class Settings(NamedTuple):
    """As `onnxgraft.run` describes them."""

    sample_rate: int | None = None
    channel: int | None = None
    threads: int | None = None
    providers: Sequence[str] | None = None


def may_be_waveform(value: Value) -> bool:
    shape = value.shape or ()
    return len(shape) < 3 or all(size == 1 for size in shape[1:-1])


def lengths_input(model: Model) -> Value | None:
    """That of a model for padded batches."""
    named = (value for value in required_inputs(model)[1:] if value.name == LENGTHS and len(value.shape or ()) == 1)
    return next((value for value in named if value.dtype and value.dtype.is_integer), None)


def lengths_output(model: Model) -> Value | None:
    """The one that gives the number of rows of each item."""
    found = [v for v in model.graph.outputs[1:] if v.dtype and v.dtype.is_integer and len(v.shape or ()) == 1]
    return found[0] if len(found) == 1 else None


class Runner:
    """Runs a model on whole utterances."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self.model, self.sound, self.settings = model, Sound.of(model), settings
        if rate := settings.sample_rate:
            self.sound = (self.sound or Sound(rate))._replace(sample_rate=rate)
        self.lengths = lengths_input(model)
        self.inputs = [value for value in required_inputs(model) if value is not self.lengths]
        self._load()

    def _load(self) -> None:
        self._session = Session(
            self.model, optimized=True, threads=self.settings.threads, providers=self.settings.providers
        )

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

    def file(self, source: str, ivector: Array | None = None, *, allow_pipes: bool = False) -> Result:
        """Of an .npz or .npy file, of sound, or of one of Kaldi's matrices."""
        suffix = Path(source).suffix.lower()
        if tables.Specifier.parse(source):
            raise GraftError(f"{source} is a table, with a result for each key: use the command `onnxgraft run`")
        self.require_inputs(by_name=suffix == ".npz", has_ivectors=ivector is not None)
        if suffix in (".npz", ".npy"):
            data = read_npz(Path(source)) if suffix == ".npz" else read_npy(source)
            with about(source):
                return self.batch(data, ivector) if isinstance(data, dict) else self.array(data, ivector)
        with tables.content_of(source, allow_pipes) as content:
            return self.entry(content, ivector)

    def entry(self, content: tables.Content, ivector: Array | None) -> Result:
        """Of a table."""
        return self._run_pieces(self._pieces(self._as_rows(content)), ivector)

    def rows(self, content: tables.Content, ivector: Array | None) -> Iterator[Array]:
        """The first output for an entry, in parts, as soon as they are ready."""
        yield from self.entry(content, ivector).rows()

    def item(self, content: tables.Content) -> Array:
        """An entry of a table, read and checked, to become part of a batch."""
        whole = np.concatenate(list(self._pieces(self._as_rows(content))))
        require_fit(whole[None], self.inputs[0])
        if self._takes_waveform:
            self._require_sound(whole.dtype, len(whole))
        return whole

    def _as_rows(self, content: tables.Content) -> tables.Content:
        """In Kaldi's text, a matrix of one row looks like a vector."""
        takes_rows = not self._takes_waveform and len(self.inputs[0].shape or ()) == 3
        return np.atleast_2d(content) if takes_rows and isinstance(content, np.ndarray) else content

    def _pieces(self, content: tables.Content) -> Iterable[Array]:
        """`content` has no batch axis."""
        first = self.inputs[0]
        if isinstance(content, np.ndarray):
            if self._takes_waveform and content.ndim != 1:
                raise GraftError(f"this is an array {list(content.shape)}, but the model takes sound")
            return [content]
        if self.sound is None or not self._takes_waveform:
            raise GraftError(
                f"this is no array, and the model's input {first.name!r} is {first.known}. "
                "If that is sound, give its --sample-rate; if features, add them with `onnxgraft features --prepend-to`"
            )
        as_kaldi = networks.METADATA_KEY in self.model.metadata
        return read_sound(content, self.sound.sample_rate, as_kaldi=as_kaldi, channel=self.settings.channel)

    def array(self, array: Array, ivector: Array | None) -> Result:
        """`array` may have the batch axis."""
        first = self.inputs[0]
        if first.shape is not None and 0 < array.ndim < first.rank:
            return self._run_pieces(self._pieces(array), ivector)
        return self.batch({first.name: array}, ivector)

    def batch(self, arrays: Mapping[str, Any], ivector: Array | None = None) -> Result:
        feed = dict(arrays)
        if ivector is not None:
            feed[IVECTOR] = _with_batch(ivector, self.model.graph.value(IVECTOR))
        if self._takes_waveform and isinstance(waveform := feed.get(self.inputs[0].name), np.ndarray):
            require_fit(waveform, self.inputs[0])
            self._require_sound(waveform.dtype, waveform.shape[-1] if waveform.ndim else 1)
        if not self.lengths or LENGTHS in feed or np.ndim(data := feed.get(self.inputs[0].name, 0)) < 2:
            return self._compute(feed)
        result = self._compute(feed | {LENGTHS: np.full(len(data), np.shape(data)[1])})
        # They say nothing where no item is padded.
        if len(result.outputs) > 1 and (counts := lengths_output(self.model)):
            del result.outputs[counts.name]
        return result

    def _compute(self, feed: dict[str, Any]) -> Result:
        feed = checked_feed(self.model, feed)
        if self._takes_waveform and (waveform := feed[self.inputs[0].name]).dtype.kind == "f":
            warn_if_unscaled(waveform)
        try:
            outputs = self._session.run_interruptibly(feed)
        except OutOfMemoryError as error:
            advice = (
                "convert it with --streaming" if networks.METADATA_KEY in self.model.metadata else "cut the input up"
            )
            raise GraftError(f"{error}; for long sound, {advice}") if self.sound else error from None
        tensors = {name: Blocks.of(data) for name, data in outputs.items() if isinstance(data, np.ndarray)}
        return Result(tensors, False, tuple(item for item in outputs.items() if item[0] not in tensors))

    @property
    def _takes_waveform(self) -> bool:
        """Some models of features record a sample rate too."""
        return self.sound is not None and bool(self.inputs) and may_be_waveform(self.inputs[0])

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
        if self.sound.max_samples and samples > self.sound.max_samples:
            seconds = self.sound.max_samples / self.sound.sample_rate
            message = f"the model hears only the first {seconds:.3g} s of a sound: cut longer ones into pieces"
            warnings.warn(message, GraftWarning, stacklevel=1)


def _with_batch(array: Array, value: Value, *, any_axes: bool = False) -> Array:
    missing = 1 if value.shape is None else value.rank - array.ndim
    return array[(None,) * missing] if missing == 1 or (any_axes and missing > 0) else array
