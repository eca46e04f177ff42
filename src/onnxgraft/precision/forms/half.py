"""Computing in float16, with the fewest Casts around what must stay in float."""

import itertools
from collections.abc import Collection, Container, Hashable, Iterable, Iterator, Mapping

import numpy as np

from onnxgraft.ir import DType, Graph, Node, Value
from onnxgraft.measuring.reference import Reference
from onnxgraft.measuring.values import typed
from onnxgraft.model import Model
from onnxgraft.ops import Builder, traits
from onnxgraft.ops.traits import Trait
from onnxgraft.precision.calibrating import extremes
from onnxgraft.precision.emission import is_exact_in_half
from onnxgraft.precision.encoding import Encoder
from onnxgraft.precision.forms.half_weights import HalfWeights, declines_half
from onnxgraft.precision.half_limits import needing_float
from onnxgraft.precision.keeping import is_kept
from onnxgraft.precision.layers import LEAST_OTHER, Left, find_layers
from onnxgraft.precision.min_cut import smaller_side
from onnxgraft.precision.search import AS_IT_WAS, Choice, Ladder, Rung
from onnxgraft.precision.twin import Twin
from onnxgraft.targets import Target

HALF = "float16"
_INTERFACE, _STORAGE = "interface", "storage"
# The share of a product's noise that comes from its weights, and of its time that float16 takes on a GPU.
_NOISE_OF_WEIGHTS, _TIME = 1 / 3, 1 / 2
# It stands in for infinity, of which rounding would make NaN.
_HUGE = 1e30


class HalfNarrowing:
    """Each product is a unit, and so is each run of other nodes.

    Products do the work, so they are in float16 wherever they may be. The others take the side that saves Casts.
    """

    worth_of_time, is_cheap_to_probe, most_probed_feeds = 1.0, False, 2

    def __init__(self, base: Model, target: Target, reference: Reference | None) -> None:
        self._base, self._typed, self._target, self._encoder = base, typed(base), target, Encoder()
        nodes = list(self._typed.graph.walk())
        floats = [value for graph in self._typed.graph.graphs() for value in graph.values() if _varies(value)]
        ranges = extremes(Twin(self._typed, base), floats, reference) if reference else {}
        layers, left = find_layers(self._typed)
        self._exact = set(filter(is_exact_in_half, left))
        left |= {x.weights: Left(x.name, x.tensor.nbytes, why) for x in layers if (why := declines_half(x))}
        self._weights = {x.weights for x in layers if x.weights not in left and x.tensor.dtype == DType.FLOAT}
        # What is no weights may follow its node into float16, but for the constants of a product, which must be exact.
        exact = {node for value in left if value.const for node in value.readers if _is_product(node, value)}
        wide = needing_float(self._typed, ranges) | exact
        self._able = {node for node in nodes if node not in wide and not is_kept(node) and _has_half_form(node, target)}
        self.left = [
            why for value, why in left.items() if value not in self._exact and self._able.isdisjoint(value.readers)
        ]
        runs = itertools.groupby(nodes, lambda node: node if self._is_layer(node) else None)
        self._units = [list(run) for _, run in runs]
        self.ladders = list(map(self._ladder, self._units))

    def _is_layer(self, node: Node) -> bool:
        return not self._weights.isdisjoint(_sources(node)) or (traits.multiplies(node) and any(_floats(node)))

    def _ladder(self, nodes: list[Node]) -> Ladder:
        count = sum(x.const.size for node in nodes for x in _sources(node) if x in self._weights and x.const)
        time, rungs = count or LEAST_OTHER, []
        if not self._able.isdisjoint(nodes):
            rungs.append(Rung(HALF, time * _TIME, 2 * count, 1))
        if count:
            rungs.append(Rung(HalfWeights.name, time, 2 * count, _NOISE_OF_WEIGHTS))
        name = " to ".join(dict.fromkeys(node.name or node.output.name for node in (nodes[0], nodes[-1])))
        rungs = [rung for rung in rungs if rung.form in self._target.forms["float16"]]
        return Ladder(name, [*rungs, Rung(AS_IT_WAS, time, 4 * count, 0)], self._is_layer(nodes[0]))

    def built(self, choice: Choice) -> Model:
        forms = (ladder.rungs[rung].form for ladder, rung in zip(self.ladders, choice, strict=True))
        chosen = {node: form for form, unit in zip(forms, self._units, strict=True) for node in unit}
        able = {node for node in self._able if chosen[node] == HALF}
        able -= {node for node in able for reader in node.output.readers if self._needs(node, reader, able)}
        untouched = {value for node, form in chosen.items() if form == AS_IT_WAS for value in _sources(node)}
        stored = (self._weights - untouched) | self._exact
        twin = Twin(self._typed, self._base)
        _Casting(twin.nodes, _fewest_casts(self._typed, able, stored), stored, self._encoder).run()
        return twin.finished()

    def _needs(self, node: Node, reader: Node, able: Container[Node]) -> bool:
        return reader not in able and self._target.needs_same_floats(node, reader)

    def as_it_computes(self, built: Model) -> Model:
        """On a CPU the runtime computes float16 in float, and hands the results on unrounded."""
        twin = Twin(typed(built), built)
        already = {value.name for value in _halves(self._typed.graph.walk())}
        for value in (twin.values[half] for half in _halves(twin.nodes) if half.name not in already):
            assert value.graph
            op = Builder(value.graph)
            wide = op.Cast(value, to=int(DType.FLOAT))
            value.replace_with(op.Cast(_rounded(op, wide), to=int(DType.FLOAT16)))
            wide.node.inputs = [value]
        return twin.finished()

    def switched(self) -> Model:
        twin, pairs = Twin(self._typed, self._base), []
        for number, node in ((number, node) for number, unit in enumerate(self._units) for node in unit):
            is_able, copy, op = node in self._able, twin.nodes[node], twin.builder(node)
            inputs, outputs = _places(node) if is_able or self._is_layer(node) else ([], [])
            rounded = [i for i in inputs if is_able or node.inputs[i].const]
            if outputs and rounded and not node.subgraphs:
                results = op.like(
                    copy, *(_rounded(op, x) if i in rounded else x for i, x in enumerate(copy.inputs))
                ).outputs
                pairs += [
                    (number, copy.outputs[i], _rounded(op, results[i]) if is_able else results[i]) for i in outputs
                ]
        for pair in pairs:
            twin.switch(*pair)
        return twin.finished()


