from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxgraft
from onnxgraft.jobs.running.results import Result, joined
from tests.support.oracle import parse


def test_results_that_are_filled_up_come_with_their_shapes(tmp_path):
    for name, shape in (("a", (2, 3)), ("b", (1, 5))):
        np.savez(tmp_path / name, x=np.ones(shape, np.float32))
    outputs = onnxgraft.run(parse("(float[N,T] x) => (float[N,T] y) { y = Relu(x) }"), tmp_path)
    assert outputs["y"].sum(1).tolist() == outputs["y.shapes"].ravel().tolist() == [3, 3, 5]
    assert list(outputs) == ["y", "y.shapes"]


@pytest.mark.parametrize("files", [((3, 5), (4, 4)), ((4, 4), (3, 5)), ((3, 5), (5, 3))])
def test_those_shapes_hold_for_the_steps_of_several_files(files):
    def of_steps(widths, **others):
        return joined(Result.of({"y": np.ones((1, width)), **others}, False) for width in widths)

    outputs = joined(map(of_steps, files)).with_shapes().arrays()
    assert outputs["y"].sum(1).tolist() == outputs["y.shapes"].ravel().tolist() == [*files[0], *files[1]]
    assert of_steps((3, 5), **{"y.shapes": np.array([7])}).with_shapes().arrays()["y.shapes"].tolist() == [7, 7]


def test_a_file_holds_those_shapes_or_says_that_it_cannot(cli):
    onnx.save(parse("(float[N,T] x) => (float[N,T] y) { y = Relu(x) }"), "m.onnx")
    Path("samples").mkdir()
    for width in (3, 5):
        np.savez(f"samples/{width}", x=np.ones((1, width), np.float32))
    assert "filled up" not in cli("run", "m.onnx", "samples", "-o", "y.npz").err
    assert np.load("y.npz")["y.shapes"].tolist() == [[3], [5]]
    assert "filled up with zeros" in cli("run", "m.onnx", "samples", "-o", "y.npy").err
