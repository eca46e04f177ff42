"""The converter alone, without the rewrites that follow it in `optimize`."""

import numpy as np
import onnx
import onnx.reference
import pytest

import onnxgraft
from onnxgraft import GraftError, GraftWarning
from onnxgraft.opsets import convert
from onnxgraft.opsets.adapters import DOWN, UP
from onnxgraft.working_copies import same_kind, working_copy
from tests.support.oracle import assert_equivalent, assert_same, operators, parse, run

SHAPES = {"x": "N,4", "v": "N", "cube": "N,M,K", "box": "N,3,2", "thin": "N,3,1", "image": "N,4,3,5"}
GRID = "<float[1,1,2,2] g = {0.1, -0.4, 0.7, 0.3}> "
SCAN_BODY = """num_scan_inputs = 1,
    body = b (float[4] p, float[4] r) => (float[4] t, float[4] u) { t = Add(p, r) u = Mul(p, r) }"""
TWO_ROWS = "one = Unsqueeze<axes=[1]>(x) two = Abs(one) rows = Concat<axis=1>(one, two)"


def model_of(text, opset):
    """From a body whose result is `y`, and which reads the inputs in `SHAPES`."""
    constants, _, body = text.rpartition("> |")
    inputs = [f"float[{shape}] {name}" for name, shape in SHAPES.items() if f"({name}" in body or f" {name})" in body]
    model = parse(f"({', '.join(inputs)}) => (y) {constants}{'>' * bool(constants)} {{ {body} }}", opset)
    feed = {
        value.name: np.ones([dim.dim_value or 2 for dim in value.type.tensor_type.shape.dim], "f")
        for value in model.graph.input
    }
    (y,) = run(model, feed)
    dtype = onnx.helper.np_dtype_to_tensor_dtype(y.dtype)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", dtype, [None] * y.ndim))
    return model


def converted(model, opset):
    copy = working_copy(model)
    convert(copy, opset)
    result = same_kind(model, copy)
    assert {
        entry.version for body in (result, *result.functions) for entry in body.opset_import if not entry.domain
    } == {opset}
    onnx.checker.check_model(result, full_check=True)
    return result


# Each becomes one node in the other opset, and again on the way back.
ONE_FOR_ONE = [
    (7, 21, "y = Slice<starts=[1], ends=[3], axes=[1]>(x)"),
    (7, 21, "y, i = TopK<k=2>(x)"),
    (7, 21, "y = Clip<max=0.5>(x)"),
    (7, 21, "y = Pad<pads=[0,1,0,2], value=3.0>(x)"),
    (7, 21, "y = Dropout<ratio=0.2>(x)"),
    (7, 21, "y = Unsqueeze<axes=[0,3]>(x)"),
    (7, 21, "y = Squeeze<axes=[2]>(thin)"),
    (7, 21, "y = ReduceSum<axes=[1]>(x)"),
    (7, 21, "y = ReduceMax(x)"),
    (7, 21, "a, y = Split<axis=1, split=[1,3]>(x)"),
    (7, 21, "a, y = Split<axis=1>(x)"),
    (7, 21, "y = Softmax(x)"),
    (7, 21, "y = LogSoftmax(thin)"),
    (7, 21, "y = Upsample<scales=[1.0,1.0,1.5,2.0]>(image)"),
    (7, 21, "y = MaxPool<kernel_shape=[2,2]>(image)"),
    (7, 28, "y = AveragePool<kernel_shape=[2,2]>(image)"),
    (9, 12, '<float[4] s = {1,1,1.5,2}> | y = Upsample<mode="linear">(image, s)'),
    (9, 10, "<float[4] s = {1,1,1.5,2}> | y = Upsample(image, s)"),
    (10, 19, "<float[4] s = {1,1,1,0.6}> | y = Resize(image, s)"),
    (9, 18, "<int64[1,1] i = {2}, float[1,1] u = {7}> | y = Scatter<axis=1>(x, i, u)"),
    (10, 16, "<float[1,4] r = {0,0,3,2}, int64[1] b = {0}> | y = RoiAlign<output_width=2>(image, r, b)"),
    (16, 20, GRID + '| y = GridSample<mode="bicubic">(g, g)'),
    (16, 20, GRID + "| y = GridSample(g, g)"),
    (17, 20, "y = DFT(box)"),
    (20, 17, "<float[1,2,3,1] c = {1,2,3,4,5,7}> | y = DFT(c)"),
    (13, 7, "y = Concat<axis=-1>(x, x)"),
    (13, 7, "<int64[1] a = {-1}> | y = Unsqueeze(x, a)"),
    (13, 9, "<int64[1] s = {1}, int64[1] e = {3}, int64[1] a = {-1}> | y = Slice(x, s, e, a)"),
    (13, 7, "y = Gemm<transB=1>(x, x)"),
    (14, 13, "<int64[2] s = {2,-1}> | y = Reshape<allowzero=1>(x, s)"),
    (18, 13, "<int64[2] p = {1,2}, int64[1] a = {-1}> | y = Pad(x, p, , a)"),
    (18, 11, "a, y = Split<axis=1, num_outputs=2>(box)"),
    (18, 11, "a, y = Split<axis=1, num_outputs=2>(thin)"),
    (18, 11, "<float[2] s = {2,3}> | y = Resize<axes=[3,2]>(image, , s)"),
    (19, 10, "y = AveragePool<kernel_shape=[2,2], dilations=[1,1]>(image)"),
    (13, 10, "<float s = {0.1}> | y = QuantizeLinear<axis=0>(x, s)"),
]


