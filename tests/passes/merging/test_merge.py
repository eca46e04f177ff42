import numpy as np
import onnx
import pytest

import onnxgraft
from onnxgraft import GraftError, GraftWarning, merge
from tests.support import traps
from tests.support.oracle import assert_same, operators, parse, run

X = np.array([1, -2, 3], np.float32)


def unary(op, x="x", y="y", **options):
    return parse(f"(float[N] {x}) => (float[N] {y}) {{ {y} = {op}({x}) }}", **options)


def names(values):
    return [value.name for value in values]


def interface(model):
    onnx.checker.check_model(model, full_check=True)
    return names(model.graph.input), names(model.graph.output)


def dims(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


TWO_OUT = parse("(float[N] x) => (float[N] p, float[N] q) { p = Relu(x) q = Neg(x) }")
TWO_IN = parse("(float[N] a, float[N] b) => (float[N] y) { y = Sub(a, b) }")


@pytest.mark.parametrize("path", sorted((traps.TRAPS / "merge").iterdir()), ids=lambda path: path.name)
def test_trap(path):
    a, b = (traps.read_model(path / f"{name}.onnxtxt") for name in "ab")
    spec = traps.read_spec(path / "case.json")
    if spec.get("refuse"):
        with pytest.raises(GraftError, match=r"'best' of model 1 is int64\[N\].*'q' of model 2 takes float\[N\]"):
            merge(a, b, connect=spec["io_map"])
        return
    before = a.SerializeToString(), b.SerializeToString()
    merged = merge(a, b, connect=spec["io_map"])
    assert (a.SerializeToString(), b.SerializeToString()) == before
    assert list(merged.metadata_props) == [*a.metadata_props, *b.metadata_props]
    for feed in traps.feeds(spec):
        first = dict(
            zip(names(a.graph.output), run(a, {k: feed[k] for k in feed if k in names(a.graph.input)}), strict=True)
        )
        passed = {name: feed[name] for name in names(b.graph.input) if name in feed}
        second = run(b, passed | {target: first[source] for source, target in spec["io_map"]})
        left = [array for name, array in first.items() if name not in dict(spec["io_map"])]
        assert interface(merged)[0] == list(feed)
        assert_same(run(merged, feed), left + second)


# Connections


def test_any_number_of_models_connect_by_position():
    merged = merge(unary("Neg"), unary("Relu"), unary("Sqrt"))
    assert (interface(merged), operators(merged)) == ((["x"], ["y"]), ["Neg", "Relu", "Sqrt"])
    assert_same(run(merged, {"x": X}), [np.sqrt(np.maximum(-X, 0))])


@pytest.mark.parametrize("connect", [[("q", "a"), ("p", "b")], [(1, 0), (0, -1)], [[("q", 0), (0, "b")]]])
def test_connections_by_name_or_index(connect):
    assert_same(run(merge(TWO_OUT, TWO_IN, connect=connect), {"x": X}), [-X - np.maximum(X, 0)])


def test_a_joint_reaches_back_to_earlier_models():
    merged = merge(unary("Neg", y="p"), unary("Abs", "z", "q"), TWO_IN, connect=[[], [("p", "a"), ("q", "b")]])
    assert_same(run(merged, {"x": X, "z": 2 * X}), [-X - np.abs(2 * X)])


def test_positions_skip_defaults_and_a_connection_replaces_one():
    gain = parse("(float[3] g, float[N] v) => (float[3] y) <float[3] g = {2, 2, 2}> { y = Mul(g, v) }")
    assert_same(run(merge(unary("Neg"), gain), {"x": X}), [-2 * X])
    replaced = merge(unary("Neg"), gain, connect=[("y", "g")])
    assert (interface(replaced), names(replaced.graph.initializer)) == ((["x", "v"], ["y"]), [])
    assert_same(run(replaced, {"x": X, "v": X}), [-X * X])


def test_an_input_that_is_an_output_too_keeps_its_name():
    through = parse("(float[N] a) => (float[N] a, float[N] b) { b = Abs(a) }")
    assert interface(merge(unary("Neg"), through)) == (["x"], ["a", "b"])
    both = merge(unary("Neg"), through, outputs=["y", "a"])
    assert interface(both) == (["x"], ["y", "a"])
    assert_same(run(both, {"x": X}), [-X, -X])
    assert interface(merge(through, through, connect=[("a", "a")], outputs=["a"])) == (["a"], ["a"])


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ((TWO_OUT, unary("Abs")), {}, r"(?s)numbers differ.*'p' float\[N\], 'q'.*'x' float.*--connect p=x "),
        ((TWO_OUT, parse("(float[N] q, float[N] p) => (float[N] y) { y = Sub(q, p) }")), {}, "(?s)order.*p=p,q=q"),
        ((TWO_OUT, TWO_IN), {"connect": [("r", "a")]}, "model 1 has no output 'r'; its outputs are 'p'"),
        ((TWO_OUT, TWO_IN), {"connect": [("p", 2)]}, "model 2 has no input 2"),
        ((TWO_OUT, TWO_IN), {"connect": [("p", "a"), ("q", "a")]}, "'a' of model 2 is fed twice"),
        ((TWO_OUT, TWO_IN), {"connect": {"p": "a"}}, "takes .output, input. pairs"),
        ((TWO_OUT, TWO_IN, TWO_OUT), {"connect": [("p", "a")]}, "3 models need 2 lists"),
        ((TWO_OUT, TWO_IN), {"share": ["x"]}, "'x' cannot be shared"),
        ((TWO_OUT, TWO_IN), {"prefixes": ["a/"]}, "2 models need 2 prefixes"),
        ((TWO_OUT, TWO_IN), {"outputs": ["yy"]}, "no value 'yy'; did you mean 'y'"),
        ((TWO_OUT, TWO_IN), {"inputs": []}, "'y' needs the input 'x'"),
        ((TWO_OUT, TWO_IN), {"opset": 18}, "for bare graphs"),
        ((TWO_OUT, TWO_IN, [("p", "a")]), {}, "go by keyword"),
        ((TWO_OUT,), {}, "two models or more"),
        ((unary("Neg"), unary("Abs")), {"connect": []}, "called 'x'.*prefixes.*share"),
        ((unary("Neg"), unary("Abs", "y", "x")), {}, "called 'x'"),
        ((unary("Neg", imports='"my": 1'), unary("Abs", imports='"my": 2')), {}, "'my' has version 1 in model 1 and"),
    ],
)
def test_refusals(models, options, message):
    with pytest.raises(GraftError, match=message):
        merge(*models, **options)


