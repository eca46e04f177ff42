"""What the converted graphs are made of, and descriptors whose results can be written down."""

import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from onnxgraft import optimize
from onnxgraft.kaldi import Stream, convert
from tests.kaldi.cases import assert_close, case, scorer, scores, streamed
from tests.kaldi.texts import network
from tests.support.oracle import graphs, operators, run

INT8_CASES = "tdnnf_chain cnn_tdnnf tdnn_lstm blstm pgru_fused attention xvector rare_components".split()
COPY = "<NoOpComponent> <Dim> 2 <BackpropScale> 1 </NoOpComponent>"


def weights_in(model, graph):
    stored = {tensor.name: tensor for inner in graphs(model.graph) for tensor in inner.initializer}
    return [stored[node.input[1]] for node in graph.node if node.op_type in ("MatMul", "MatMulInteger", "Gemm")]


@pytest.mark.parametrize(
    ("output", "nodes", "step", "expected"),
    [
        ("Offset(input, -2)", {}, 1, [1, 1, 1, 2, 3]),
        ("IfDefined(Offset(input, -2))", {}, 1, [0, 0, 1, 2, 3]),
        # The input ends with the last output, at time 3.
        ("Sum(input, IfDefined(Offset(input, 1)))", {}, 3, [3, 4]),
        ("Round(input, 3)", {}, 2, [1, 1, 4]),
        ("Switch(input, Scale(10, a))", {"a": "input"}, 1, [1, 20, 3, 40, 5]),
        ("Failover(Offset(input, 2), Scale(-1, a))", {"a": "input"}, 1, [3, 4, 5, -4, -5]),
        ("Const(7, 2)", {}, 2, [7, 7, 7]),
        ("a", {"a": "Sum(input, IfDefined(Offset(a, -1)))"}, 1, [1, 3, 6, 10, 15]),
        ("a", {"a": "Sum(input, IfDefined(Offset(a, -2)))"}, 1, [1, 2, 4, 6, 9]),
        ("a", {"a": "Sum(input, IfDefined(Offset(a, -2)))"}, 3, [1, 6]),
        ("a", {"a": "Sum(input, IfDefined(Offset(a, 2)))"}, 1, [9, 6, 8, 4, 5]),
        # The sum starts in the padding, at time -1.
        ("Sum(a, Offset(a, -1))", {"a": "Sum(input, IfDefined(Offset(a, -1)))"}, 1, [3, 6, 11, 18, 27]),
        ("a", {"a": "Sum(input, Failover(Offset(a, -1), input))"}, 1, [2, 4, 7, 11, 16]),
        (
            "b",
            {"a": "Sum(input, Failover(Offset(b, -2), Offset(input, 1)))", "b": "Sum(a, Failover(input, input))"},
            1,
            [4, 7, 10, 15, 20],
        ),
        ("Sum(input, IfDefined(ReplaceIndex(input, t, 3)))", {}, 1, [5, 6, 7, 8, 9]),
        ("Sum(input, IfDefined(ReplaceIndex(input, t, 5)))", {}, 1, [1, 2, 3, 4, 5]),
        ("Sum(input, IfDefined(Offset(input, 0, 1)))", {}, 1, [1, 2, 3, 4, 5]),
    ],
)
def test_descriptors_on_the_frames_one_to_five(tmp_path, output, nodes, step, expected):
    (path := tmp_path / "model").write_text(network(output, COPY, **nodes))
    features, wanted = (np.outer(column, [1, -1]).astype(np.float32) for column in (range(1, 6), expected))
    wanted = abs(wanted) if "Const" in output else wanted
    assert_close(scores(convert(path, frame_subsampling_factor=step), features), wanted)
    if "ReplaceIndex" not in output and "Offset(a, 2)" not in nodes.get("a", ""):
        model = convert(path, frame_subsampling_factor=step, streaming=True, frames_per_chunk=1)
        assert_close(streamed(Stream(model), features), wanted)


def test_a_tdnnf_is_products_and_little_else():
    example = case("nnet3_tdnnf_chain")
    model = example.convert()
    on_frames = [n for n in onnx.shape_inference.infer_shapes(model).graph.node if n.name.startswith("tdnnf")]
    assert {"MatMul", "Relu"} <= {node.op_type for node in on_frames}
    floats = {tensor.name for tensor in model.graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT}
    assert not [node.name for node in on_frames if node.op_type == "Mul" and floats.intersection(node.input)]
    assert len(operators(optimize(model))) == len(operators(model))


