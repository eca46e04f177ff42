import copy
import functools
import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import onnxgraft
from onnxgraft import GraftError, GraftWarning
from onnxgraft.precision.probing import bounded_mean
from onnxgraft.precision.scheme import Scheme
from tests.precision.models import error_of, feeds, perceptron
from tests.support.exports import save_tokenizer, sentences
from tests.support.llama import _LAYER, _START, VOCABULARY, llama, probabilities
from tests.support.oracle import noise, operators

MODEL = llama()
IDS = np.random.default_rng(0).integers(0, VOCABULARY, (3, 40))


@functools.cache
def quantized(**options):
    return onnxgraft.quantize(MODEL, **options)


def loaded(model, level=ort.GraphOptimizationLevel.ORT_ENABLE_ALL, saved=""):
    options = ort.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath, options.log_severity_level = level, saved, 4
    return ort.InferenceSession(model.SerializeToString(), options)


def moved(model, ids=IDS, **how):
    return np.abs(probabilities(loaded(MODEL), ids) - probabilities(loaded(model, **how), ids)).sum(-1).mean() / 2


def test_more_bytes_give_less_error_and_are_used():
    sizes = (560_000, 700_000, 920_000)
    results = [quantized(to="int4", max_size=size) for size in sizes]
    assert all(0.9 * size < result.ByteSize() <= size for size, result in zip(sizes, results, strict=True))
    errors = list(map(moved, results))
    assert errors[0] > 1.2 * errors[1] > 1.5 * errors[2] > 0
    assert moved(results[0], level=ort.GraphOptimizationLevel.ORT_DISABLE_ALL) == pytest.approx(errors[0], rel=0.1)


def test_the_same_call_gives_the_same_bytes():
    assert onnxgraft.quantize(MODEL, to="int4", max_size=560_000) == quantized(to="int4", max_size=560_000)


def test_a_budget_needs_no_feed():
    assert 0.005 < moved(quantized(to="int4", max_error=0.03)) < 0.04


def test_what_cannot_be_met_says_what_can():
    with pytest.raises(GraftError, match=r"smaller than [45]\d\d,\d\d\d bytes") as refusal:
        quantized(to="int4", max_size=100_000)
    assert str(copy.copy(refusal.value)) == str(refusal.value)  # as a pool of processes hands it on
    with pytest.raises(GraftError, match=r"the error can be kept to [\d.]+%, .* and not to 0.10%") as refusal:
        quantized(to="int4", max_size=560_000, max_error=0.001)
    named = float(re.search(r"[\d.]+", str(refusal.value))[0]) / 100
    assert quantized(to="int4", max_size=560_000, max_error=named).ByteSize() <= 560_000


def test_it_is_fused_and_stays_small_once_loaded(tmp_path):
    result = quantized(to="int4", max_size=560_000)
    counts = Counter(operators(result))
    assert (counts["Attention"], counts["RotaryEmbedding"], counts["RMSNormalization"]) == (2, 4, 5)
    assert counts["DequantizeLinear"] < 2 * 7 + 3
    assert (result.graph.input, result.graph.output) == (MODEL.graph.input, MODEL.graph.output)
    loaded(result, saved=str(path := tmp_path / "loaded.onnx"))
    floats = [x for x in onnx.load(path).graph.initializer if x.data_type == onnx.TensorProto.FLOAT]
    assert max(np.prod(x.dims) for x in floats) < 128 * 128


def test_tokens_are_looked_up_as_they_were():
    result, edges = quantized(to="int4", max_size=920_000), [0, 319, 320, 1343, 1344, VOCABULARY - 1]
    assert moved(result, np.array([edges, [x - VOCABULARY for x in edges]])) < 0.05
    for token in (VOCABULARY, -VOCABULARY - 1):
        with pytest.raises(Exception, match="out of data bounds"):
            probabilities(loaded(result), np.array([[1, 2, 3, token]]))


@pytest.mark.parametrize("has_text", [False, True])
def test_the_summary_of_a_folder(cli, has_text):
    Path("llama").mkdir()
    onnx.save(llama(), "llama/model.onnx", save_as_external_data=True, location="model.onnx_data")
    save_tokenizer("llama")
    Path("a.txt").write_text("\n".join(sentences(4)))
    words = [
        "quantize",
        "llama",
        "-o",
        "small",
        "--to",
        "int4",
        "--max-size",
        "0.6 MB",
        *["--feed", "a.txt"] * has_text,
    ]
    out = cli(*words).out
    assert all(row in out for row in ("KL divergence", "Perplexity", "Same best token", "Tokens a second"))
    assert (
        f"Used {'4 samples, and for rounding also 4,096' if has_text else '1,024'} tokens that the model wrote" in out
    )
    figures = json.loads(cli(*words, "--json").out)["models"]["model.onnx"]
    assert figures["after"]["bytes"] == sum(file.stat().st_size for file in Path("small").glob("model.*")) <= 600_000
    assert figures["error"] ** 2 < figures["divergence"] < 10 * figures["error"] ** 2


