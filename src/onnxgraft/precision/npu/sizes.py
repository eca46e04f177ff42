"""What an NPU needs of a model and its feed before anything else: fixed sizes, and floats that are seen at work."""

import shlex
import warnings
from collections.abc import Sequence

import numpy as np

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.feeds.feed import Feed
from onnxgraft.interface.inputs import required_inputs
from onnxgraft.interface.state import pairs_of_state
from onnxgraft.model import Model
from onnxgraft.ops import traits
from onnxgraft.ops.traits import Trait


def fixed_interface(model: Model, feeds: Sequence[Feed]) -> dict[str, tuple[int, ...]]:
    """Settles which inputs the model has, and gives their sizes."""
    _settle_defaults(model, feeds)
    return _sizes_of_inputs(model, feeds)


def _settle_defaults(model: Model, feeds: Sequence[Feed]) -> None:
    """An input with a default stays one if the feed gives it. The others will be constants."""
    given = {name for feed in feeds[:1] for step in feed.steps() for name in step}
    for value in (value for value in model.graph.inputs if value.default is not None):
        if value.name in given:
            model.graph.drop_default(value)
    if idle := [value.name for value in model.graph.inputs if value.default is not None]:
        message = f"inputs with a default that the feed does not give become constants: {idle[0]!r}"
        warnings.warn(message + f" and {len(idle) - 1:,} more" * (len(idle) > 1), GraftWarning, stacklevel=1)


def _sizes_of_inputs(model: Model, feeds: Sequence[Feed]) -> dict[str, tuple[int, ...]]:
    """Those on which all samples agree. It refuses what cannot get fixed scales from this feed."""
    for node in (node for node in model.walk() if traits.has(node, Trait.QUANTIZED)):
        raise GraftError(f"{node} is quantised already; for an NPU, start from the model in float")
    seen: dict[str, set[tuple[int, ...]]] = {value.name: set() for value in required_inputs(model)}
    idle = set(seen)
    for inputs in (step for feed in feeds for step in feed.steps()):
        arrays = {name: data for name, data in inputs.items() if name in seen and isinstance(data, np.ndarray)}
        idle = {name for name in idle if name in arrays and not arrays[name].any()}
        for name, data in arrays.items():
            seen[name].add(data.shape)
    if idle == set(seen):
        raise GraftError("every sample of the feed is all 0, which shows no range; an NPU's scales need real inputs")
    for name in sorted(idle.intersection(pairs_of_state(model).values())):
        raise GraftError(
            f"the state {name!r} is 0 or empty in every sample, which does not show its range; give samples of later "
            "steps too, as `onnxgraft record` saves them. An NPU cannot take a cache that grows"
        )
    largest = {name: tuple(np.max(list(shapes), 0).tolist()) for name, shapes in seen.items() if _has_one_rank(shapes)}
    for name in (name for name, shapes in seen.items() if len(shapes) > 1):
        flags = [f"--input-shape={other}:{','.join(map(str, shape))}" for other, shape in largest.items() if shape]
        command = shlex.join(["onnxgraft", "optimize", str(model.origin or "MODEL"), "-o", "fixed.onnx", *flags])
        first, second, *_ = map(list, sorted(seen[name]))
        raise GraftError(
            f"an NPU takes only fixed sizes, and {name!r} is {first} in one sample and {second} in another. Choose "
            f"them, and quantise the result with samples that fit it: {command}"
        )
    return largest


def _has_one_rank(shapes: set[tuple[int, ...]]) -> bool:
    return len(set(map(len, shapes))) == 1
