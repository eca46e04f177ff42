"""What must hold for every model. Each takes a case."""

import dataclasses
import random
import re
import warnings

import numpy as np
import onnx

import onnxgraft
from onnxgraft.lowerings import LOWERINGS
from onnxgraft.passes.adapting import Changes, adapted
from tests.support.oracle import graphs, operators
from tests.support.random_graphs import NEWEST_OPSET, Case, assert_agrees, assert_close
from tests.support.random_graphs.draft import type_code
from tests.support.random_graphs.running import load, run_or_none


def passes_full_check(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except onnx.shape_inference.InferenceError:
        return False
    return True


def _running_nodes(model, body=None):
    functions = {function.name: function for function in model.functions}
    ops = [node.op_type for graph in graphs(body or model.graph) for node in graph.node if node.op_type != "Constant"]
    return sum(_running_nodes(model, functions[op]) if op in functions else 1 for op in ops)


def _holds_for(job, case, **options):
    if (result := job(case.model, **options)) == case.model:
        return
    assert_agrees(result, case)
    assert result.graph.input == case.model.graph.input
    assert "opset" in options or _running_nodes(result) <= _running_nodes(case.model), "more nodes"
    assert job(result, **options) == result, "a second run changes it"
    if not passes_full_check(result) and passes_full_check(case.model):
        onnx.checker.check_model(result, full_check=True)


def optimize(case):
    _holds_for(onnxgraft.optimize, case)


def optimize_keeping_functions(case):
    if case.model.functions:
        _holds_for(onnxgraft.optimize, case, keep_functions=True)


def fold_constants(case):
    _holds_for(onnxgraft.fold_constants, case)


def prune(case):
    _holds_for(onnxgraft.prune, case)


def fixed_sizes(case):
    feed, _ = run = random.Random(case.seed).choice(case.runs)
    defaults = {tensor.name for tensor in case.model.graph.initializer}
    shapes = {name: array.shape for name, array in feed.items() if name not in defaults}
    assert_agrees(onnxgraft.optimize(case.model, input_shapes=shapes), dataclasses.replace(case, runs=[run]))


def another_opset(case):
    """Going up works, and going down may be refused. Either warns of a version for which the runtime has no kernel."""
    rng = random.Random(case.seed)
    target = rng.choice([rng.randint(7, NEWEST_OPSET), max(13, case.opset), 21, 23])
    try:
        with warnings.catch_warnings(action="error", category=onnxgraft.GraftWarning):
            _holds_for(onnxgraft.optimize, case, opset=target, keep_functions=rng.random() < 0.5)
    except onnxgraft.GraftWarning as warning:
        assert re.match("ONNX Runtime .* lacks", str(warning))
    except Exception as error:
        # Later opsets withdrew some types and modes, and a Clip's limits need the type of its input.
        expected = (
            "cannot be converted to"
            if target < case.opset
            else "ReduceLogSum.* cannot be tensor.u?int|Clip.* the type of|tf_half_pixel_for_nn was withdrawn"
        )
        if not re.search(expected, str(error)):
            raise


def avoided_operators(case):
    """Some of its operators are spelled out, or that is refused."""
    present = sorted(LOWERINGS.keys() & set(operators(case.model)))
    chosen = random.Random(case.seed).sample(present, min(len(present), 2))
    try:
        with warnings.catch_warnings(action="ignore", category=onnxgraft.GraftWarning):  # of a rising opset
            result = onnxgraft.optimize(case.model, avoid=chosen)
    except onnxgraft.GraftError as error:
        assert re.search("cannot be (avoided|converted to)", str(error))
        return
    assert not set(chosen) & set(operators(result))
    assert_agrees(result, case)


def reopened_batch(case):
    """With the batch fixed and opened again, three items get what each gets alone. Returns whether it was opened."""
    defaults, rng = {tensor.name for tensor in case.model.graph.initializer}, np.random.default_rng(case.seed)
    fixed = onnx.ModelProto.FromString(case.model.SerializeToString())
    feed = {name: x for name, x in case.runs[0][0].items() if name not in defaults}
    for value in (value for value in fixed.graph.input if value.name in feed and feed[value.name].ndim):
        if not (first := value.type.tensor_type.shape.dim[0]).HasField("dim_value"):
            first.dim_value, feed[value.name] = 1, feed[value.name][:1]
    try:
        result, axes = adapted(onnxgraft.Model.from_proto(fixed), Changes({}, {}, {}, (), (), dynamic_batch=True))
    except onnxgraft.GraftError:
        return False
    items = [
        {k: rng.permutation(x.ravel()).reshape(x.shape) if k in axes else x for k, x in feed.items()} for _ in range(3)
    ]
    if not (session := load(fixed)) or not all(alone := [run_or_none(session, item) for item in items]):
        return False

    def joined(name, parts):
        return np.concatenate(parts, axes[name]) if name in axes else parts[0]

    got = load(result.to_proto(), required=True).run(None, {k: joined(k, [item[k] for item in items]) for k in feed})
    for value, array, *parts in zip(fixed.graph.output, got, *alone, strict=True):
        assert_close(array, joined(value.name, parts), 4 * case.slack[value.name], value.name)
    return True


_SIZE_FUNCTIONS = {
    "min": min,
    "max": max,
    "either": lambda a, b: a or b,
    "broadcast": lambda *sizes: next((size for size in sizes if size != 1), 1),
}


def true_shapes(case):
    """Each type, rank and size is as inferred, and the formulas between symbols hold."""
    tapped = onnx.ModelProto.FromString(case.model.SerializeToString())
    for value in tapped.graph.input:  # an input keeps its declared names, so its symbols show only behind it
        tapped.graph.node.append(onnx.helper.make_node("Identity", [value.name], [f"{value.name}_seen"]))
    inferred = onnxgraft.infer_shapes(tapped).graph
    made = {name for node in tapped.graph.node for name in node.output}
    claims = [value for value in (*inferred.value_info, *inferred.output) if value.name in made]
    del tapped.graph.output[:]
    tapped.graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in claims)
    session = load(tapped, required=True)
    for feed, _ in case.runs:
        sizes = []
        for value, array in zip(claims, run_or_none(session, feed), strict=True):
            tensor = value.type.tensor_type
            assert tensor.elem_type == type_code(array.dtype), value.name
            if tensor.HasField("shape"):
                assert len(tensor.shape.dim) == array.ndim, f"the rank of {value.name}"
                texts = [dim.dim_param or str(dim.dim_value) * dim.HasField("dim_value") for dim in tensor.shape.dim]
                sizes += [(value.name, text, size) for text, size in zip(texts, array.shape, strict=True) if text]
        symbols = {text: size for _, text, size in sizes if text.isidentifier()} | _SIZE_FUNCTIONS
        for name, text, size in sizes:
            formula = re.sub(r"\bor\(", "either(", text)
            if set(re.findall(r"[A-Za-z_]\w*", formula)) <= symbols.keys():
                assert eval(formula, {}, symbols) == size, f"{name} has the size {size}, not {text}"


