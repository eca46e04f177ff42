import json

import numpy as np
import onnx
import pytest

import onnxgraft
from onnxgraft import GraftError
from onnxgraft.kaldi import Stream
from tests.kaldi.cases import assert_close, case, streamed
from tests.support.oracle import session

LSTM = case("nnet3_tdnn_lstm")


@pytest.fixture(scope="module")
def model():
    return LSTM.convert(streaming=True, frames_per_chunk=1)


def description(model):
    return json.loads({entry.key: entry.value for entry in model.metadata_props}["onnxgraft.streaming"])


@pytest.mark.parametrize(
    ("name", "asked", "size"), [("nnet3_tdnn_lstm", None, 51), ("nnet3_descriptors", 13, 24), ("nnet1_dnn", None, 50)]
)
def test_chunks_are_rounded_up_to_the_subsampling_and_the_modulus(name, asked, size):
    assert description(case(name).convert(streaming=True, frames_per_chunk=asked))["chunk_size"] == size


@pytest.mark.parametrize("name", ["nnet3_tdnn_lstm", "nnet3_tdnn_stats", "nnet1_double_splice"])
def test_the_graph_takes_a_batch_in_pieces_of_any_length_and_keeps_its_delay(name):
    example = case(name)
    model = example.convert(streaming=True)
    run, about, step = session(model), description(model), example.options.get("frame_subsampling_factor", 1)
    state = {p["input"]: np.zeros([2 if n == "batch" else n for n in p["shape"]], p["type"]) for p in about["state"]}
    shapes, frames, parts = [array.shape for array in state.values()], 0, []
    pieces = np.split(example.features, [0, 1, 1, 2, 3, 20, 21, 22, 23, 40, len(example.features)])
    for index, piece in enumerate(pieces):
        inputs = {"input": piece} | ({} if example.ivector is None else {"ivector": example.ivector})
        feed = {key: np.stack([-x, x]) for key, x in inputs.items()} | {"final": np.array([index == len(pieces) - 1])}
        scores, *following = run(feed | state)
        state, frames = dict(zip(state, following, strict=True)), frames + len(piece)
        parts.append(scores[1])
        assert [array.shape for array in following] == shapes
        assert sum(map(len, parts)) * step >= frames - about["delay"]
    assert_close(np.concatenate(parts), example.expected)


def test_a_stream_opens_a_path_or_a_model_and_can_be_used_again(model, tmp_path):
    onnx.save(model, tmp_path / "live.onnx")
    for source in (tmp_path / "live.onnx", str(tmp_path / "live.onnx"), onnxgraft.load(tmp_path / "live.onnx")):
        stream = Stream(source)
        stream.accept(LSTM.features[::-1], LSTM.ivector)
        assert_close(streamed(stream, LSTM.features, LSTM.ivector), LSTM.expected)


def test_an_ivector_holds_until_the_next_and_changes_only_later_scores(model):
    stream = Stream(model)
    first = [stream.accept(LSTM.features[:30], LSTM.ivector), stream.accept(LSTM.features[30:60])]
    count = sum(map(len, first))
    assert_close(np.concatenate(first), LSTM.expected[:count])
    later = np.concatenate([stream.accept(LSTM.features[60:], -LSTM.ivector), stream.finish()])
    assert abs(later - LSTM.expected[count:]).max() > 0.01


def test_an_empty_utterance_has_no_scores(model):
    stream = Stream(model)
    assert stream.finish().shape == (0, 20)
    stream.reset()
    assert stream.accept([], LSTM.ivector).shape == stream.finish().shape == (0, 20)
    with pytest.raises(GraftError, match="call reset"):
        stream.accept(LSTM.features)


@pytest.mark.parametrize(
    ("piece", "ivector", "message"),
    [
        (LSTM.features, None, r"needs an i-vector of the shape \[6\]"),
        (LSTM.features, np.zeros(7), r"shape \[7\], not \[6\]"),
        (LSTM.features[None], LSTM.ivector, r"\[frames, 13\], not \[1, 110, 13\]"),
        ("words", LSTM.ivector, "not an array of numbers"),
    ],
)
def test_a_piece_that_does_not_fit_is_refused_and_changes_nothing(model, piece, ivector, message):
    stream = Stream(model)
    with pytest.raises(GraftError, match=message):
        stream.accept(piece, ivector)
    assert_close(np.concatenate([stream.accept(LSTM.features, LSTM.ivector), stream.finish()]), LSTM.expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2}, "upgrade onnxgraft"), ({"chunk_size": 0}, "damaged"), ({"input": "x"}, "another graph")],
)
def test_metadata_that_cannot_be_followed_is_refused(model, change, message):
    changed = onnxgraft.Model.from_proto(model)
    changed.metadata["onnxgraft.streaming"] = json.dumps(description(model) | change)
    with pytest.raises(GraftError, match=message):
        Stream(changed)


def test_a_whole_utterance_model_is_refused():
    with pytest.raises(GraftError, match="--streaming"):
        Stream(LSTM.convert())
