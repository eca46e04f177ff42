"""Telling the kinds of Kaldi file apart, by their content."""

import contextlib
import re
import zlib
from pathlib import Path
from typing import TypeAlias

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.io.kaldi import Reader, opened, quoted
from onnxgraft.io.signatures import HEAD_BYTES, describe_lookalike
from onnxgraft.ir import Array
from onnxgraft.kaldi.formats.nnet1 import NNET1, Nnet1
from onnxgraft.kaldi.formats.nnet2 import Nnet2
from onnxgraft.kaldi.formats.nnet3 import Nnet3
from onnxgraft.kaldi.formats.transitions import read_transition_model

Nnet: TypeAlias = Nnet1 | Nnet2 | Nnet3


def is_kaldi_file(path: Path) -> bool:
    """By its first bytes."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(4096)
    with contextlib.suppress(zlib.error):
        head = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(head, 4096)  # if it is gzipped
    tags = "|".join(["Nnet3?", "TransitionModel", *NNET1]).encode()
    return bool(re.match(rb"(?i)\0B|(\xef\xbb\xbf)?\s*<(%s)>" % tags, head))


def read_nnet(reader: Reader) -> Nnet:
    acoustic = reader.accept("<TransitionModel>")
    if acoustic:
        read_transition_model(reader)
    if reader.accept("<Nnet3>"):
        return Nnet3(reader, acoustic=acoustic)
    enclosed = reader.accept("<Nnet>")
    if enclosed and (acoustic or reader.peek() == "<NumComponents>"):
        return Nnet2(reader, acoustic=acoustic)
    if acoustic:
        found = reader.peek()
        if found in ("<DIMENSION>", "<SGMM>"):
            reader.fail("this is a GMM model, which holds no neural network")
        if not found:
            reader.fail("no network follows the transition model: the file is cut short, or goes with an nnet1 .nnet")
        reader.fail(f"expected a network after the transition model, found {quoted(found)}")
    if enclosed or reader.peek().lower() in (f"<{name.lower()}>" for name in NNET1):
        return Nnet1(reader, enclosed=enclosed)
    raise GraftError(f"not a Kaldi network: {_describe(reader)}")


def priors_of(nnet: Nnet) -> Array | None:
    """Raw networks and chain models have none."""
    return nnet.priors if nnet.priors is not None and nnet.priors.size else None


def read_priors(path: Path) -> Array | None:
    """Those of any `.mdl`, with or without a network."""
    with opened(path) as reader, np.errstate(all="ignore"):
        reader.expect("<TransitionModel>")
        read_transition_model(reader)
        if reader.accept("<Nnet3>"):
            return priors_of(Nnet3(reader, acoustic=True))
        return priors_of(Nnet2(reader, acoustic=True)) if reader.accept("<Nnet>") else None


def _describe(reader: Reader) -> str:
    head = reader.data[:HEAD_BYTES]
    if reader.peek() in ("<DiagGMM>", "<FullGMM>", "<DIMENSION>"):
        return "it is a GMM model"
    if re.match(rb"\x08[\x01-\x1f][\x12-\x42]|\s*<\s*ir_version", head):
        return "it is an ONNX model already"
    if not reader.binary and (lookalike := describe_lookalike(head)):
        return lookalike
    if re.search(rb"(?m)^\s*(input-node|component|input) .*=", reader.data[:4096]):
        return "it is a config file without weights; give the trained model, such as final.mdl"
    return f"it starts with {quoted(reader.peek())}, not <Nnet3>, <Nnet> or <TransitionModel>"
