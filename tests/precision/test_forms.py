"""Each form against the float graph on its decoded weights, which numpy decodes here."""

import numpy as np
import onnx
import pytest

import onnxgraft
from onnxgraft.precision import quantizing
from onnxgraft.precision.encoding import Encoder
from onnxgraft.precision.fit import rotated, rotation
from onnxgraft.precision.forms import FORMS
from onnxgraft.precision.request import Request
from onnxgraft.precision.scheme import ALL, Scheme, feedback_in
from onnxgraft.targets.cpu import Cpu
from tests.precision.models import feeds, with_weights
from tests.support.oracle import noise, run
from tests.support.random_graphs.narrowing import optimised_run

GAINS = np.where(np.arange(256) % 64 == 5, 40, 1).astype(np.float32)
# The graph, the shape of its weights, and that of its input.
LAYERS = {
    "MatMul": ("m = MatMul(x, w)  y = Add(m, b)", (256, 256), (1, 200, 256)),
    "Gemm": ("y = Gemm<transB=1>(x, w, b)", (256, 256), (1, 256)),
    "pointwise": ("y = Conv(x, w, b)", (256, 256, 1), (1, 256, 200)),
    "window": ("y = Conv(x, w, b)", (256, 256, 3), (1, 256, 100)),
}
# What rounding the input adds. Forms that round only the weights must be exact.
ROUNDING = {
    "int8 weights": 1e-5,
    "int4 weights": 1e-5,
} | {form: 1e-3 for form in FORMS if "blocks" in form}
SUITED = [
    *(
        (form, layer)
        for form in FORMS
        for layer in ("MatMul", "Gemm")
        if form not in ("int8, calibrated", "float16 weights")
    ),
    *((form, "pointwise") for form in ("int8, dynamic by tensor", "int8, dynamic by row", "int8, rotated")),
    *((form, "window") for form in ("int8, calibrated", "int8 weights", "int4 weights")),
]


def decoded(fit, encoded, matrix):
    codes, scales, zeros = (
        np.zeros(1)
        if x is None
        else x.numpy().astype(np.float32).T
        if encoded.is_turned
        else x.numpy().astype(np.float32)
        for x in (encoded.codes, encoded.scales, encoded.zeros)
    )
    scales, (_, scale, apart, mixed) = scales.reshape(len(matrix), -1, 1), encoded.equalizer
    levels = codes.reshape(len(matrix), scales.shape[1], -1) - zeros[..., None]
    result = (levels * scales).reshape(matrix.shape).astype(np.float32)
    result = rotated(result, rotation(mixed).T) if mixed else result
    result = result if scale is None else result / fit.by_column(scale)
    if apart is not None:
        result[:, apart] = matrix[:, apart]
    return result


@pytest.mark.parametrize(("form", "layer"), SUITED)
def test_a_form_is_the_float_graph_on_its_decoded_weights(form, layer, monkeypatch):
    body, shape, sizes = LAYERS[layer]
    gains = GAINS[:, None] if len(shape) == 3 else GAINS
    gains = 1 if layer == "window" else gains  # fixed scales come with no equaliser
    samples = [{"x": (feed["x"] + 1) * gains} for feed in feeds(shape=sizes, count=600 if layer == "Gemm" else 4)]
    if layer == "Gemm":
        samples = [{"x": np.concatenate([feed["x"] for feed in samples[start::4]])} for start in range(4)]
        monkeypatch.setattr("onnxgraft.precision.integers.following_the_level", lambda _: set())
    text = f"(float{list(samples[0]['x'].shape)} x) => (float[] y) {{ {body} }}"
    model, encodings, encode = with_weights(text, w=shape, b=(256,)), [], Encoder.encoded
    monkeypatch.setattr(Cpu, "forms", {"int4" if "int4" in form else "int8": (form,)})
    monkeypatch.setattr(
        Encoder, "encoded", lambda *given: encodings.append((given[1], encode(*given))) or encodings[-1][1]
    )
    request = Request("int4" if "int4" in form else "int8", samples, 0.9)
    outcome = quantizing.quantize_model(onnxgraft.Model.from_proto(model), request)
    assert outcome.forms == {form: 1}

    (fit, encoded), (w, b) = encodings[-1], map(onnx.numpy_helper.to_array, model.graph.initializer)
    matrix = (w.T if layer == "MatMul" else w).reshape(256, -1)
    rounded = decoded(fit, encoded, matrix)
    bias = b + (matrix - rounded) @ fit.by_column(fit.channels.mean)
    plain = with_weights(text, w=rounded.T if layer == "MatMul" else rounded.reshape(shape), b=bias.astype(np.float32))
    expected, result = run(plain, samples[0])[0], outcome.model.to_proto()
    assert np.linalg.norm(rounded - matrix) < (0.3 if "int4" in form else 0.06) * np.linalg.norm(matrix)
    assert np.linalg.norm(run(result, samples[0])[0] - expected) < ROUNDING.get(form, 0.04) * np.linalg.norm(expected)
    assert np.linalg.norm(optimised_run(result, samples[:1])[0] - expected) < 0.04 * np.linalg.norm(expected)


@pytest.mark.parametrize("has_zero_point", [False, True])
@pytest.mark.parametrize("block", [(1, ALL), (1, 32), (ALL, ALL), (4, 16)])
@pytest.mark.parametrize("bits", [4, 8])
def test_one_scheme_for_every_granularity(bits, block, has_zero_point):
    scheme, matrix = Scheme(bits, block, has_zero_point), noise("w", (8, 64), np.float32) + 1
    codes = scheme.rounded(matrix, grid := scheme.grid(matrix))
    assert grid.scales.shape == (8 // (block[0] or 8), 64 // (block[1] or 64))
    assert scheme.limits[0] <= codes.min() < codes.max() <= scheme.limits[1]
    assert abs(scheme.decoded(codes, grid) - matrix).mean() < 0.3 * abs(grid.scales).max()


@pytest.mark.parametrize("channels", [3, 8])
def test_rounding_errors_cancel_within_a_window(channels):
    scheme, matrix = Scheme(8, is_paired=True), np.random.default_rng(0).uniform(0, 1, (64, 9 * channels))
    grid = scheme.grid(matrix)
    plain, codes = scheme.rounded(matrix, grid), scheme.rounded_by_window(matrix, grid, feedback_in((3, 3), 0.8))
    # What a picture of one colour would give.
    before, after = ((scheme.decoded(x, grid) - matrix).reshape(64, 9, -1).sum(1).std() for x in (plain, codes))
    assert after < 0.6 * before
    assert np.abs(codes[:, :-1:2].astype(int) + codes[:, 1::2]).max() <= 128
    assert np.array_equal(scheme.rounded_by_window(matrix, grid, feedback_in((3, 3), 0)), plain)