def test_a_model_that_cannot_write_is_quantised_without_a_text(monkeypatch):
    broken = llama()
    [gain] = (tensor for tensor in broken.graph.initializer if tensor.name == "gain")
    gain.raw_data = np.full(128, np.nan, np.float32).tobytes()
    with pytest.warns(GraftWarning, match="cannot write a text of its own"):
        assert onnxgraft.quantize(broken, to="int4").ByteSize() < 600_000
    monkeypatch.setattr("onnxgraft.precision.quantizing.has_runtime", lambda: False)
    assert moved(onnxgraft.quantize(MODEL, to="int4", max_size=700_000)) < 0.1


@pytest.mark.parametrize("feed", [None, feeds()], ids=["no feed", "feed"])
@pytest.mark.parametrize(
    ("to", "size", "error"), [("int4", 110_000, 0.1), ("int8", 210_000, 0.012), ("float16", 400_000, 0.001)]
)
def test_any_model_takes_a_size(to, size, error, feed):
    result = onnxgraft.quantize(perceptron(), to=to, feed=feed, max_size=size)
    assert (0.9 * size < result.ByteSize() <= size, error_of(result, perceptron(), feeds(seed="x")) < error) == (
        True,
        True,
    )


def test_searched_scales_lower_the_error():
    scheme, matrix = Scheme(4, (1, 32), has_zero_point=True), noise("w", (64, 128), np.float32)
    ways = (scheme.rounded(matrix, grid := scheme.grid(matrix)), grid), scheme.rounded_in_blocks(matrix, None)
    plain, searched = (np.linalg.norm(scheme.decoded(*way) - matrix) for way in ways)
    assert searched < 0.97 * plain


def test_a_tight_budget_takes_floats_only_where_it_must():
    for options in ({}, {"max_size": 3_000_000}):
        result = quantized(to="int4", max_error=0.008, **options)
        assert (result.ByteSize() < 0.9 * MODEL.ByteSize(), moved(result) < 0.01) == (True, True)


def test_mixed_channels_and_huge_ones_are_undone_exactly(monkeypatch):
    monkeypatch.setattr("onnxgraft.precision.equalizing._LEAST_TO_MIX", 0)
    monkeypatch.setattr("onnxgraft.precision.observing._MASSIVE", 1.3)
    result = onnxgraft.quantize(MODEL, to="int8", max_size=1_100_000)
    names = [tensor.name for tensor in result.graph.initializer]
    assert (any("rotation" in name for name in names), any("apart" in name for name in names)) == (True, True)
    assert moved(result) < 0.02
    # OpenVINO would compute wrongly.
    assert not [node for node in result.graph.node if node.op_type == "Transpose" and "rotation" in node.input[0]]