@pytest.mark.parametrize(
    ("models", "flags"),
    [
        (
            ["(float[N] x) => (int64[1] s, float[N] p) { s = Shape(x) p = Neg(x) }", unary("Abs", "a")],
            "--connect p=a",
        ),
        (
            ["(float[N] x) => (int64[1] a, float[N] p) { a = Shape(x) p = Neg(x) }", unary("Abs", "a")],
            "--connect p=a",
        ),
        (
            [
                "(float[3] x) => (float[K] long, float[K] p) { long = Concat<axis=0>(x, x) p = Neg(x) }",
                "(float[3] a) => (float[3] y) { y = Abs(a) }",
            ],
            "--connect p=a",
        ),
        (
            [unary("Neg", "x", "p"), "(float[N] x, float[N] a) => (float[N] y) { y = Sub(x, a) }"],
            "--connect p=a --share x",
        ),
        ([TWO_OUT, unary("Abs", '"a=b"'), unary("Neg", "y", "z")], "--connect p=@0 --connect y=y"),
        ([TWO_OUT, "(int64[N] a) => (int64[N] y) { y = Abs(a) }"], None),
    ],
)
def test_what_is_suggested_is_accepted(cli, models, flags):
    files = [f"{number}.onnx" for number in range(len(models))]
    for model, file in zip(models, files, strict=True):
        onnx.save(parse(model) if isinstance(model, str) else model, file)
    message = cli("merge", *files, "-o", "out.onnx").err
    if flags:
        assert f"as in {flags} (" in message
        assert cli("merge", *files, "-o", "out.onnx", *flags.split()).status == 0
    else:
        assert ("--connect" in message, "No output of model 1" in message) == (False, True)


@pytest.mark.parametrize(("taken", "fits"), [("[6]", True), ("[K]", True), ("[3]", False), ("[1,6]", False)])
def test_the_inferred_shape_counts_and_not_the_declared(taken, fits):
    doubled = parse("(float[3] x) => (float[3] p) { p = Concat<axis=0>(x, x) }")
    back = parse(f"(float{taken} q) => (float y) {{ y = ReduceSum<keepdims=0>(q) }}")
    if fits:
        assert interface(merge(doubled, back)) == (["x"], ["y"])
    else:
        with pytest.raises(GraftError, match=r"'p' of model 1 is float\[6\], but the input 'q' of model 2 takes"):
            merge(doubled, back)


