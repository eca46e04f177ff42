"""The outputs that a caller feeds back as inputs: the state of a stream, and the caches of a decoder."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.interface.inputs import required_inputs
from onnxgraft.interface.streaming import Description
from onnxgraft.ir import Array, Value
from onnxgraft.model import Model

# The words by which exporters tell the two sides of a pair apart.
_SIDES = re.compile(r"past(_key_values)?|present|prev(ious)?|next|new|updated|old|(in|out)(put)?(?![a-z])|[^a-z0-9]")
# `input_2` and `output_2` are no pair: one of the names must say that it is handed on.
_STATE = re.compile(
    r"past|present|prev|next|new|updated|state|cache|hidden|mem|context|buffer|kv|(?<![a-z])[hc]n?(?![a-z])"
)


class Carried(NamedTuple):
    """It stands for an input that is an output of an earlier step. Each model gets its own."""

    step: int
    output: str


def with_carried(inputs: Mapping[str, Any], earlier: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """`earlier` are the outputs of the steps so far."""
    return {name: earlier[x.step][x.output] if isinstance(x, Carried) else x for name, x in inputs.items()}


def _stems(name: str) -> set[str]:
    """Also without the last sign of `h0` and `hn`, or of `stateN`."""
    stem = _SIDES.sub("", name.lower())
    return {stem, re.sub(r"^([hc]|state)[0n]$", r"\1", stem)}


def _can_follow(output: Value, state: Value) -> bool:
    """A cache grows along one axis."""
    if output.dtype != state.dtype or output.shape is None or state.shape is None:
        return output.dtype == state.dtype
    fixed = [(a, b) for a, b in zip(output.shape, state.shape, strict=False) if type(a) is type(b) is int]
    return output.rank == state.rank and all(a == b for a, b in fixed)


def pairs_of_state(model: Model) -> dict[str, str]:
    """For each such output, its input. Where the metadata does not say, their names and types must."""
    with contextlib.suppress(GraftError):  # a part of a streaming model still has the metadata of the whole
        return {pair.output: pair.input for pair in Description.of(model).state}
    inputs, pairs = required_inputs(model)[1:], {}
    for output in model.graph.outputs[1:]:
        found = [x for x in inputs if _stems(x.name) & _stems(output.name) and _can_follow(output, x)]
        if len(found) == 1 and _STATE.search(f"{found[0].name} {output.name}".lower()):
            pairs[output.name] = found[0].name
    return pairs


def first_state(value: Value, batch: int = 1) -> Array | None:
    """Zeros, or an empty cache. None where the model leaves open a size that we cannot know."""
    if value.dtype is None or value.shape is None:
        return None
    sizes = dict(enumerate(value.shape))
    unknown = [axis for axis, size in sizes.items() if not isinstance(size, int)]
    growing = [axis for axis in unknown if re.search("past|seq|cache_len|total", str(sizes[axis]).lower())]
    growing = [axis for axis in growing if axis] or growing  # a batch may be called "num_seqs"
    others = [axis for axis in unknown if axis not in growing]
    if "past" in value.name.lower() and not growing and len(others) == 1 + (0 in others):
        growing = [others.pop()]
    if len(others) > 1 or ("past" in value.name.lower() and others and others[0] > 1):
        return None
    sizes |= dict.fromkeys(growing, 0) | dict.fromkeys(others, batch)
    return np.zeros([size for size in sizes.values() if isinstance(size, int)], value.dtype.numpy)


def next_inputs(inputs: Mapping[str, Any], outputs: Mapping[str, Any], pairs: Mapping[str, str]) -> dict[str, Any]:
    """The same again, with the new state. Where caches have grown, masks grow with them and positions move on."""
    following = dict(inputs) | {state: outputs[output] for output, state in pairs.items()}
    shapes = (zip(np.shape(following[name]), np.shape(inputs[name]), strict=False) for name in pairs.values())
    growth = max((new - old for sizes in shapes for new, old in sizes), default=0)
    for name in inputs.keys() - set(pairs.values()) if growth > 0 else ():
        if "mask" in name.lower() and "enc" not in name.lower() and np.ndim(inputs[name]) == 2:
            following[name] = np.concatenate([inputs[name], inputs[name][:, -growth:]], 1)
        elif "position" in name.lower():
            following[name] = inputs[name] + growth
    return following