def rows_multiplied(model, feed):
    products = [node.output[0] for node in model.graph.node if node.op_type == "MatMul"]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in products)
    return [result.shape[1] for result in run(model, feed)[-len(products) :]]


def test_subsampling_computes_a_third_of_the_upper_layers():
    example = case("nnet3_tdnnf_chain")
    feed = {"input": np.zeros((1, 300, example.features.shape[1]), np.float32), "ivector": example.ivector[None]}
    rows = rows_multiplied(example.convert(), feed)
    assert rows[-1] == 100
    assert sum(100 <= count < 110 for count in rows) > len(rows) / 2


def test_a_loop_multiplies_only_its_state():
    model = case("nnet3_tdnn_lstm").convert()
    _, *bodies = graphs(model.graph)
    # Of 16 cells, projected to 5 + 5: the gates read the 5 that are fed back, and the projection the cells.
    assert [sorted(weights.dims[0] for weights in weights_in(model, body)) for body in bodies] == [[5, 16]] * 2


def test_any_node_can_be_the_output():
    example = case("nnet3_tdnn_priors")
    model = example.convert(output_node="presoftmax")
    logits = scores(model, example.features, example.ivector)
    assert model.graph.output[0].name == "presoftmax"
    assert_close(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True), example.expected)


@pytest.mark.parametrize(
    "example",
    [case(f"nnet3_{name}") for name in INT8_CASES]
    + [case("nnet2_pnorm_multisplice", "expected_log.npy"), case("nnet1_dnn", "expected_log.npy")],
    ids=str,
)
def test_int8_stays_near_kaldi_with_the_runtime_s_fusions_on_and_off(example):
    model = example.convert(int8=True, reduce_range=True)
    plain = scores(model, example.features, example.ivector)
    feed = {"input": example.features[None]} | ({} if example.ivector is None else {"ivector": example.ivector[None]})
    fused = ort.InferenceSession(model.SerializeToString()).run(None, feed)[0][0]
    for got in (plain, fused):
        assert np.linalg.norm(got - example.expected) < 0.1 * np.linalg.norm(example.expected)


@pytest.mark.parametrize("options", [{}, {"reduce_range": False}])
def test_int8_keeps_floats_only_where_the_inputs_are_read(options):
    model = case("nnet3_tdnnf_chain").convert(int8=True, **options)
    weights = [onnx.numpy_helper.to_array(tensor) for tensor in weights_in(model, model.graph)]
    assert [array.dtype for array in weights] == [np.float32] * 2 + [np.int8] * (len(weights) - 2)
    largest_pair = max(abs(array[:-1:2].astype(int) + array[1::2]).max() for array in weights[2:])
    assert (largest_pair > 128) == bool(options)


def test_int8_gives_a_frame_the_same_scores_in_any_batch_or_chunk():
    example = case("nnet3_tdnn_lstm")
    options = {"int8": True}
    in_batch = scorer(example.convert(**options))(example.features, example.ivector)
    model = example.convert(**options, streaming=True, frames_per_chunk=6)
    assert json.loads(model.metadata_props[1].value)["chunk_size"] == 6
    alone = streamed(Stream(model), example.features, example.ivector)
    # A value that lies between two levels may round either way.
    assert np.median(abs(alone - in_batch)) < 1e-5


def test_pooling_inside_an_xvector_sees_beyond_the_outer_window(tmp_path):
    def statistics(name, source, dim, right):
        pooling = f"<InputDim> {dim + 1} <InputPeriod> 1 <LeftContext> 0 <RightContext> {right}"
        pooling += " <NumLogCountFeatures> 0 <OutputStddevs> F <VarianceFloor> 0"
        extraction = f"<InputDim> {dim} <InputPeriod> 1 <OutputPeriod> 1 <IncludeVarinance> F"
        return [(f"{name}.sums", source, "Extraction", extraction), (name, f"{name}.sums", "Pooling", pooling)]

    layers = statistics("inner", "input", 1, 20) + statistics("outer", "inner", 1, 3)
    lines = ["<Nnet3>", "input-node name=input dim=1", "output-node name=output input=outer"]
    lines += [f"component-node name={name} component={name} input={source}" for name, source, *_ in layers]
    lines += ["<NumComponents> 4"]
    lines += [
        f"<ComponentName> {n} <Statistics{k}Component> {text} </Statistics{k}Component>" for n, _, k, text in layers
    ]
    (tmp_path / "model").write_text("\n".join([*lines, "</Nnet3>"]))
    model = convert(tmp_path / "model", xvector=True, min_chunk_size=1)
    assert_close(scores(model, np.arange(50, dtype=np.float32)[:, None]), np.array([11.5]))