def test_sequences_connect_if_their_elements_match():
    front = parse("(float[N] x) => (seq(float[N]) s) { s = SequenceConstruct(x, x) }")
    back = "(seq({0}[M]) t) => ({0}[K] y) {{ y = ConcatFromSequence<axis=0>(t) }}"
    assert_same(run(merge(front, parse(back.format("float"))), {"x": X}), [np.tile(X, 2)])
    with pytest.raises(GraftError, match=r"sequence of float.*sequence of int64"):
        merge(front, parse(back.format("int64")))


# The interface


def test_inputs_and_outputs_choose_and_order():
    merged = merge(TWO_OUT, TWO_IN, connect=[("p", "a")], inputs=["b", "x"], outputs=["y", "p"])
    assert (interface(merged), operators(merged)) == ((["b", "x"], ["y", "p"]), ["Relu", "Sub"])
    assert interface(merge(TWO_OUT, TWO_IN, connect=[("p", "a")], outputs=["q"])) == (["x"], ["q"])


def test_prefixes_and_shared_inputs():
    apart = merge(unary("Neg"), unary("Abs"), connect=[], prefixes=["", "b/"])
    assert interface(apart) == (["x", "b/x"], ["y", "b/y"])
    shared = merge(unary("Neg"), unary("Abs"), connect=[], prefixes=["a/", "b/"], share=["x"], outputs=["b/y", "a/y"])
    assert interface(shared) == (["x"], ["b/y", "a/y"])
    assert_same(run(shared, {"x": X}), [np.abs(X), -X])


def test_a_shared_input_is_skipped_by_position_and_suits_all():
    back = parse("(float[3] x, float[N] h) => (float[3] z) <float[3] x = {0, 0, 0}> { z = Sub(h, x) }")
    merged = merge(unary("Abs"), back, share=["x"])
    assert (interface(merged), dims(merged.graph.input[0]), names(merged.graph.initializer)) == (
        (["x"], ["z"]),
        [3],
        [],
    )
    with pytest.raises(GraftError, match=r"'x' of model 1 is float\[N\].*takes int64"):
        merge(unary("Abs"), parse("(int64[N] x) => (int64[N] z) { z = Abs(x) }"), connect=[], share=["x"])


def test_dimension_names_stay_only_where_they_mean_the_same():
    assert dims(merge(unary("Neg"), unary("Abs")).graph.output[0]) == ["N"]
    doubled = parse("(float[N] x) => (float[M] p) { p = Concat<axis=0>(x, x) }")
    assert dims(merge(doubled, unary("Abs")).graph.output[0]) == ["M"]
    apart = merge(unary("Neg"), unary("Abs", "u", "v"), connect=[])
    assert [dims(value) for value in (*apart.graph.input, *apart.graph.output)] == [["N"], ["N_1"]] * 2


# What the parts bring along


def with_functions(inner, variable="v"):
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    return parse(
        f"""(float[N] x) => (float[N] y) {{ y = local.Outer(x) }}
        {header} Outer (a) => (b) {{ b = local.Inner(a) }}
        {header} Inner ({variable}) => (r) {{ r = {inner}({variable}) }}""",
        imports='"local": 1',
    )


def test_functions_are_equal_only_if_all_that_they_call_is():
    assert len(merge(with_functions("Neg"), with_functions("Neg", "w")).functions) == 2
    merged = merge(with_functions("Neg"), with_functions("Relu"), with_functions("Relu"))
    assert len(merged.functions) == 4
    assert_same(run(merged, {"x": X}), [np.maximum(-X, 0)])


def test_a_function_does_not_capture_another_models_operator():
    merged = merge(with_functions("Neg"), unary("local.Outer", imports='"local": 1'))
    assert [node.op_type for node in merged.graph.node] == ["Outer_1", "Outer"]
    assert sorted(names(merged.functions)) == ["Inner", "Outer_1"]


