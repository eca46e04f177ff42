"""Which output feeds which input when models are merged, and whether they fit."""

import itertools
import re
import shlex
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from onnxgraft.errors import GraftError
from onnxgraft.ir import Graph, Type, Value
from onnxgraft.model import Model
from onnxgraft.ops.declarations import as_proven
from onnxgraft.passes.shapes import annotate

# An output and an input, each by name or by index.
Pair: TypeAlias = Sequence[str | int]
Connect: TypeAlias = Sequence[Pair] | Sequence[Sequence[Pair] | None]


class Port(NamedTuple):
    """An input or output of one of the models, as the user knows it."""

    model: int
    name: str
    value: Value

    def __str__(self) -> str:
        return f"{self.name!r} of model {self.model + 1}"


class Wire(NamedTuple):
    """`source` is an output, or the first of the inputs that are shared."""

    source: Port
    target: Port


def ports(model: int, values: Iterable[Value]) -> list[Port]:
    return [Port(model, value.name, value) for value in values]


def connections(parts: Sequence[Model], connect: Connect | None, shared: Sequence[str]) -> list[Wire]:
    graphs = [part.graph for part in parts]
    wires: dict[Value, Wire] = {}
    for joint, pairs in enumerate(_per_joint(connect, len(graphs) - 1)):
        # A name that the model before lacks is looked for in the ones before that.
        outputs = [ports(index, graphs[index].outputs) for index in range(joint, -1, -1)]
        inputs = ports(joint + 1, graphs[joint + 1].inputs)
        if pairs is None:
            found = _by_position(parts, joint, shared)
        else:
            found = [Wire(_pick(a, joint, "output", *outputs), _pick(b, joint + 1, "input", inputs)) for a, b in pairs]
        for wire in found:
            if (rival := wires.setdefault(wire.target.value, wire)) != wire:
                raise GraftError(f"the input {wire.target} is fed twice: by {rival.source} and by {wire.source}")
    return list(wires.values())


