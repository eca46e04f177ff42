import json

import onnx
import pytest

from onnxgraft import GraftError
from onnxgraft.kaldi import Stream
from tests.kaldi.cases import ALL, assert_close, streamed
from tests.support.oracle import graphs

CANNOT_STREAM = {
    "nnet1_rare_components": "BlstmProjected.*backward",
    "nnet3_blstm": "blstm2-backward.*backward",
    "nnet3_blstm_t2": "blstm2-backward.*backward",
    "nnet3_xvector": "stats-pooling.*whole utterance",
    "nnet3_xvector_short": "stats-pooling.*whole utterance",
}


@pytest.mark.parametrize("case", ALL, ids=str)
def test_whole_utterances_match_kaldi(case):
    model = case.convert()
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for graph in graphs(model.graph) for node in graph.node} == {""}
    assert model.graph.output[0].name == case.options.get("output_node", "output")
    case.check(model)
    facts = json.loads(model.metadata_props[0].value)
    assert facts["output_dim"] == case.expected.shape[-1]
    if "context" in case.spec and case.result == "expected.npy":
        assert [facts["left_context"], facts["right_context"]] == case.spec["context"]


@pytest.mark.parametrize("case", [case for case in ALL if case.result == "expected.npy"], ids=str)
def test_streams_match_kaldi_or_are_refused(case):
    if cause := CANNOT_STREAM.get(case.folder.name):
        with pytest.raises(GraftError, match=cause):
            case.convert(streaming=True)
        return
    for size in (1, 20):
        model = case.convert(streaming=True, frames_per_chunk=size)
        assert_close(streamed(Stream(model), case.features, case.ivector, seed=size), case.expected)
    onnx.checker.check_model(model, full_check=True)
