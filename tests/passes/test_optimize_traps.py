import onnx
import pytest

import onnxgraft
from tests.support import traps
from tests.support.oracle import assert_same, operators, session


@pytest.mark.parametrize("path", sorted((traps.TRAPS / "optimize").glob("*.onnxtxt")), ids=lambda path: path.stem)
def test_trap(path):
    model, spec = traps.read_model(path), traps.read_spec(path.with_suffix(".json"))
    result = onnxgraft.optimize(model)

    onnx.checker.check_model(result)
    weights = {tensor.name for tensor in model.graph.initializer} if model.ir_version < 4 else set()
    assert list(result.graph.input) == [value for value in model.graph.input if value.name not in weights]
    assert result.graph.output == model.graph.output
    assert (result.metadata_props, result.doc_string) == (model.metadata_props, model.doc_string)
    assert result.ByteSize() <= spec.get("max_bytes", model.ByteSize() + 4096)
    assert len(operators(result)) <= spec.get("max_nodes", len(operators(onnxgraft.expand(model))))
    assert all(operators(result).count(op) >= least for op, least in spec.get("keep_ops", {}).items())
    assert onnxgraft.optimize(result) == result

    before, after = session(model), session(result)
    for feed in traps.feeds(spec):
        for output, expected, got, again in zip(
            model.graph.output, before(feed), after(feed), after(feed), strict=True
        ):
            if output.name in spec.get("random_outputs", ()):
                assert got.shape == expected.shape
                assert (got != again).any()
            else:
                assert_same(got, expected, spec.get("exact", False))