def _is_pair(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2 and all(isinstance(end, str | int) for end in item)


def _per_joint(connect: Any, joints: int) -> list[Sequence[Pair] | None]:
    if connect is None:
        return [None] * joints
    given = list(connect) if isinstance(connect, Iterable) else [connect]
    if not given:
        return [()] * joints
    lists = [given] if all(map(_is_pair, given)) else given
    if not all(pairs is None or (isinstance(pairs, list | tuple) and all(map(_is_pair, pairs))) for pairs in lists):
        raise GraftError(f"`connect` takes (output, input) pairs, as in [('logits', 'x')], not {connect!r}")
    if len(lists) != joints:
        raise GraftError(f"{joints + 1} models need {joints} lists of connections, one per joint, not {len(lists)}")
    return lists


def _pick(key: str | int, model: int, side: str, nearest: list[Port], *earlier: list[Port]) -> Port:
    if isinstance(key, int) and -len(nearest) <= key < len(nearest):
        return nearest[key]
    for port in (port for group in (nearest, *earlier) for port in group if port.name == key):
        return port
    hint = f" (for a position, type @{key})" if isinstance(key, str) and key.isdigit() else ""
    raise GraftError(f"model {model + 1} has no {side} {key!r}{hint}; its {side}s are {_describe_all(nearest)}")


def _sides(parts: Sequence[Model], joint: int, shared: Collection[str]) -> tuple[list[Port], list[Port]]:
    """The outputs before a joint, and the inputs behind it that are not shared with an earlier model."""
    taken = {value.name for part in parts[: joint + 1] for value in part.graph.inputs}.intersection(shared)
    inputs = ports(joint + 1, parts[joint + 1].graph.inputs)
    return ports(joint, parts[joint].graph.outputs), [port for port in inputs if port.name not in taken]


def _by_position(parts: Sequence[Model], joint: int, shared: Sequence[str]) -> list[Wire]:
    outputs, inputs = _sides(parts, joint, shared)
    required = [port for port in inputs if port.value.default is None]
    in_order = [Wire(*ends) for ends in zip(outputs, required, strict=False)]
    by_name = [Wire(a, b) for a in outputs for b in inputs if a.name == b.name]
    if len(outputs) == len(required) and set(by_name) <= set(in_order):
        return in_order
    cause = "their numbers differ" if len(outputs) != len(required) else "their names suggest another order"
    raise GraftError(
        f"the outputs of model {joint + 1} cannot feed the inputs of model {joint + 2} by position: {cause}. "
        f"The outputs are {_describe_all(outputs)}. The inputs are {_describe_all(inputs)}. {_advice(parts, shared)}"
    )


def _advice(parts: Sequence[Model], shared: Sequence[str]) -> str:
    """Connections that fit, for every joint, and the inputs that they would leave with one name."""
    joints, left_over = [], ports(0, parts[0].graph.inputs)
    for joint, part in enumerate(parts[:-1]):
        annotate(part, as_proven)  # a connection is judged by what is inferred
        outputs, inputs = _sides(parts, joint, shared)
        if not (wires := _likely(outputs, inputs, {port.name for port in left_over})):
            return f"No output of model {joint + 1} has the type and shape of an input of model {joint + 2}."
        joints.append(wires)
        left_over += [port for port in inputs if port not in {wire.target for wire in wires}]
    flags = [f"--connect {shlex.quote(','.join(_as_typed(parts, wire) for wire in wires))}" for wires in joints]
    pairs = [[(source.name, target.name) for source, target in wires] for wires in joints]
    arguments = [f"connect={pairs if len(pairs) > 1 else pairs[0]}"]
    twins = [a.name for a, b in itertools.combinations(left_over, 2) if a.name == b.name and _fits(Wire(a, b))]
    if names := list(dict.fromkeys([*shared, *twins])):
        flags.append(f"--share {shlex.quote(','.join(names))}")
        arguments.append(f"share={names}")
    return f"Say which feeds which, as in {' '.join(flags)} (in Python, {', '.join(arguments)})"


def _likely(outputs: list[Port], inputs: list[Port], earlier_inputs: Collection[str]) -> list[Wire]:
    """Namesakes first, then in order. An input that an earlier model has too is more likely to be shared."""
    fitting = [wire for b in inputs for a in outputs if _fits(wire := Wire(a, b))]
    chosen: list[Wire] = []
    for wire in sorted(fitting, key=lambda w: (w.source.name != w.target.name, w.target.name in earlier_inputs)):
        is_wanted = wire.target.value.default is None and not (chosen and wire.target.name in earlier_inputs)
        is_free = not any(wire.source == other.source or wire.target == other.target for other in chosen)
        if is_free and (is_wanted or wire.source.name == wire.target.name):
            chosen.append(wire)
    return sorted(chosen, key=lambda wire: outputs.index(wire.source))


def _fits(wire: Wire) -> bool:
    return _fit(wire.source.value.known, wire.target.value.declared)


def _as_typed(parts: Sequence[Model], wire: Wire) -> str:
    """By position where the command line would misread a name."""
    sides = parts[wire.source.model].graph.outputs, parts[wire.target.model].graph.inputs
    return "=".join(
        f"@{side.index(port.value)}" if re.search(r"[=,]|^[@\s]|\s$", port.name) else port.name
        for port, side in zip(wire, sides, strict=True)
    )


def sharings(graphs: Sequence[Graph], names: Sequence[str], connected: Iterable[Wire]) -> list[Wire]:
    """Leads the first input of each name to its namesakes, and makes it one that suits them all."""
    fed = {wire.target.value for wire in connected}
    free = [port for index, graph in enumerate(graphs) for port in ports(index, graph.inputs) if port.value not in fed]
    wires = []
    for name in names:
        takers = [port for port in free if port.name == name]
        if len(takers) < 2:
            raise GraftError(
                f"{name!r} cannot be shared: it is not an unconnected input of two models; "
                f"those inputs are {', '.join(map(str, free))}"
            )
        for other in takers[1:]:
            wires.append(Wire(takers[0], other))
            require_fit(takers[0], other)
            _narrow(takers[0].value, other.value)
    return wires


def _narrow(first: Value, other: Value) -> None:
    if first.shape is None or other.shape is None:
        first.shape = first.shape if other.shape is None else other.shape
    else:
        first.shape = tuple(b if isinstance(b, int) else a for a, b in zip(first.shape, other.shape, strict=True))
    if first.graph and first.default is not None and first.default != other.default:
        first.graph.drop_default(first)


def require_fit(source: Port, target: Port) -> None:
    """Compares what is known of `source` with what `target` declares."""
    given, wanted = source.value.known, target.value.declared
    if not _fit(given, wanted):
        raise GraftError(f"{source} is {_describe(given)}, but the input {target} takes {_describe(wanted)}")


def _fit(a: Type, b: Type) -> bool:
    if not (a.is_known and b.is_known):
        return True
    if a.container or b.container or a.shape is None or b.shape is None:
        return a.without_sizes() == b.without_sizes()
    fixed = [(x, y) for x, y in zip(a.shape, b.shape, strict=False) if isinstance(x, int) and isinstance(y, int)]
    return a.dtype == b.dtype and len(a.shape) == len(b.shape) and all(x == y or min(x, y) < 0 for x, y in fixed)


def _describe(known: Type) -> str:
    """An inferred size may be a long formula."""
    return known.text(lambda size: text if len(text := str(size)) <= 40 else "?")


def _describe_all(side: list[Port]) -> str:
    notes = ("" if port.value.default is None else " (has a default)" for port in side)
    return (
        ", ".join(f"{p.name!r} {_describe(p.value.known)}{note}" for p, note in zip(side, notes, strict=True)) or "none"
    )
