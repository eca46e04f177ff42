"""Types through the operators that ONNX does not define, or infers nothing for. ONNX Runtime judges."""

import pytest

import onnxgraft
from onnxgraft.ops.private import PRIVATE
from tests.support.oracle import feed_for, operators, run
from tests.support.private_operators import CASES, ON_INTEGERS, private_model


@pytest.mark.parametrize("case", CASES + ON_INTEGERS)
def test_types_are_those_of_a_run(case):
    model, feed = private_model(case)
    fixed = onnxgraft.optimize(model, input_shapes={name: array.shape for name, array in feed.items()}, only=[])
    outputs = onnxgraft.infer_shapes(onnxgraft.Model.from_proto(fixed)).graph.outputs
    results = run(model, feed)
    assert (outputs[0].dtype.numpy, outputs[0].shape) == (results[0].dtype, results[0].shape)
    for value, array in zip(outputs, results, strict=True):
        assert all(
            size == actual
            for size, actual in zip(value.shape or (), array.shape, strict=False)
            if isinstance(size, int)
        )


def test_every_rule_has_a_case():
    nodes = [node for case in CASES + ON_INTEGERS for node in onnxgraft.Model.from_proto(private_model(case)[0]).walk()]
    assert {PRIVATE[node.op] for node in nodes if node.op in PRIVATE} == set(PRIVATE.values())


def test_only_equal_ones_are_shared():
    body = "a = QuickGelu<alpha=2.0>(x)  b = QuickGelu<alpha=2.0>(x)  c = QuickGelu(x)  d = Other(x)  e = Other(x)"
    model, _ = private_model(f"(float[N] x) => (float y) {{ {body}  y = Sum(a, b, c, d, e) }}")
    assert operators(onnxgraft.optimize(model)) == ["QuickGelu", "QuickGelu", "Other", "Other", "Sum"]


@pytest.mark.parametrize(
    "node",
    [
        "Scaler<scale=[2.0], offset=[1.0]>(x)",
        'Normalizer<norm="L1">(x)',
        "Imputer<imputed_value_floats=[1.0]>(x)",
        "LinearRegressor<coefficients=[1.0,2.0,3.0,4.0], targets=2>(x)",
        "SVMRegressor<coefficients=[1.0,2.0], rho=[0.5], kernel_params=[0.0,0.0,0.0], n_supports=0>(x)",
        "FeatureVectorizer<inputdimensions=[2,2]>(x, x)",
    ],
)
def test_classical_operators(node):
    model, _ = private_model(f"(float[N,2] x) => (float y) {{ y = ai.onnx.ml.{node} }}")
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    fixed = onnxgraft.optimize(onnxgraft.Model.from_proto(model), dims={"N": 3})
    assert onnxgraft.infer_shapes(fixed).graph.outputs[0].shape == run(model, feed_for(model, 3))[0].shape