@pytest.mark.parametrize(("source", "target", "text"), ONE_FOR_ONE)
def test_there_and_back(source, target, text):
    model = model_of(text, source)
    there = converted(model, target)
    for result in (there, converted(there, source)):
        assert len(operators(result)) == 1
        assert_equivalent(result, model)


@pytest.mark.parametrize(
    ("source", "target", "text", "nodes"),
    [
        (11, 13, "y = Softmax(box)", 3),
        (11, 14, "y = Hardmax(cube)", 4),
        (11, 13, "y = Softmax<axis=0>(cube)", 8),
        (13, 11, "y = Softmax<axis=0>(cube)", 3),
        (10, 13, "<float[4] s = {1,1,1.5,0.6}> | y = Resize(image, s)", 2),
        (10, 11, "<float[4] k = {1,1,1.5,0.6}> | s = Abs(k) y = Resize(image, s)", 5),
        (
            11,
            13,
            """<float[0] r = {}, int64[4] s = {1,4,5,3}> | y = Resize<nearest_mode="floor",
            coordinate_transformation_mode="tf_half_pixel_for_nn">(image, r, r, s)""",
            1,
        ),
        (15, 13, "y = Shape<start=-2>(cube)", 2),
        (18, 13, "a, y = Split<num_outputs=2>(v)", 8),
        (18, 13, "<int64[1] s = {7}> | y = Resize<axes=[2]>(image, , , s)", 4),
        (17, 11, "<float[4] s = {1,2,3,4}> | y = LayerNormalization(x, s, s)", 9),
        (17, 9, "<float[4] s = {1,2,3,4}> | a, b, y = LayerNormalization(x, s)", 7),
        (23, 17, "<float[4] s = {1,2,3,4}> | y = RMSNormalization(x, s)", 6),
        (14, 11, "y = HardSwish(x)", 2),
        (18, 21, "<float[2] s = {2,3}> | y = GroupNormalization<num_groups=2>(image, s, s)", 3),
        (8, 21, f"{TWO_ROWS} w, y = Scan<{SCAN_BODY}, directions=[1]>(, x, rows)", 7),
        (11, 8, f"s = ReduceSum<axes=[0], keepdims=0>(x) w, y = Scan<{SCAN_BODY}, scan_input_axes=[-2]>(s, x)", 7),
    ],
)
def test_conversions_that_take_more_nodes(source, target, text, nodes):
    model = model_of(text, source)
    result = converted(model, target)
    assert len(operators(result)) == nodes
    assert_equivalent(result, model)