def test_the_least_size_that_a_folder_names_can_be_met(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("llama").mkdir()
    onnx.save(MODEL, "llama/model.onnx")
    with pytest.raises(GraftError, match=r"^llama: .* smaller than [\d,]+ bytes") as refusal:
        onnxgraft.quantize_folder("llama", "small", to="int4", max_size=100_000)
    least = int(re.sub(r"\D", "", str(refusal.value)))
    onnxgraft.quantize_folder("llama", "small", to="int4", max_size=least)
    assert least - 100 < Path("small/model.onnx").stat().st_size <= least


def test_mixed_weights_of_4_bits_need_no_zero_points(monkeypatch):
    plain = moved(quantized(to="int4", max_size=560_000))
    monkeypatch.setattr("onnxgraft.precision.equalizing._LEAST_TO_MIX", 0)
    result = onnxgraft.quantize(MODEL, to="int4", max_size=560_000)
    kinds = {x.name: x.data_type for x in result.graph.initializer if x.name.endswith((".codes", ".zeros"))}
    assert onnx.TensorProto.INT4 in kinds.values()
    assert all(name.startswith("table") for name in kinds if name.endswith(".zeros"))
    assert moved(result) < 1.2 * plain
    assert moved(result, level=ort.GraphOptimizationLevel.ORT_DISABLE_ALL) < 1.2 * plain


def test_a_signed_scale_gives_the_larger_end_the_spare_code():
    scheme, matrix = Scheme(4, (1, 4)), np.float32([[8, -7, 1, 0, -16, 14, 2, 0]])
    assert (scheme.decoded(scheme.rounded(matrix, grid := scheme.grid(matrix)), grid) == matrix).all()


def test_what_the_rows_of_a_table_have_in_common_costs_no_codes(monkeypatch):
    model, common = llama(), np.zeros((VOCABULARY, 1), np.float32)
    [table] = (tensor for tensor in model.graph.initializer if tensor.name == "table")
    rows, common[VOCABULARY // 3 // 64 * 64 :] = onnx.numpy_helper.to_array(table), 1
    table.raw_data = (rows + common * noise("common", rows.shape[1:], np.float32) / 4).tobytes()

    def error():
        results = model, onnxgraft.quantize(model, to="int4", max_size=560_000)
        expected, got = (np.log(probabilities(loaded(one), IDS % 2000 + 2000)[..., 2000:]) for one in results)
        return np.std(got - expected, -1).mean()

    centred = error()
    monkeypatch.setattr("onnxgraft.precision.vocabulary._LEAST_IN_COMMON", 1)
    assert centred < 0.3 * error()


@pytest.mark.parametrize("names", ["", "position_ids", "past"])
def test_a_model_with_a_batch_of_one_is_probed_text_by_text(names):
    model = llama()
    for value in (value for value in (*model.graph.input, *model.graph.output) if value.name.startswith(names)):
        value.type.tensor_type.shape.dim[0].dim_value = 1
    single, batched = onnxgraft.quantize(model, to="int4", max_size=700_000), quantized(to="int4", max_size=700_000)
    assert moved(single, IDS[:1]) == pytest.approx(moved(batched, IDS[:1]), rel=0.25)


def test_caches_of_unequal_lengths_fail():
    feed = {"input_ids": [[5]], "attention_mask": [[1] * 4], "position_ids": [[3]]}
    session = loaded(quantized(to="int4", max_size=560_000))
    feed |= {x.name: np.zeros((1, 4, 3 - (".1." in x.name), 32), np.float32) for x in session.get_inputs()[3:]}
    with pytest.raises(Exception, match="Attention"):
        session.run(None, feed)


@pytest.mark.parametrize(("harms", "mean"), [([1, 2, 3], 2), ([1, 1, 1, 1000], 2.75), ([0, 0, 0, 4], 1), ([0, 0], 0)])
def test_one_text_counts_only_so_much(harms, mean):
    assert bounded_mean(np.array(harms)) == mean


def test_a_row_of_zeros_stays_one():
    model = llama()
    [table] = (tensor for tensor in model.graph.initializer if tensor.name == "table")
    rows = onnx.numpy_helper.to_array(table) + noise("common", (128,), np.float32) / 4
    rows[3000] = 0
    table.raw_data = rows.tobytes()
    result, padding = onnxgraft.quantize(model, to="int4", max_size=560_000), np.full((1, 5), 3000)
    np.testing.assert_allclose(probabilities(loaded(result), padding), 1 / VOCABULARY, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:.*never ran on the feed")
def test_mixed_weights_of_4_bits_serve_both_branches(monkeypatch):
    branches = """later# = Greater(start, zero)  down# = If(later#) <
        then_branch = a () => (float[batch,length,128] then#) { then# = MatMul(opened#, wd#) },
        else_branch = b () => (float[batch,length,128] else#) { all# = MatMul(opened#, wd#)  else# = Neg(all#) }>"""
    monkeypatch.setattr("tests.support.llama._LAYER", _LAYER.replace("down# = MatMul(opened#, wd#)", branches))
    plain = onnxgraft.quantize(model := llama(1), to="int4", max_size=440_000)
    monkeypatch.setattr("onnxgraft.precision.equalizing._LEAST_TO_MIX", 0)
    mixed = onnxgraft.quantize(model, to="int4", max_size=440_000)
    assert onnx.TensorProto.INT4 in {x.data_type for x in mixed.graph.initializer if x.name == "wd0.codes"}
    expected, *results = (probabilities(loaded(one), IDS) for one in (model, plain, mixed))
    before, after = (np.abs(got - expected).mean() for got in results)
    assert after < 1.2 * before


def test_logits_of_the_last_token_alone_make_an_ordinary_model():
    model = llama(1)
    model.graph.node[-1].output[0] = "all"
    model.graph.node.append(onnx.helper.make_node("Gather", ["all", "minus"], ["logits"], axis=1))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(-1), "minus"))
    del model.graph.output[0].type.tensor_type.shape.dim[1]
    assert onnxgraft.quantize(model, to="int4").ByteSize() < 0.25 * model.ByteSize()


def figures_of(cli, model, length, past, **masks):
    onnx.save(model, "model.onnx")
    Path("feed").mkdir(exist_ok=True)
    caches = {x.name: noise(x.name, (1, 4, past, 32), np.float32) for x in model.graph.input[3:]}
    for number, ids in enumerate(IDS[:, None, :length]):
        np.savez(f"feed/{number}", input_ids=ids, position_ids=past + np.arange(length)[None], **caches, **masks)
    words = "quantize", "model.onnx", "-o", "small.onnx", "--feed", "feed"
    assert "nan" not in cli(*words).out
    return json.loads(cli(*words, "--json").out)


def renamed(model, old, new):
    for node in model.graph.node:
        node.input[:] = [new if name == old else name for name in node.input]
    return model


def test_a_cache_of_a_fixed_length_makes_an_ordinary_model(cli):
    model = llama(1)
    for value in model.graph.input[3:]:
        value.type.tensor_type.shape.dim[2].dim_value = 15
    figures = figures_of(cli, model, 5, 15, attention_mask=np.ones((1, 20), int))
    assert (figures["divergence"], 0 < figures["error"] < 0.05) == (None, True)


def test_a_mask_of_four_axes_makes_an_ordinary_model(cli):
    model = renamed(llama(1), "mask", "attention_mask")
    model.graph.input[1].CopyFrom(onnx.helper.make_tensor_value_info("attention_mask", 1, ["batch", 1, "q", "k"]))
    mask = np.triu(np.full((1, 1, 12, 12), -1e9, np.float32), 1)
    figures = figures_of(cli, onnxgraft.prune(model), 12, 0, attention_mask=mask)
    assert (figures["divergence"], 0 < figures["error"] < 0.05) == (None, True)


def test_samples_of_one_token_have_no_perplexity(cli):
    figures = figures_of(cli, llama(1), 1, 5, attention_mask=np.ones((1, 6), int))
    assert (figures["after"]["perplexity"], figures["divergence"] > 0) == (None, True)


def test_padding_is_known_by_a_mask_of_any_usual_name(cli):
    model, mask = renamed(llama(1), "attention_mask", "attn_mask"), np.int64([[1] * 6 + [0] * 6])
    model.graph.input[1].name = "attn_mask"
    padded, plain = figures_of(cli, model, 12, 0, attn_mask=mask), figures_of(cli, model, 6, 0, attn_mask=mask[:, :6])
    assert padded["before"]["perplexity"] == pytest.approx(plain["before"]["perplexity"], rel=1e-4)


def test_a_size_holds_under_the_longest_name(cli):
    onnx.save(perceptron(), "model.onnx")
    words = "quantize", "model.onnx", "-o", "x" * 240 + ".onnx", "--external-data", "--max-size"
    least = re.search(r"than ([\d,]+) bytes", cli(*words, "1kB").err)[1].replace(",", "")
    cli(*words, least)
    assert sum(file.stat().st_size for file in Path().glob("xxx*")) <= int(least)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("has_runtime", [True, False])
@pytest.mark.parametrize("names", [("length", "past", "total"), ("past", "total"), ("length", "total")])
def test_axes_may_share_a_name_and_not_their_size(names, has_runtime, monkeypatch):
    monkeypatch.setattr("onnxgraft.precision.quantizing.has_runtime", lambda: has_runtime)
    # The mask counts from the cache, as transformers does.
    sizes = """before = Shape<start=2, end=3>("past_key_values.0.key")  length = Shape<start=1>(input_ids)
        total = Add(before, length)\n"""
    monkeypatch.setattr("tests.support.llama._START", re.sub("total = Shape.*\n", sizes, _START))
    model = llama()
    for size in (
        size for value in (*model.graph.input, *model.graph.output) for size in value.type.tensor_type.shape.dim
    ):
        if size.dim_param in names:
            size.dim_param = "sequence"
    assert moved(onnxgraft.quantize(model, to="int8", max_size=1_100_000)) < 0.02


@pytest.mark.filterwarnings("error")
def test_a_fixed_state_may_stand_beside_the_caches():
    model, kind = llama(1), (onnx.TensorProto.FLOAT, ["batch", 128, 3])
    model.graph.input.append(onnx.helper.make_tensor_value_info("past_conv.0", *kind))
    model.graph.output.append(onnx.helper.make_tensor_value_info("present_conv.0", *kind))
    model.graph.node.append(onnx.helper.make_node("Relu", ["past_conv.0"], ["present_conv.0"]))
    assert "Attention" in operators(onnxgraft.quantize(model, to="int4", max_error=0.13))


@pytest.mark.filterwarnings("error")
def test_a_batch_may_be_called_like_a_length():
    model = llama(1)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "num_seqs"
    assert onnxgraft.quantize(model, to="int4", max_error=0.13).graph.input == model.graph.input
