import math

import numpy as np
import pytest

from onnxgraft.measuring.distance import Distance


def distance(*pairs):
    result = Distance()
    for expected, got in pairs:
        result.add(np.array(expected), np.array(got))
    return result


def test_runs_are_pooled():
    found = distance(([[3.0, 0.0]], [[3.0, 1.0]]), ([[0.0, 4.0]], [[2.0, 2.0]]))
    assert found.relative_error == pytest.approx(3 / 5)
    assert found.cosine == pytest.approx(17 / 5 / math.sqrt(18))
    assert (found.same_best, found.share_changed) == (0.5, 0.75)


@pytest.mark.parametrize(
    ("expected", "got", "error"),
    [
        ([-np.inf, np.nan, 2.0], [-np.inf, np.nan, 1.0], 0.5),
        ([1.0, 2.0], [np.nan, 2.0], math.inf),
        ([0.0], [0.0], 0),
        ([0.0], [1.0], math.inf),
        ([], [], 0),
    ],
)
def test_special_values(expected, got, error):
    assert distance((expected, got)).relative_error == error
