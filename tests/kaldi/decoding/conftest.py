import shutil
from pathlib import Path

import kaldiio
import onnx
import pytest

from onnxgraft import kaldi
from tests.kaldi.decoding.graphs import CASES, SCORES, TRANSITIONS

COPY = "<Nnet3>\ninput-node name=input dim=6\noutput-node name=output input=input\n\n<NumComponents> 0\n</Nnet3>\n"


@pytest.fixture(autouse=True)
def files(cli):
    """The graphs, their scores, and a network that passes those on."""
    shutil.copytree(CASES, ".", dirs_exist_ok=True)
    shutil.copy(TRANSITIONS, ".")
    kaldiio.save_ark("scores.ark", SCORES)
    Path("copy.raw").write_text(COPY)
    onnx.save(kaldi.convert("copy.raw"), "copy.onnx")
    onnx.save(kaldi.convert("copy.raw", streaming=True), "live.onnx")


@pytest.fixture
def transcribe(cli):
    def call(graph, *arguments, model="copy.onnx"):
        flags = ["--graph", graph, "--transitions", "final.mdl", "--acoustic-scale=1", "--beam=30"]
        return cli("transcribe", model, *flags, *arguments)

    return call
