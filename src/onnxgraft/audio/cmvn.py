"""Reading the statistics by which features are normalised: Kaldi's CMVN statistics, or FunASR's `am.mvn`."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.io.kaldi import Reader, opened
from onnxgraft.ir import Array

# Kaldi's.
VARIANCE_FLOOR = 1e-20


class Cmvn(NamedTuple):
    """`(features + shift) * scale`"""

    shift: Array
    scale: Array


def read_cmvn(path: Path, *, norm_vars: bool) -> Cmvn:
    with opened(path) as reader, np.errstate(all="ignore"):
        cmvn = _from_layers(reader) if reader.accept("<Nnet>") else _from_statistics(reader, norm_vars)
        if len(cmvn.shift) != len(cmvn.scale) or not np.isfinite(np.array(cmvn, np.float32)).all():
            raise GraftError("its means and variances differ in number, or are not finite: the file is damaged")
    return cmvn


def _from_statistics(reader: Reader, norm_vars: bool) -> Cmvn:
    if not re.match(r"\[|[FD]M$", reader.peek()):
        raise GraftError(
            "this is neither one matrix of Kaldi's CMVN statistics nor an am.mvn; "
            "to make one of a table of speakers, use Kaldi's matrix-sum"
        )
    stats = reader.matrix().astype(np.float64)
    if len(stats) != 2 or stats[0, -1] < 1:
        raise GraftError(f"CMVN statistics have two rows, and a count at the end of the first; these have {len(stats)}")
    mean, square = stats[:, :-1] / stats[0, -1]
    return Cmvn(-mean, np.maximum(square - mean**2, VARIANCE_FLOOR) ** -0.5 if norm_vars else np.ones_like(mean))


def _from_layers(reader: Reader) -> Cmvn:
    """An `am.mvn` is a network in the format of nnet1."""
    if reader.peek() == "<Splice>" and _layer(reader, "<Splice>").tolist() != [0]:
        reader.fail("its <Splice> must be [ 0 ]; to stack frames, give lfr_m")
    cmvn = Cmvn(_layer(reader, "<AddShift>"), _layer(reader, "<Rescale>"))
    reader.expect("</Nnet>")
    return cmvn


def _layer(reader: Reader, tag: str) -> Array:
    reader.expect(tag)
    reader.separate_integers(2)
    if reader.accept("<LearnRateCoef>"):
        reader.real()
    vector = reader.vector()
    reader.accept("<!EndOfComponent>")
    return vector