@pytest.mark.parametrize("target", [13, 14])
@pytest.mark.parametrize("empty", "NMK")
def test_an_old_softmax_of_an_empty_tensor(target, empty):
    model = model_of("y = Softmax(cube)", 11)
    assert_equivalent(converted(model, target), model, [{"N": 2, "M": 3, "K": 4, empty: 0}])


def test_a_window_keeps_its_coefficients():
    model = model_of("<int64 n = {5}> | y = HammingWindow(n)", 17)
    newest = converted(model, 29)
    assert_same(onnx.reference.ReferenceEvaluator(newest).run(None, {}), run(model, {}))
    assert converted(newest, 17).graph.node == model.graph.node


@pytest.mark.parametrize(
    ("source", "target", "text", "message"),
    [
        (7, 13, "a, y = Dropout(x)", "Dropout node 'a' cannot be converted to opset 13: its mask is used"),
        (13, 9, "y = Round(x)", "Round node 'y' .* no such operator"),
        (13, 11, "y = ArgMax<select_last_index=1>(x)", "select_last_index=1"),
        (14, 13, "s = Shape(cube) t = Transpose(cube) y = Reshape<allowzero=1>(t, s)", "needs allowzero"),
        (13, 11, "s = Shape(x) y = Max(s, s)", r"Max node 'y' .* cannot be tensor\(int64\)"),
        (16, 10, "y = GreaterOrEqual(x, x)", "GreaterOrEqual"),
        (19, 18, '<int64[4] p = {0,1,0,1}> | y = Pad<mode="wrap">(x, p)', "'wrap'"),
        (13, 10, "m = ReduceMin<keepdims=0>(v) y = Clip(x, m)", "'m' is not a constant"),
        (16, 13, "<float[1,4] r = {0,0,3,2}, int64[1] b = {0}> | y = RoiAlign(image, r, b)", "half a pixel"),
        (13, 10, "<float[4] s = {1,1,2,2}> | y = Resize(image, , s)", "asymmetric"),
        (22, 21, "y = MaxPool<kernel_shape=[1,1], strides=[3,3], ceil_mode=1>(image)", "window in the padding"),
        (11, 10, "<int64 n = {3}, float[2] k = {0,1}, int64[1] i = {-1}> | y = OneHot(i, n, k)", "from the end"),
        (8, 7, "m = ReduceMin(x) y = Sum(x, m)", "broadcast"),
        (28, 21, "y = Mod(x, x)", "fmod"),
    ],
)
def test_refusals(source, target, text, message):
    with pytest.raises(GraftError, match=message):
        converted(model_of(text, source), target)


def test_old_branches_need_one_shape_and_old_functions_have_no_integers():
    branches = """(bool c, float[2] a, float[3] b) => (float[K] y) { y = If(c) <
        then_branch = t () => (float[2] p) { p = Neg(a) }, else_branch = e () => (float[3] q) { q = Neg(b) }> }"""
    with pytest.raises(GraftError, match=r"If node 'y' .* one shape"):
        converted(parse(branches, 11), 10)
    with pytest.raises(GraftError, match="local functions cannot be converted to opset 8"):
        converted(parse(WITH_FUNCTIONS, 11, imports='"local": 1'), 8)


def test_an_operator_from_before_its_standard():
    early = model_of("<float[4] s = {1,2,3,4}> | y = LayerNormalization(x, s)", 13)
    assert_equivalent(converted(early, 18), early)
    with pytest.raises(GraftError, match="opset 13 does not define it"):
        converted(parse("(float[N] x) => (float[N] y) { y = Gelu(x) }", 13), 20)


def test_an_early_normalization_of_float16_into_float_gets_a_warning():
    text = "(float16[N,2] x) => (float[N,2] y) <float[2] s = {1,2}> { a = Add(x, x)  y = LayerNormalization(a, s) }"
    with pytest.warns(GraftWarning, match="skips a rounding"):
        assert [node.op_type for node in converted(parse(text, 13), 18).graph.node][1:] == [
            "Cast",
            "LayerNormalization",
        ]