def test_equal_weights_are_stored_once():
    first = parse("(float[3] x) => (float[3] y) <float[3] w = {1, 2, 3}> { y = Mul(x, w) }")
    second = parse("(float[3] x) => (float[3] y) { k = Constant<value = float[3] {1, 2, 3}>() y = Add(x, k) }")
    merged = merge(first, second, first)
    assert (len(merged.graph.initializer), len(merged.graph.node)) == (1, 3)
    assert_same(run(merged, {"x": X}), [(X * np.abs(X) + np.abs(X)) * np.abs(X)])


def test_both_spellings_of_the_standard_domain_are_one():
    spelled = unary("Softmax<axis=0>", opset=11, ir_version=6)
    spelled.opset_import[0].domain = spelled.graph.node[0].domain = "ai.onnx"
    merged = merge(spelled, unary("Neg", opset=21, ir_version=10))
    assert ([(entry.domain, entry.version) for entry in merged.opset_import], merged.ir_version) == ([("", 21)], 10)
    assert_same(run(merged, {"x": X}), [-np.exp(X) / np.exp(X).sum()])


def test_weights_are_inputs_only_before_ir_version_4():
    text = "(float[3] x, float[3] w) => (float[3] y) <float[3] w = {{1, 2, {}}}> {{ y = Mul(x, w) }}"
    old, other = (parse(text.format(last), 8, 3) for last in (3, 4))
    assert interface(merge(old, other))[0] == ["x", "w", "w_1"]
    assert interface(merge(old, unary("Neg")))[0] == ["x"]
    assert_same(run(merge(old, other), {"x": X}), [X * np.float32([1, 4, 12])])


def test_the_machine_learning_opset_is_raised_too():
    scaler = "ai.onnx.ml.Scaler<scale=[2.0], offset=[0.0]>"
    merged = merge(unary(scaler, imports='"ai.onnx.ml": 1'), unary(scaler, imports='"ai.onnx.ml": 3'))
    assert_same(run(merged, {"x": X}), [4 * X])


def test_metadata_names_and_doc_strings():
    a, b = unary("Neg"), unary("Abs")
    for model, label, entries in ((a, "one", {"rate": "8", "same": "1"}), (b, "two", {"rate": "16", "same": "1"})):
        onnx.helper.set_model_props(model, entries)
        model.graph.name = model.doc_string = label
    with pytest.warns(GraftWarning, match="'rate'") as warned:
        merged = merge(a, b)
    assert len(warned) == 1
    assert {entry.key: entry.value for entry in merged.metadata_props} == {"rate": "16", "same": "1"}
    assert (merged.graph.name, merged.doc_string) == ("one_two", "one\n\ntwo")
    named = merge(a, a, name="both", doc_string="")
    assert (named.graph.name, named.doc_string) == ("both", "")


def test_annotations_follow_renamed_values():
    part = parse("(float[N] x) => (float[N] y) <float s = {2}> { t = Neg(x) y = Abs(t) }")
    part.graph.quantization_annotation.add(tensor_name="t").quant_parameter_tensor_names.add(
        key="SCALE_TENSOR", value="s"
    )
    graph = merge(part, part).graph
    negated = [node.output[0] for node in graph.node if node.op_type == "Neg"]
    assert [note.tensor_name for note in graph.quantization_annotation] == negated
    scales = {note.quant_parameter_tensor_names[0].value for note in graph.quantization_annotation}
    assert scales == set(names(graph.initializer))


def test_the_result_is_of_the_kind_that_was_given():
    a, b = unary("Neg"), unary("Abs")
    assert merge(a.graph, b.graph, opset=18) == merge(a, b).graph
    assert merge(a, onnxgraft.Model.from_proto(b)).to_proto() == merge(a, b)


def test_saving_spares_the_weights_of_every_part(tmp_path):
    heavy = parse("(float[N] x) => (float[1024] y) { y = Add(x, w) }")
    heavy.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(1024, np.float32), "w"))
    onnx.save(heavy, tmp_path / "b.onnx", save_as_external_data=True, location="out.onnx.data")
    merged = merge(onnxgraft.Model.from_proto(unary("Neg")), onnxgraft.load(tmp_path / "b.onnx"))
    with pytest.raises(GraftError, match="would overwrite"):
        merged.save(tmp_path / "out.onnx")
    merged.save(tmp_path / "other.onnx")
    assert_same(run(tmp_path / "other.onnx", {"x": X[:1]}), [np.zeros(1024, np.float32)])
