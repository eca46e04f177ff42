import inspect

import numpy as np
import onnx
import pytest

import onnxgraft
from onnxgraft import GraftError, optimize
from tests.support.oracle import parse

MODEL = parse("(float[b,w] x) => (float[b,w] y) { y = Neg(x) }")
JOBS = [job for name in onnxgraft.__all__ if (job := getattr(onnxgraft, name)).__module__.startswith("onnxgraft.jobs")]


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.__name__)
def test_no_wrong_argument_raises_anything_but_a_graft_error(job, tmp_path):
    names = list(inspect.signature(job).parameters)
    second = {"merge": MODEL, "compare": MODEL, "run": {"x": np.ones((1, 1), np.float32)}}
    models = [MODEL, second[job.__name__]] if job.__name__ in second else [MODEL]
    models = [tmp_path, tmp_path / "out"] if job is onnxgraft.quantize_folder else models
    onnx.save(MODEL, tmp_path / "model.onnx")
    for wrong in (object(), [object()], {"b": object()}, 1j):
        with pytest.raises(GraftError):
            job(wrong, *models[1:])
        for name in names[1 + (job.__name__ in ("compare", "run", "quantize_folder")) :]:
            with pytest.raises(GraftError):
                job(*models, **{name: wrong})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: optimize(MODEL, opset="x"), "`opset` must be an integer or None, not 'x'"),
        (lambda: optimize(MODEL, dims={"b": "1"}), "a mapping of strings to integers or None, not {'b': '1'}"),
        (lambda: optimize(MODEL, input_shapes={"x": "12"}), "`input_shapes` must be"),
        (lambda: onnxgraft.load(MODEL), "Model.from_proto"),
        (lambda: onnxgraft.load(3), "`path` must be a string or a path, not 3"),
        (lambda: onnxgraft.Model.from_proto("m.onnx"), "not str"),
        (lambda: onnxgraft.Model.from_proto(MODEL).save(None), "`path` must be"),
    ],
)
def test_the_message_says_what_is_wanted(call, message):
    with pytest.raises(GraftError) as refusal:
        call()
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    "options",
    [
        {"input_shapes": {"x": (None, 3)}},
        {"input_shapes": {"x": np.array([-1, 3])}, "skip": "share-nodes", "check": 0},
        {"dims": {"w": np.int64(3)}, "skip": (name for name in ["share-nodes"])},
    ],
)
def test_what_is_as_good_as_the_declared_type(options):
    [x] = optimize(onnxgraft.Model.from_proto(MODEL), **options).graph.inputs
    assert str(x.known) == "float[b, 3]"
