"""Putting a front end before a model, in the form in which that takes its features."""

import re
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

from onnx import ModelProto

from onnxgraft.audio.sizes import size_of
from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.interface.inputs import required_inputs
from onnxgraft.interface.sound import Sound
from onnxgraft.ir import Dim, Shape, Value
from onnxgraft.model import Model
from onnxgraft.ops import Builder
from onnxgraft.ops.declarations import as_declared, inferring, needed
from onnxgraft.passes.merging import merge_models
from onnxgraft.passes.optimizing import optimized

_FEATURES = "features input_features input_values input speech audio_signal".split()
# Not every length is that of the features: a streaming model's `processed_lens` is not, nor a decoder's `max_length`.
_LENGTH = "(?i)(({}|x|inputs?|feat(ure)?s?|speech|audio|audio_signal|src|mel|seq|sequence|frames?)_)?(lens?|lengths?)"
_MASK = "(?i)((feature|input_features|input|encoder)_)?attention_mask"


class _Wanted(NamedTuple):
    """The inputs of a model that a front end can feed."""

    features: Value
    length: Value | None
    mask: Value | None


def prepended(build: Callable[[bool], ModelProto], rest: Model, *, lengths: bool) -> Model:
    """`build` makes the front end, with lengths or without. `rest` is used up."""
    front, names = feeding(build, rest, lengths=lengths)
    rest.metadata |= front.metadata
    return merge_models([front, rest], list(enumerate(names)), None, None, None, None, None, None)


def feeding(build: Callable[[bool], ModelProto], rest: Model, *, lengths: bool) -> tuple[Model, list[str]]:
    """The front end with its outputs as `rest` takes them, and the input for each. The features come first."""
    front = Model.from_proto(build(False))
    ours, theirs, features = Sound.of(front), Sound.of(rest), front.graph.outputs[0]
    assert ours
    if theirs and theirs.sample_rate != ours.sample_rate:
        raise GraftError(
            f"the model's metadata says {theirs.sample_rate:g} Hz, but the front end takes {ours.sample_rate:g}; "
            "give --sample-frequency (for log-mel, --sample-rate)"
        )
    wanted = _wanted(rest, features.rank)
    if lengths or wanted.length or wanted.mask:
        front = Model.from_proto(build(True))
    if lengths and not (wanted.length or wanted.mask or ours.max_samples):
        message = "the model takes no lengths and no attention mask, so padding may change its results"
        warnings.warn(message, GraftWarning, stacklevel=2)
    with inferring(front.graph, {}, needed) as inference:
        inference.run(front.graph)
        op = Builder(front.graph, inference)
        fed = {wanted.features: _laid_out(op, features.dims[1:], wanted.features, _sizes(rest, wanted.features))}
        fed |= _lengths(op, wanted, features.dims, ours)
        if not lengths and len(front.graph.inputs) > 1:
            _drop_lengths(op)
        front.graph.outputs = [op.Cast(value, to=target.dtype) for target, value in fed.items()]
    return optimized(front.copy), [target.name for target in fed]


def _wanted(model: Model, rank: int) -> _Wanted:
    inputs = required_inputs(model)
    features = _feature_input(inputs, rank)

    def named(pattern: str, rank: int) -> list[Value]:
        return [v for v in inputs if re.fullmatch(pattern, v.name) and v.dtype and (v.shape is None or v.rank == rank)]

    # Lengths that are floats are shares of the longest, or seconds.
    counts = [v for v in named(_LENGTH.format(re.escape(features.name)), 1) if v.dtype and v.dtype.is_integer]
    return _Wanted(features, *(found[0] if len(found) == 1 else None for found in (counts, named(_MASK, 2))))


def _feature_input(inputs: list[Value], rank: int) -> Value:
    floats = [v for v in inputs if v.dtype and v.dtype.is_float and not re.fullmatch(_MASK, v.name)]
    fitting = [v for v in floats if v.shape is None or v.rank == rank]
    # Such as the one channel of `[batch, 1, features, frames]`.
    fitting = fitting or [v for v in floats if v.rank - v.dims[1:].count(1) == rank]
    if len(fitting) == 1:
        return fitting[0]
    if named := [value for value in fitting if value.name in _FEATURES]:
        return named[0]
    if not fitting:
        listed = ", ".join(f"{value.name!r} {value.known}" for value in inputs) or "none"
        raise GraftError(f"the model has no input for features, which are floats of rank {rank}; it has {listed}")
    raise GraftError(
        f"the features could feed any of {', '.join(repr(value.name) for value in fitting)}: "
        "write the front end alone, and choose with `onnxgraft merge --connect features=NAME`"
    )


def _sizes(model: Model, value: Value) -> Shape | None:
    """Exporters often leave every size open, but the first layer fixes the number of features."""
    with inferring(model.graph, model.functions, as_declared) as inference:
        inference.run(model.graph)
        return value.shape


def _laid_out(op: Builder, ours: Shape, target: Value, theirs: Shape | None) -> Value:
    features = op.graph.outputs[0]
    if theirs is None:
        return features
    channels = [axis for axis, size in enumerate(theirs) if axis and size == 1] if len(theirs) > 1 + len(ours) else []
    sizes = [size for axis, size in enumerate(theirs) if axis and axis not in channels]
    if not _agree(ours, sizes):
        if not _agree(ours[::-1], sizes):
            raise GraftError(
                f"the front end gives {_text(ours)}, but the model's input {target.name!r} takes {_text(theirs[1:])}; "
                "choose the front end and the number of filters that the model was trained with"
            )
        features = op.Transpose(features, perm=[0, 2, 1])
    return op.Unsqueeze(features, axes=channels) if channels else features


def _agree(ours: Sequence[Dim], theirs: Sequence[Dim]) -> bool:
    """A fixed size counts as a number of frames only if the number of features is confirmed too."""
    fixed = [(a, b) for a, b in zip(ours, theirs, strict=True) if isinstance(b, int)]
    equal = [a == b for a, b in fixed if isinstance(a, int)]
    return all(equal) and bool(equal or not fixed or len(ours) == 1)


def _text(sizes: Shape) -> str:
    return f"[{', '.join(map(str, ('batch', *sizes)))}]"


def _lengths(op: Builder, wanted: _Wanted, shape: Shape, sound: Sound) -> dict[Value, Value]:
    if not (wanted.length or wanted.mask):
        return {}
    features, counts = op.graph.outputs
    if sound.max_samples:
        # The features have a fixed size, and the model asks how many rows hold sound.
        rows = op.ReduceMax(counts, keepdims=0)
        heard = op.Min(op.graph.inputs[1], sound.max_samples)
        counts = op.Div(op.Add(op.Mul(heard, rows), sound.max_samples - 1), sound.max_samples)
    else:
        rows = size_of(op, features, 2 if isinstance(shape[1], int) else 1)
    mask = op.Less(op.Range(0, rows, 1), op.Unsqueeze(counts, axes=[1]))
    return {target: value for target, value in ((wanted.length, counts), (wanted.mask, mask)) if target}


def _drop_lengths(op: Builder) -> None:
    """Every item has all samples."""
    waveform, lengths = op.graph.inputs
    lengths.replace_with(op.Expand(size_of(op, waveform), op.Shape(waveform, end=1)))
    op.graph.inputs = [waveform]