def test_an_open_side_of_an_old_clip_lets_infinity_through_in_float16():
    old = parse("(float16[N] x) => (float16[N] y) { y = Clip<max=6.0>(x) }", 7)
    assert run(converted(old, 13), {"x": np.array([-np.inf, 7], np.float16)})[0].tolist() == [-np.inf, 6]


def test_every_step_belongs_to_a_version_that_exists():
    assert [
        (op, version) for op, version in (*UP, *DOWN) if onnx.defs.get_schema(op, version).since_version != version
    ] == []


WITH_FUNCTIONS = """(bool c, float[N,3,2] x) => (float[A,B,C] y) {
    a = local.Outer<over=[1]>(x)
    y = If(c) <then_branch = t () => (float[A,B,C] p) { p = local.Outer(a) },
               else_branch = e () => (float[A,B,C] q) { r = ReduceMin<axes=[0]>(a) q = local.Act<slope=0.5>(r) }> }
<domain: "local", opset_import: ["": 11, "local": 1]>
Outer <over: ints = [2]> (v) => (r) { m = local.Mean<axes: ints = @over>(v) s = Sub(v, m) r = Softmax(s) }
<domain: "local", opset_import: ["": 11]>
Mean <axes> (v) => (r) { r = ReduceMean<axes: ints = @axes>(v) }
<domain: "local", opset_import: ["": 11]>
Act <slope> (v) => (r) { r = LeakyRelu<alpha: float = @slope>(v) }"""


@pytest.mark.parametrize("target", [13, 18])
def test_functions_and_subgraphs(target):
    model = parse(WITH_FUNCTIONS, 11, imports='"local": 1')
    result = converted(model, target)
    assert [list(function.attribute) for function in result.functions if function.name == "Act"] == [["slope"]]
    assert len(result.functions) == (3 if target == 13 else 5)
    x = np.arange(12, dtype=np.float32).reshape(2, 3, 2) ** 0.5
    for feed in ({"c": np.array(truth), "x": x} for truth in (True, False)):
        assert_same(run(result, feed), run(model, feed))


def test_types_inside_functions_are_checked_call_by_call():
    text = """({0}[N] x) => ({0}[N] y) {{ y = local.F(x) }}
        <domain: "local", opset_import: ["": 14]> F (v) => (r) {{ r = Relu(v) }}"""
    converted(parse(text.format("float"), 14, imports='"local": 1'), 13)
    with pytest.raises(GraftError, match=r"Relu.*int32"):
        converted(parse(text.format("int32"), 14, imports='"local": 1'), 13)


def test_sparse_weights_and_unknown_operators_pass_through():
    model = parse(
        "(float[3] x) => (float[3] y) { a = Add(x, w) b = Clip<min=0.0>(a) y = my.Op(b) }", 10, imports='"my": 1'
    )
    values, places = onnx.numpy_helper.from_array(np.ones(1, "f"), "w"), onnx.numpy_helper.from_array(np.array([1]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [3]))
    result = onnxgraft.optimize(model, opset=21)
    assert (result.graph.sparse_initializer, operators(result)) == (
        model.graph.sparse_initializer,
        ["Add", "Clip", "Op"],
    )


@pytest.mark.parametrize(("target", "ir_version"), [(8, 4), (13, 7), (18, 8), (21, 10)])
def test_the_ir_version_rises_only_as_far_as_needed(target, ir_version):
    assert converted(parse("(float[N] x) => (float[N] y) { y = Relu(x) }", 7, 3), target).ir_version == ir_version


def test_optimize_folds_an_operand_that_must_be_constant():
    model = model_of("<float k = {0.25}> | m = Sqrt(k) y = Clip(x, m)", 13)
    result = onnxgraft.optimize(model, opset=10)
    assert operators(result) == ["Clip"]
    assert_equivalent(result, model)
