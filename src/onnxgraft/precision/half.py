"""Computing in float16, with the fewest Casts around what must stay in float."""

from collections import Counter
from collections.abc import Callable, Collection, Container, Hashable, Iterator, Mapping

from onnxgraft.ir import DType, Graph, Node, Value
from onnxgraft.ir.names import settle_names
from onnxgraft.model import Model
from onnxgraft.ops.runtime_support.kernels import can_run_in_half
from onnxgraft.precision.encoding import Encoder
from onnxgraft.precision.forms import Form
from onnxgraft.precision.half_limits import fits, needing_float
from onnxgraft.precision.judging import Judge, Measure
from onnxgraft.precision.min_cut import smaller_side
from onnxgraft.precision.observing import Range, Twin, observe
from onnxgraft.precision.report import Outcome
from onnxgraft.precision.search import first_within
from onnxgraft.rewrite.dead import prune_model
from onnxgraft.runtime.values import typed

# These do the work, so they are in float16 wherever they can be. The others take the side that saves Casts.
_HEAVY = ("MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum", "Attention", "LSTM", "GRU", "RNN")
_LEAST_STORED = 4096
_MOST_PARTS, _COSTLIEST = 24, 3
_INTERFACE, _STORAGE = "interface", "storage"


class HalfQuantizer:
    def __init__(self, base: Model, kept: Container[Node]) -> None:
        self._base, self._typed, self._encoder = base, typed(base), Encoder(reduce_range=False)
        # Decisions are made on the typed copy, and carried out on copies of the base, which has the same order.
        self._original = dict(zip(self._typed.graph.walk(), base.graph.walk(), strict=True))
        self._kept = {node for node, original in self._original.items() if original in kept}

    def unmeasured(self) -> Outcome:
        return self._outcome(self._able({}), self._kept)

    def within(self, budget: float, judge: Judge, say: Callable[[str], None]) -> Outcome:
        say("Observing the ranges")
        able = self._able(self._ranges(judge))
        measures: dict[frozenset[Node], Measure] = {}

        def error_without(wide: frozenset[Node]) -> float:
            if wide not in measures:
                say(f"Trying choice {len(measures) + 1}")
                measures[wide] = judge.measure(_showing_halves(self._outcome(able, self._kept | wide).model))
            return measures[wide].bound

        wide, costliest = frozenset[Node](), list[tuple[str, Form, float]]()
        if error_without(wide) > budget:
            nodes = list(self._original)
            count = min(_MOST_PARTS, len(nodes))
            parts = [nodes[len(nodes) * i // count : len(nodes) * (i + 1) // count] for i in range(count)]
            harms = [(error_without(frozenset(nodes).difference(part)), part) for part in parts]
            harms.sort(key=lambda harm: -(harm[0] ** 2) / (sum(map(_weight_count, harm[1])) + 1))
            path = [frozenset(node for _, part in harms[:end] for node in part) for end in range(len(harms) + 1)]
            wide = first_within(path, lambda choice: error_without(choice) <= budget)
            costliest = [(_label(part), Form.HALF, harm) for harm, part in harms if wide.isdisjoint(part) and harm]
        error_without(wide)
        outcome, worst = self._outcome(able, self._kept | wide), sorted(costliest, key=lambda row: -row[2])[:_COSTLIEST]
        return outcome._replace(
            measure=measures[wide], costliest=tuple(worst), latencies=judge.latencies(outcome.model)
        )

    def _ranges(self, judge: Judge) -> dict[Value, Range]:
        """Ranges are no scales that are fitted, so all feeds give them."""
        pairs = zip(self._typed.graph.graphs(), self._base.graph.graphs(), strict=True)
        values = {old: new for a, b in pairs for new, old in zip(a.values(), b.values(), strict=True)}
        floats = [old for old, new in values.items() if new.dtype == DType.FLOAT and not new.const and new.is_used]
        ranges = observe(self._base, [*judge.fitting, *judge.unseen], (), floats).ranges
        return {values[value]: limits for value, limits in ranges.items()}

    def _able(self, ranges: Mapping[Value, Range]) -> set[Node]:
        wide = needing_float(self._typed, ranges)
        return {node for node in self._original if _has_half_form(node) and wide.isdisjoint(_floats(node))}

    def _outcome(self, able: Collection[Node], untouched: Container[Node]) -> Outcome:
        able = {node for node in able if node not in untouched}
        stored = {value for node in self._original for value in node.inputs if _can_store(value, untouched)}
        halves = _fewest_casts(self._typed, able, stored)
        twin = Twin(self._base)
        copies = {node: twin.nodes[original] for node, original in self._original.items()}
        _Narrowing(copies, halves, stored, self._encoder).run()
        for old, new in twin.graphs.items():
            for declared, value in zip(old.outputs, new.outputs, strict=True):
                value.declare_like(declared)
        prune_model(twin.model)
        settle_names(twin.model.graph)
        layers = (node for node in self._original if _weight_count(node) or (node.op in _HEAVY and any(_floats(node))))
        forms = (
            Form.HALF if node in halves else Form.AS_IT_WAS if stored.isdisjoint(node.inputs) else Form.HALF_WEIGHTS
            for node in layers
        )
        return Outcome(twin.model.copy(), Counter(forms))


def _weight_count(node: Node) -> int:
    sizes = (value.const.size for value in node.inputs if value.const and value.dtype == DType.FLOAT)
    return sum(size for size in sizes if size >= _LEAST_STORED)


def _label(part: list[Node]) -> str:
    return " to ".join(dict.fromkeys(node.name or node.output.name for node in (part[0], part[-1])))


def _can_store(value: Value, untouched: Container[Node]) -> bool:
    """Whether it is worth a Cast to store it in float16, even for a reader in float."""
    if not (value.const and value.dtype == DType.FLOAT and value.const.size >= _LEAST_STORED) or value.is_output:
        return False
    return not any(node in untouched or node.is_opaque or "uantize" in node.op for node in value.readers) and fits(
        value.const
    )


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


def _has_half_form(node: Node) -> bool:
    if node.is_opaque or node.subgraphs or node.domain or "uantize" in node.op or node.op == "BitCast":
        return False
    if any(value.dtype is None and not value.omitted for value in (*node.inputs, *node.outputs)):
        return False
    (inputs, outputs), signature = _places(node), node.signature
    assert signature
    # A result whose type an attribute gives, or that has one of its own, would stay as it is.
    sources = (signature.output_types[min(index, len(signature.output_types) - 1)] for index in outputs)
    follows = node.op == "Cast" or all(source in inputs and type(source) is int for source in sources)
    is_whole = len(outputs) == sum(value.dtype == DType.FLOAT for value in node.outputs)
    is_dequantized = any(value.op.endswith("DequantizeLinear") for value in node.inputs)
    return bool(inputs or outputs) and follows and is_whole and not is_dequantized and can_run_in_half(node)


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
    wide = smaller_side(groups, [_INTERFACE], [_STORAGE, *(node for node in able if node.op in _HEAVY)])
    return {node for node in able if node not in wide}


class _Narrowing:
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


def _showing_halves(model: Model) -> Model:
    """On a CPU the runtime computes float16 in float, and rounds a value only if it is an output."""
    copy, types = model.copy(), typed(model)
    names = {value.name for node in types.graph.nodes for value in node.outputs if value.dtype == DType.FLOAT16}
    shown = [value for value in copy.graph.values() if value.name in names and not value.is_output]
    for value in shown:
        value.dtype, value.shape = DType.FLOAT16, None
    copy.graph.outputs += tuple(shown)
    return copy
