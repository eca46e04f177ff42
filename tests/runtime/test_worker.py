import os
import signal

import numpy as np
import pytest

import onnxgraft
from onnxgraft import GraftWarning
from onnxgraft.runtime.session import RefusalError, Session
from onnxgraft.runtime.worker import Worker
from tests.precision.models import feeds, perceptron
from tests.support.oracle import operators, parse


def crash(worker):
    os.kill(vars(worker)["_process"].pid, signal.SIGKILL)


def test_a_crash_is_an_error_and_the_next_session_works():
    model, feed = onnxgraft.Model.from_proto(parse("(float[1] x) => (float y) { y = Neg(x) }")), {"x": np.ones(1, "f")}
    session = Session(model, isolated=True)
    crash(vars(session)["_engine"])
    with pytest.raises(RefusalError, match="cannot run the model: it crashed"):
        session.run(feed)
    del session
    assert Session(model, isolated=True).run(feed) == {"y": -1}


def test_quantize_gives_up_the_forms_on_which_the_runtime_crashes(monkeypatch):
    call = Worker.call

    def crashing_on_integers(worker, method, *arguments):
        if method == "load" and any(node.op == "MatMulInteger" for node in onnxgraft.load(arguments[0]).walk()):
            crash(worker)
        return call(worker, method, *arguments)

    monkeypatch.setattr(Worker, "call", crashing_on_integers)
    with pytest.warns(GraftWarning, match="given up: ONNX Runtime cannot load the quantised model: it crashed"):
        result = onnxgraft.quantize(model := perceptron(), feed=feeds())
    assert ("MatMulInteger" in operators(result), result.ByteSize() < 0.6 * model.ByteSize()) == (False, True)
