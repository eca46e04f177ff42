import numpy as np
import onnx
import pytest

from onnxgraft import GraftError
from tests.kaldi.cases import ALL, assert_close, case, scorer
from tests.support.oracle import run
from tests.support.padding import padded


@pytest.mark.parametrize("case", [case for case in ALL if case.result == "expected.npy"], ids=str)
def test_a_padded_item_gets_what_it_gets_alone(case):
    frames = len(case.features)
    items = [case.features, *(np.resize(case.features, (n, case.features.shape[1])) for n in (frames + 13, 2, 7, 12))]
    batch, lengths = padded(items)
    ivectors = {} if case.ivector is None else {"ivector": np.stack([case.ivector] * len(items))}
    model = case.convert(lengths=True)
    onnx.checker.check_model(model, full_check=True)
    scores, rows = run(model, {"input": batch, "lengths": lengths} | ivectors)
    own = [got[:count] if got.ndim > 1 else got for got, count in zip(scores, rows, strict=True)]
    assert_close(own[0], case.expected)
    alone = scorer(case.convert())
    for item, got in zip(items[1:], own[1:], strict=True):
        assert_close(got, alone(item, case.ivector))


def test_a_stream_has_no_lengths():
    with pytest.raises(GraftError, match="does not go with --streaming"):
        case("nnet3_blstm").convert(lengths=True, streaming=True)
