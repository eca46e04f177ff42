"""How much each layer harms the outputs.

One model holds every layer twice, as it was and in a rough form, each under an If. So it is loaded once, and each run
turns on another layer. Small errors add up in their squares, which predicts the error of any choice of forms.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnxgraft.ir import Array, DType, Graph, Node, Value
from onnxgraft.model import Model
from onnxgraft.ops import Builder
from onnxgraft.precision.emission import Emitter
from onnxgraft.precision.equalizing import Fit
from onnxgraft.precision.forms import Form
from onnxgraft.precision.judging import Errors
from onnxgraft.runtime.feeds import Feed
from onnxgraft.runtime.session import Session
from onnxgraft.runtime.values import typed

_SWITCHES = "switches of the layers"
# All probes together may take this many multiply-adds. Beyond it, neighbouring layers are probed together.
_EFFORT, _LEAST_PROBES, _MOST_FEEDS = 4e11, 16, 2
# Of a larger output, only so many elements are looked at.
_MOST_ELEMENTS = 1 << 16
_WORST = 1e3


def probe(
    base: Model, emitter: Emitter, forms: Mapping[Fit, Form], feeds: Sequence[Feed], work: float
) -> dict[Fit, Array]:
    """For each layer, the squared error of each output if it alone takes its form. `work` is that of one run."""
    runs = max(int(_EFFORT / max(work, 1)), _LEAST_PROBES)
    groups = np.array_split(np.arange(len(forms)), min(runs, len(forms)))
    session = Session(_switched(base, emitter, forms), "the model with its layers quantised", optimized=True)
    errors = [Errors() for _ in groups]
    for feed in feeds[: min(runs // len(groups), _MOST_FEEDS)]:
        inputs = feed.inputs_of(base)
        expected = _thinned(session.run_interruptibly(inputs | {_SWITCHES: np.zeros(len(forms), bool)}))
        for group, found in zip(groups, errors, strict=True):
            got = session.run_interruptibly(inputs | {_SWITCHES: np.isin(np.arange(len(forms)), group)})
            found.add(expected, _thinned(got))
    fits, squares = list(forms), (np.minimum(list(found.by_output().values()), _WORST) ** 2 for found in errors)
    return {fits[index]: total / len(group) for group, total in zip(groups, squares, strict=True) for index in group}


def _thinned(outputs: Mapping[str, Any]) -> dict[str, Any]:
    """The stride is odd, so that it does not keep to one channel."""
    return {
        name: data.ravel()[:: data.size // _MOST_ELEMENTS | 1] if isinstance(data, np.ndarray) else data
        for name, data in outputs.items()
    }


def _switched(base: Model, emitter: Emitter, forms: Mapping[Fit, Form]) -> Model:
    graph = emitter.twin.model.graph
    graph.inputs += (switches := Value(_SWITCHES, DType.BOOL, (len(forms),)),)
    proxies = [emitter.twin.values[base.graph.value(name)] for name in _proxies(base)]
    graph.outputs += tuple(Builder(graph).Identity(value) for value in proxies)
    for value in graph.outputs[len(base.graph.outputs) :]:
        value.shape = None
    branches = [
        (
            number,
            emitter.twin.nodes[use.node],
            emitter.computed(emitter.builder(use.node, Graph("rough", graph.opsets)), fit, form, use),
        )
        for number, (fit, form) in enumerate(forms.items())
        for use in fit.layer.uses
    ]
    current: dict[Value, Value] = {}
    for number, node, result in branches:
        _switch(node, result, switches, number, current)
    return emitter.finished()


def _switch(node: Node, result: Value, switches: Value, number: int, current: dict[Value, Value]) -> None:
    """`result` lies in the rough branch. `current` has what stands for results that have a switch already."""
    graph, rough, plain = node.graph, result.graph, Graph("plain")
    assert graph
    assert rough
    olds = {
        index: current.get(value, value)
        for index, value in enumerate(node.outputs)
        if current.get(value, value).is_used
    }
    branches = {"then_branch": rough, "else_branch": plain}
    choice = graph.add(Node("If", [Builder(graph).Gather(switches, np.int64(number))], branches, outputs=len(olds)))
    for (index, old), chosen in zip(olds.items(), choice.outputs, strict=True):
        old.replace_with(chosen)
        current[node.outputs[index]] = chosen
    rough.outputs = [result.node.outputs[index] for index in olds]
    plain.outputs = [plain.add(Node("Identity", [old])).output for old in olds.values()]


def _proxies(base: Model) -> list[str]:
    """One layer seldom changes an integer output, so the floats from which it is computed stand in for it."""
    found = []
    for value in typed(base).graph.outputs:
        source = value
        while source.producer and source.producer.inputs and not (source.dtype and source.dtype.is_float):
            source = source.producer.inputs[0]
        if source is not value and source.producer:
            found.append(source.name)
    return found