def cut_and_merge(case):
    graph = case.model.graph
    place = random.Random(case.seed).randint(1, len(graph.node))
    early = [name for node in graph.node[:place] for name in node.output]
    later = onnx.GraphProto(node=graph.node[place:])
    read = {name for body in graphs(later) for node in body.node for name in node.input}
    inputs, outputs = [value.name for value in graph.input], [value.name for value in graph.output]
    seam, last = [name for name in early if name in read], [name for name in outputs if name not in early]
    if not seam or not last:
        return
    with warnings.catch_warnings(action="ignore", category=onnxgraft.GraftWarning):  # of unknown ranks
        front = onnxgraft.extract(case.model, None, seam + [name for name in outputs if name in early])
        taken = [value.name for value in front.graph.input]
        back = onnxgraft.extract(
            case.model, seam + [name for name in inputs if name in read or name not in taken], last
        )
    shared = [name for name in taken if name in read]
    pairs = [(name, name) for name in seam]
    merged = onnxgraft.merge(front, back, connect=pairs, share=shared, inputs=inputs, outputs=outputs)
    assert_agrees(merged, case)
    assert len(operators(merged)) <= len(operators(case.model)), "more nodes"


def compress_and_expand(case):
    twice = onnxgraft.merge(case.model, case.model, connect=[], prefixes=["", "again/"])
    names = [value.name for value in case.model.graph.output]
    slack = case.slack | {f"again/{name}": case.slack[name] for name in names}
    runs = [(feed | {f"again/{name}": x for name, x in feed.items()}, outputs * 2) for feed, outputs in case.runs]
    compressed, doubled = onnxgraft.compress(twice), Case(case.seed, twice, runs, slack)
    assert_agrees(compressed, doubled)
    assert_agrees(onnxgraft.expand(compressed), doubled)


PROPERTIES = (
    optimize,
    optimize_keeping_functions,
    fold_constants,
    prune,
    fixed_sizes,
    another_opset,
    true_shapes,
    cut_and_merge,
    compress_and_expand,
    reopened_batch,
    avoided_operators,
)
