from pathlib import Path

import onnx

from tests.io.samples import scale_of, weighted
from tests.outlining.test_compress import transformer
from tests.support.manual import DOCS, run_examples


def test_the_examples_of_compress(cli):
    onnx.save(transformer(3), "model.onnx")
    assert f"```text\n{cli('show', 'model.onnx').out}```" in (DOCS / "compress.md").read_text("utf-8")
    assert run_examples("compress.md", cli) == 5
    assert len(onnx.load("flat.onnx").graph.node) == len(transformer(3).graph.node)


def test_the_examples_of_files(cli):
    onnx.save(weighted(2), "model.onnx")
    assert run_examples("files.md", cli) == 1
    assert (scale_of("model.onnx"), scale_of("copy.onnx"), Path("copy.onnx.data").exists()) == (2, 2, True)
