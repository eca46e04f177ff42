"""Changing the names, types and layouts of a model's inputs and outputs, and making inputs constants."""

import math
from collections.abc import Callable, Collection, Mapping

import numpy as np
import numpy.typing as npt

from onnxgraft.errors import GraftError, did_you_mean
from onnxgraft.ir import Array, DType, Graph, Node, Tensor, Type, Value
from onnxgraft.ir.dim import low, symbol
from onnxgraft.ir.types import written
from onnxgraft.ops import traits

_TYPES = {str(dtype): dtype for dtype in DType if dtype.is_float or dtype.is_integer or dtype == DType.BOOL}
_TYPES |= {"float32": DType.FLOAT, "float64": DType.DOUBLE}


def element_type(given: object) -> DType:
    """By name, or as one of numpy's or ours."""
    name = (
        str(given if isinstance(given, str | DType | np.dtype) else getattr(given, "__name__", given)).strip().lower()
    )
    if name not in _TYPES:
        raise GraftError(f"there is no element type {name!r}{did_you_mean(name, _TYPES)}")
    return _TYPES[name]


def _interface(graph: Graph) -> dict[str, Value]:
    return {value.name: value for value in (*graph.outputs, *graph.inputs)}


def _tensor_named(graph: Graph, name: str) -> Value:
    if (value := _interface(graph).get(name)) is None:
        raise GraftError(f"the model has no input or output {name!r}{did_you_mean(name, _interface(graph))}")
    if value.dtype is None or value.default is not None or (value.is_output and value in graph.inputs):
        raise GraftError(
            f"{name!r} is no plain tensor: it is a sequence or the like, has a default, or is input and output"
        )
    return value


def _through(
    graph: Graph, old: Value, declared: Type, inward: Callable[[Value], Node], outward: Callable[[Value], Node]
) -> None:
    """Puts a node between the model and an input or output, which gets a new declaration."""
    is_input = old in graph.inputs
    new = Value() if is_input else graph.add(outward(old)).output
    new.name, old.name = old.name, ""
    new.declare_like(old)
    new.declare(declared)
    if is_input:
        graph.inputs = [new if value is old else value for value in graph.inputs]
        old.replace_with(graph.add(inward(new)).output)
    else:
        graph.outputs = [new if value is old else value for value in graph.outputs]
        old.undeclare()


def retype(graph: Graph, name: str, dtype: DType) -> DType:
    """Returns the type that it had."""
    value = _tensor_named(graph, name)
    own = value.dtype
    assert own

    def cast(to: DType) -> Callable[[Value], Node]:
        return lambda x: Node("Cast", [x], {"to": int(to)}, name=f"{name}/Cast")

    _through(graph, value, Type(dtype, value.shape), cast(own), cast(dtype))
    return own


def unreachable_rows(graph: Graph, name: str, dtype: DType) -> str:
    """Says so if an input, such as tokens, chooses among more rows than this type can count. Needs inferred shapes."""

    def passes(node: Node, value: Value) -> bool:
        return node.op == "Cast" or value in traits.operands(node, traits.Trait.MOVED)

    most = _largest(dtype)
    inputs = [value for value in graph.inputs if value.name == name and value.dtype and _largest(value.dtype) > most]
    for value in traits.downstream(inputs, passes):
        for node in (node for node in value.readers if node.op == "Gather" and not node.is_opaque):
            table, indices = node.inputs
            if indices is value and table.shape and (rows := low(table.dims[node["axis"]])) > most + 1:
                return f"{name!r} chooses among {rows:,} rows, but {dtype} ends at {most:,}"
    return ""


def _largest(dtype: DType) -> float:
    return (1 << dtype.bits - dtype.name.startswith("INT")) - 1 if dtype.is_integer else math.inf


def move_channels(graph: Graph, name: str, *, last: bool) -> None:
    value = _tensor_named(graph, name)
    if value.shape is None or value.rank < 3:
        raise GraftError(f"{name!r} is {value.known}, so it has no batch, channels and space to put in another order")
    to_last, to_first = (0, *range(2, value.rank), 1), (0, value.rank - 1, *range(1, value.rank - 1))
    there, back = (to_last, to_first) if last else (to_first, to_last)

    def transpose(perm: tuple[int, ...]) -> Callable[[Value], Node]:
        return lambda x: Node("Transpose", [x], {"perm": perm}, name=f"{name}/Transpose")

    _through(
        graph,
        value,
        value.declared.with_shape(tuple(value.dims[axis] for axis in there)),
        transpose(back),
        transpose(there),
    )


def set_input(graph: Graph, name: str, data: npt.ArrayLike) -> None:
    inputs = {value.name: value for value in graph.inputs}
    if (value := inputs.get(name)) is None:
        raise GraftError(f"the model has no input {name!r}{did_you_mean(name, inputs)}")
    array = _fitted(data, value)
    graph.inputs = [other for other in graph.inputs if other is not value]
    value.default, value.const = None, Tensor(array)
    value.declare(Type.of(value.const))
    graph.adopt(value)


def _fitted(data: npt.ArrayLike, value: Value) -> Array:
    """One number fills an input whose shape is fixed."""
    misfit = GraftError(f"the input {value.name!r} is {value.known}, so it cannot be {data!r:.60}")
    try:
        given = np.asarray(data)
        with np.errstate(all="ignore"):
            array = given.astype(value.dtype.numpy if value.dtype else given.dtype)
    except (ValueError, TypeError, OverflowError):
        raise misfit from None
    if value.dtype is None or (given.dtype.kind in "OSU") != (value.dtype == DType.STRING):
        raise misfit
    if not (
        np.array_equal(np.isfinite(array), np.isfinite(given)) if value.dtype.is_float else np.array_equal(array, given)
    ):
        raise misfit
    sizes = [size if isinstance(size, int) else None for size in value.shape or ()]
    if array.ndim == 0 and None not in sizes:
        return np.full([size or 0 for size in sizes], array)
    if array.ndim == 0:
        raise GraftError(f"{misfit}: one number fills only fixed sizes, so give a whole array")
    if value.shape is not None and (
        array.ndim != value.rank or any(a not in (None, b) for a, b in zip(sizes, array.shape, strict=True))
    ):
        raise misfit
    return array


def rename(graph: Graph, names: Mapping[str, str]) -> None:
    """Inputs, outputs and dimensions. Inner values make way when the names are settled."""
    values = _interface(graph)
    sizes = {size for value in values.values() for size in value.declared.written_shape or () if isinstance(size, str)}
    for old, new in names.items():
        if old not in values and old not in sizes:
            raise GraftError(
                f"the model has no input, output or dimension {old!r}{did_you_mean(old, [*values, *sizes])}"
            )
        if not new:
            raise GraftError(f"the new name of {old!r} is empty")
    for kind in (values, sizes):
        _require_distinct(kind, names)
    for old, value in values.items():
        value.name = names.get(old, old)
        if value.shape:
            value.shape = tuple(symbol(names[str(size)]) if written(size) in names else size for size in value.shape)


def _require_distinct(old_names: Collection[str], names: Mapping[str, str]) -> None:
    holders: dict[str, str] = {}
    for old in old_names:
        if (other := holders.setdefault(new := names.get(old, old), old)) != old:
            raise GraftError(f"{other!r} and {old!r} would both be called {new!r}")