def _rounded(op: Builder, x: Value) -> Value:
    """To the 11 bits of float16, in float (Veltkamp's splitting). The runtime would drop a pair of Casts."""
    finite = op.Clip(x, min=np.float32(-_HUGE), max=np.float32(_HUGE))
    spread = op.Mul(finite, np.float32(2**13 + 1))
    return op.Sub(spread, op.Sub(spread, finite))


def _halves(nodes: Iterable[Node]) -> Iterator[Value]:
    """The results in float16 that may have more digits than it holds."""
    results = (value for node in nodes if not traits.has(node, Trait.PICKED) for value in node.outputs)
    return (value for value in results if value.dtype == DType.FLOAT16 and not value.const)


def _varies(value: Value) -> bool:
    return value.dtype == DType.FLOAT and not value.const and value.is_used


def _sources(node: Node) -> Iterator[Value]:
    """Its inputs, with weights in the place of their transposes."""
    return (value.operands[0] if value.op == "Transpose" else value for value in node.inputs if node.op != "Transpose")


def _is_product(node: Node, value: Value) -> bool:
    assert value.const
    return traits.product_at(node, node.inputs.index(value), value.const.shape) is not None


def _places(node: Node) -> tuple[list[int], list[int]]:
    """The inputs and outputs that become float16 with the node. Some, such as the scales of a Resize, never do."""
    signature = node.signature
    assert signature

    def follow(values: tuple[Value, ...], names: list[str]) -> list[int]:
        kinds = (signature.allowed.get(names[min(index, len(names) - 1)], ()) for index in range(len(values)))
        return [i for i, kind in enumerate(kinds) if values[i].dtype == DType.FLOAT and "tensor(float16)" in kind]

    return follow(node.inputs, signature.input_types), follow(node.outputs, signature.output_parameters)


def _floats(node: Node) -> Iterator[Value]:
    return (value for value in (*node.inputs, *node.outputs) if value.dtype == DType.FLOAT)


