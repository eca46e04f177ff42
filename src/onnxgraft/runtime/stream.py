"""Driving a streaming model."""

import os
from collections.abc import Iterator, Sequence

import numpy as np
import numpy.typing as npt
from onnx import ModelProto

from onnxgraft.errors import GraftError
from onnxgraft.interface.inputs import IVECTOR
from onnxgraft.interface.sound import require_float_samples, warn_if_unscaled
from onnxgraft.interface.streaming import Description
from onnxgraft.ir import Array
from onnxgraft.model import Model
from onnxgraft.runtime.session import Session
from onnxgraft.working_copies import opened


class Stream:
    """Runs a model converted with `streaming=True` on one utterance, as it arrives."""

    def __init__(
        self,
        model: str | os.PathLike[str] | ModelProto | Model,
        *,
        threads: int | None = None,
        providers: Sequence[str] | None = None,
    ) -> None:
        model = opened(model)
        self._about = Description.of(model)
        shapes = {value.name: value.shape or () for value in (*model.graph.inputs, *model.graph.outputs)}
        # One frame is a vector, and one sample is a number.
        self._item_shape = shapes[self._about.input][2:]
        self._score_shape = shapes[self._about.output][2:]
        self._ivector_shape = shapes[IVECTOR][1:] if IVECTOR in shapes else None
        self._session = Session(model, optimized=True, threads=threads, providers=providers)
        self._has_warned = False
        self.reset()

    def reset(self) -> None:
        """Starts a new utterance."""
        self._state: dict[str, Array] = {
            pair.input: np.full([1 if isinstance(size, str) else size for size in pair.shape], pair.initial, pair.type)
            for pair in self._about.state
        }
        self._waiting: Array = _no_rows(self._item_shape)
        self._ivector: dict[str, Array] = {}
        self._finished = False

    def accept(self, piece: npt.ArrayLike, ivector: npt.ArrayLike | None = None) -> Array:
        """Takes any number of frames `[frames, dim]` or samples, and returns the scores that are ready.

        An `ivector` holds until the next one is given.
        """
        return np.concatenate([_no_rows(self._score_shape), *self._by_chunk(piece, ivector)])

    def _by_chunk(self, piece: npt.ArrayLike, ivector: npt.ArrayLike | None) -> Iterator[Array]:
        self._require_open()
        items = self._checked(piece)
        self._take_ivector(ivector)
        waiting, size = np.concatenate([self._waiting, items]), self._about.chunk_size
        whole = len(waiting) - len(waiting) % size
        self._waiting = waiting[whole:].copy()
        for start in range(0, whole, size):
            yield self._run(waiting[start : start + size], final=False)

    def _checked(self, piece: npt.ArrayLike) -> Array:
        items = _floats(piece, "the piece")
        if items.shape == (0,):
            items = _no_rows(self._item_shape)
        if items.ndim == 0 or items.shape[1:] != self._item_shape:
            wanted = f"[frames, {self._item_shape[0]}]" if self._item_shape else "[samples]"
            raise GraftError(f"the model takes pieces of the shape {wanted}, not {list(items.shape)}")
        if not self._item_shape:
            require_float_samples(np.asarray(piece))
            self._has_warned = self._has_warned or warn_if_unscaled(items)
        return items

    def finish(self) -> Array:
        """Ends the utterance, and returns the remaining scores."""
        self._require_open()
        heard_nothing = self._ivector_shape is not None and not self._ivector
        scores = _no_rows(self._score_shape) if heard_nothing else self._run(self._waiting, final=True)
        self._finished = True
        return scores

    def _require_open(self) -> None:
        if self._finished:
            raise GraftError("the utterance is finished; call reset() to start another")

    def _take_ivector(self, ivector: npt.ArrayLike | None) -> None:
        if ivector is None:
            if self._ivector_shape is not None and not self._ivector:
                raise GraftError(f"the model needs an i-vector of the shape {list(self._ivector_shape)}")
            return
        vector = _floats(ivector, "the i-vector")
        if self._ivector_shape is None:
            raise GraftError("the model takes no i-vector")
        if vector.shape != self._ivector_shape:
            raise GraftError(f"the i-vector has the shape {list(vector.shape)}, not {list(self._ivector_shape)}")
        self._ivector = {IVECTOR: vector[None].copy()}

    def _run(self, chunk: Array, *, final: bool) -> Array:
        about = self._about
        feed = {about.input: chunk[None], about.final: np.array([final])}
        results = self._session.run(feed | self._ivector | self._state)
        self._state = {pair.input: results[pair.output] for pair in about.state}
        return np.asarray(results[about.output][0])


class OpenStream(Stream):
    """For a decoder, which answers each chunk before the next is run."""

    def by_chunk(self, piece: npt.ArrayLike, ivector: npt.ArrayLike | None) -> Iterator[Array]:
        return self._by_chunk(piece, ivector)

    def checked(self, piece: npt.ArrayLike) -> Array:
        return self._checked(piece)

    @property
    def state(self) -> dict[str, Array]:
        """The inputs of the next call, which may be changed."""
        return self._state


def _no_rows(shape: tuple[object, ...]) -> Array:
    return np.zeros([0, *(size if isinstance(size, int) else 0 for size in shape)], np.float32)


def _floats(data: npt.ArrayLike, what: str) -> Array:
    try:
        return np.asarray(data, np.float32)
    except (ValueError, TypeError):
        raise GraftError(f"{what} is not an array of numbers") from None
