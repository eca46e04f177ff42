"""How types and shapes flow into and out of the subgraphs of If, Loop and Scan."""

from collections.abc import Callable, Iterator

from onnxgraft.ir import DType, Graph, Node, Type, Value
from onnxgraft.ir import dim as dims
from onnxgraft.ops.registry import Sizes, axis_in

OPERATORS = ("If", "Loop", "Scan")

# A value, the type whose elements it has, and its shape.
Flow = tuple[Value, Type, Sizes | None]


def is_well_formed(node: Node) -> bool:
    """Whether the subgraphs take and give as many values as the node, which its schema does not check."""
    if node.is_opaque:
        return False
    if node.op == "If":
        return all(not graph.inputs and len(graph.outputs) == len(node.outputs) for graph in node.subgraphs)
    body, inputs, outputs = node["body"], len(node.inputs), len(node.outputs)
    if node.op == "Loop":
        return len(body.inputs) == inputs and inputs - 2 <= outputs == len(body.outputs) - 1
    if node.version < 9:
        return True
    scanned = node["num_scan_inputs"]
    counts = {"input": scanned, "output": outputs - inputs + scanned}
    lists = ((node[f"scan_{side}_{what}"], count) for side, count in counts.items() for what in ("axes", "directions"))
    fits = 0 < scanned <= inputs == len(body.inputs) and inputs - scanned <= outputs == len(body.outputs)
    return fits and all(not given or len(given) == count for given, count in lists)


def is_understood(node: Node) -> bool:
    """Scan had a batch axis before opset 9, which we do not follow."""
    return node.op in OPERATORS and is_well_formed(node) and (node.op != "Scan" or node.version >= 9)


def runs_at_most_once(graph: Graph) -> bool:
    """Whether only Ifs stand between it and its root."""
    while graph.owner and graph.owner.op == "If" and is_well_formed(graph.owner) and graph.parent:
        graph = graph.parent
    return graph.owner is None


def equal_sizes_in(branch: Graph) -> Iterator[tuple[dims.Atom, dims.Dim]]:
    """What a condition such as `size == 1` says in the branch where it holds."""
    assert branch.owner
    condition, truth = branch.owner.inputs[0], branch is branch.owner["then_branch"]
    while condition.op == "Not":
        condition, truth = condition.operands[0], not truth
    if (
        truth
        and condition.op == "Equal"
        and all(x.contents is not None and x.contents.size == 1 for x in condition.operands)
    ):
        a, b = sorted((x.elements()[0] for x in condition.operands), key=dims.weight, reverse=True)
        if isinstance(a, dims.Expr) and a.atom:
            yield a.atom, b


def _common(a: Sizes | None, b: Sizes | None) -> Sizes | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))


def flows_in(node: Node, try_body: Callable[[list[Flow]], None] | None) -> list[Flow]:
    """What the body's inputs are. `try_body` infers the body under an assumption about them."""
    if node.op == "Loop":
        return _into_loop(node, try_body)
    return _into_scan(node) if node.op == "Scan" else []


def flows_out(node: Node) -> list[Flow]:
    if node.op == "If":
        branches = zip(node.outputs, node["then_branch"].outputs, node["else_branch"].outputs, strict=True)
        return [(value, a.known, _common(a.shape, b.shape)) for value, a, b in branches]
    return _out_of_loop(node) if node.op == "Loop" else _out_of_scan(node)


def _into_loop(node: Node, try_body: Callable[[list[Flow]], None] | None) -> list[Flow]:
    body: Graph = node["body"]
    counter, condition, *state = body.inputs
    # Runtimes give the counter the rank that the body declares.
    declared = counter.declared.shape
    head: list[Flow] = [
        (counter, Type(DType.INT64), None if declared is None else (1,) * len(declared)),
        (condition, Type(DType.BOOL), None),
    ]
    initial = node.inputs[2:]
    shapes: list[Sizes | None] = [value.shape if try_body else None for value in initial]
    while True:
        # Assume that the state keeps its sizes, and give up those that a turn changes.
        flows = head + list(zip(state, [value.known for value in initial], shapes, strict=True))
        if try_body is None:
            return flows
        try_body(flows)
        kept = [_common(shape, value.shape) for shape, value in zip(shapes, body.outputs[1:], strict=False)]
        if kept == shapes:
            return flows
        shapes = kept


def _out_of_loop(node: Node) -> list[Flow]:
    initial, results = node.inputs[2:], node["body"].outputs[1:]
    flows: list[Flow] = []
    for index, (value, result) in enumerate(zip(node.outputs, results, strict=True)):
        if index < len(initial):
            flows.append((value, initial[index].known, _common(initial[index].shape, result.shape)))
            continue
        # After no turns at all, runtimes make up the shape from the body's declaration.
        declared = result.declared.written_shape
        each = (
            None
            if declared is None
            else _common(result.shape, tuple(d if isinstance(d, int) else None for d in declared))
        )
        flows.append((value, result.known, None if each is None else (None, *each)))
    return flows


def _scanned(node: Node) -> list[tuple[Value, int]]:
    values = node.inputs[len(node.inputs) - node["num_scan_inputs"] :]
    return list(zip(values, node["scan_input_axes"] or [0] * len(values), strict=True))


def _into_scan(node: Node) -> list[Flow]:
    scanned = _scanned(node)
    shapes: list[Sizes | None] = [value.shape for value in node.inputs[: -len(scanned)]]
    for value, axis in scanned:
        gone = axis_in(axis, value.rank) if value.shape else None
        shapes.append(value.shape and tuple(size for i, size in enumerate(value.shape) if i != gone))
    return list(zip(node["body"].inputs, [value.known for value in node.inputs], shapes, strict=True))


def _out_of_scan(node: Node) -> list[Flow]:
    scanned, body = _scanned(node), node["body"]
    count = len(node.inputs) - len(scanned)
    flows: list[Flow] = [(node.outputs[i], node.inputs[i].known, node.inputs[i].shape) for i in range(count)]
    turns = next((value.shape[axis_in(axis, value.rank)] for value, axis in scanned if value.shape), None)
    outside = {atom for value in node.reads for size in value.shape or () for atom in dims.symbols(size)}
    axes = node["scan_output_axes"] or [0] * (len(node.outputs) - count)
    for value, result, axis in zip(node.outputs[count:], body.outputs[count:], axes, strict=True):
        shape = None
        if result.shape is not None:
            sizes = [size if outside.issuperset(dims.symbols(size)) else None for size in result.shape]
            sizes.insert(axis_in(axis, len(sizes) + 1), turns)
            shape = tuple(sizes)
        flows.append((value, result.known, shape))
    return flows