def _has_half_form(node: Node, target: Target) -> bool:
    if node.is_opaque or node.subgraphs or node.domain or traits.has(node, Trait.QUANTIZED) or node.op == "BitCast":
        return False
    if any(value.dtype is None and not value.omitted for value in (*node.inputs, *node.outputs)):
        return False
    (inputs, outputs), signature = _places(node), node.signature
    assert signature
    # A result whose type an attribute gives, or that has one of its own, would stay as it is.
    sources = (signature.output_types[min(index, len(signature.output_types) - 1)] for index in outputs)
    follows = node.op == "Cast" or all(source in inputs and type(source) is int for source in sources)
    is_whole = len(outputs) == sum(value.dtype == DType.FLOAT for value in node.outputs)
    is_dequantized = any(traits.has(value.producer, Trait.QUANTIZED) for value in node.inputs)
    return bool(inputs or outputs) and follows and is_whole and not is_dequantized and target.runs_in_half(node)


def _fewest_casts(model: Model, able: Collection[Node], stored: Container[Value]) -> set[Node]:
    """A value needs a Cast if it has nodes on both sides."""
    parties: dict[Value, list[Hashable]] = {}
    for graph in model.graph.graphs():
        for value in (*graph.inputs, *graph.outputs, *graph.pinned):
            parties.setdefault(value, []).append(_INTERFACE)
        for node in graph.nodes:
            inputs, _ = _places(node) if node in able else ((), ())
            for index, value in enumerate(node.inputs):
                parties.setdefault(value, [_STORAGE] if value in stored else []).append(
                    node if index in inputs else _INTERFACE
                )
            for value in node.outputs:
                parties.setdefault(value, []).append(node if node in able else _INTERFACE)
    groups = (
        members
        for value, members in parties.items()
        if value.dtype == DType.FLOAT and (value in stored or not value.const)
    )
    wide = smaller_side(groups, [_INTERFACE], [_STORAGE, *(node for node in able if traits.multiplies(node))])
    return {node for node in able if node not in wide}


class _Casting:
    """Carries out a decision on a copy. `copies` has the copy of each typed node, in order."""

    def __init__(
        self, copies: Mapping[Node, Node], halves: Container[Node], stored: Container[Value], encoder: Encoder
    ) -> None:
        self._copies, self._halves, self._stored, self._encoder = copies, halves, stored, encoder
        self._narrow: dict[Value, Value] = {}

    def run(self) -> None:
        """Each result in float16 gets a Cast back, which readers in float16 then bypass. Unused ones are pruned."""
        for typed_node, node in self._copies.items():
            inputs, outputs = _places(typed_node) if typed_node in self._halves else ([], [])
            for typed_value, value in zip(typed_node.inputs, node.inputs, strict=True):
                if typed_value in self._stored and value.const:
                    self._widen(value, self._in_half(value))
            node.inputs = [
                self._in_half(value) if index in inputs else value for index, value in enumerate(node.inputs)
            ]
            if node.op == "Cast" and outputs:
                node["to"] = int(DType.FLOAT16)
            for value in (node.outputs[index] for index in outputs):
                value.undeclare()
                self._widen(value, value)

    def _widen(self, old: Value, half: Value) -> None:
        assert old.graph
        wide, name = _cast(old.graph, half, DType.FLOAT), old.name
        is_output = old.is_output
        old.replace_with(wide)
        if is_output and half is old:
            half.name = f"{name}.half"
        self._narrow[wide] = half

    def _in_half(self, value: Value) -> Value:
        assert value.graph
        if value not in self._narrow:
            if value.const:
                self._narrow[value] = value.graph.add_constant(self._encoder.halved(value.const), value.name)
            else:
                is_widened = value.op == "Cast" and value.operands[0].dtype == DType.FLOAT16
                self._narrow[value] = value.operands[0] if is_widened else _cast(value.graph, value, DType.FLOAT16)
        return self._narrow[value]


def _cast(graph: Graph, value: Value, dtype: DType) -> Value:
    node = graph.add(Node("Cast", [value], {"to": int(dtype)}, name=f"{value.name}/{dtype}"))
    node.output.name = f"{value.name}.{dtype}"
    return node.output
