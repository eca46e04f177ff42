"""Reading an i-vector extractor: the folder `ivector` of a Vosk model."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnxgraft.audio.limits import require_count
from onnxgraft.errors import GraftError
from onnxgraft.io.kaldi import Reader
from onnxgraft.ir import Array
from onnxgraft.kaldi.vosk.cmvn import CmvnOptions, OnlineCmvn
from onnxgraft.kaldi.vosk.files import checked, read_options, reading

_MAX_CONTEXT = 1000


@dataclasses.dataclass(frozen=True)
class Splice:
    left_context: int = 4
    right_context: int = 4

    def __post_init__(self) -> None:
        require_count("--left-context", self.left_context, _MAX_CONTEXT, 0)
        require_count("--right-context", self.right_context, _MAX_CONTEXT, 0)

    @property
    def offsets(self) -> Array:
        return np.arange(-self.left_context, self.right_context + 1, dtype=np.int64)


class Mixture(NamedTuple):
    """Diagonal Gaussians. Their log-likelihoods are `[x, x * x] @ weights + bias`."""

    weights: Array
    bias: Array


class Subspace(NamedTuple):
    """Gaussian g has the mean `means[g] + M[g] @ ivector`, and `(x - mean) @ whitening[g]` has unit variance.

    `bases[g]` is `whitening[g].T @ M[g]`.
    """

    means: Array
    whitening: Array
    bases: Array


class Extractor(NamedTuple):
    cmvn: OnlineCmvn
    splice: Splice
    # From spliced frames to the space of the Gaussians.
    lda_weights: Array
    lda_bias: Array
    mixture: Mixture
    subspace: Subspace

    @property
    def dim(self) -> int:
        return int(self.subspace.bases.shape[2])


def read_extractor(folder: Path, feature_dim: int) -> Extractor:
    cmvn_options = read_options(folder / "online_cmvn.conf", CmvnOptions, ["speaker_frames"])
    cmvn = OnlineCmvn.read(folder / "global_cmvn.stats", feature_dim, cmvn_options)
    splice = read_options(folder / "splice.conf", Splice)
    width = feature_dim * len(splice.offsets)
    with reading(folder / "final.mat") as reader:
        matrix = reader.matrix()
        # A further column is the bias.
        lda = checked(matrix, "the matrix", None, width + (matrix.shape[1] != width))
    with reading(folder / "final.dubm") as reader:
        mixture = read_mixture(reader, len(lda))
    with reading(folder / "final.ie") as reader:
        subspace = read_subspace(reader, len(mixture.bias), len(lda))
    return Extractor(cmvn, splice, lda[:, :width].T, lda[:, width:].sum(axis=1), mixture, subspace)


def read_mixture(reader: Reader, dim: int) -> Mixture:
    reader.expect("<DiagGMM>", "<DiagGMMBegin>")
    if reader.accept("<GCONSTS>"):
        reader.vector()  # Kaldi too computes them anew
    reader.expect("<WEIGHTS>")
    shares = checked(reader.vector(), "<WEIGHTS>", None)
    scaled_means, precisions = (
        checked(reader.matrix(), tag, len(shares), dim) for tag in map(reader.expect, ("<MEANS_INVVARS>", "<INV_VARS>"))
    )
    reader.expect("</DiagGMM>", "<DiagGMMEnd>")
    if shares.min() < 0 or not shares.any() or precisions.min() < 1e-15:
        raise GraftError("a weight or a variance is not positive: the file is damaged")
    # The terms that all Gaussians share cancel in the posteriors.
    bias = np.log(np.maximum(shares, 1e-300)) + (np.log(precisions) - scaled_means**2 / precisions).sum(axis=1) / 2
    return Mixture(np.hstack([scaled_means, -precisions / 2]).T, checked(bias, "the mixture", None))


def read_subspace(reader: Reader, gaussians: int, dim: int) -> Subspace:
    reader.expect("<IvectorExtractor>")
    reader.expect("<w>")
    if reader.matrix().size:
        raise GraftError("its weights depend on the i-vector, which Kaldi's online extraction cannot use either")
    reader.expect("<w_vec>")
    reader.vector()
    reader.expect("<M>")
    if (count := reader.count()) != gaussians:
        raise GraftError(f"it has {count} Gaussians, but final.dubm has {gaussians}")
    first = checked(reader.matrix(), "<M>", dim, None)
    projections = np.stack([first, *(checked(reader.matrix(), "<M>", *first.shape) for _ in range(count - 1))])
    reader.expect("<SigmaInv>")
    precisions = np.stack([checked(reader.symmetric_matrix(), "<SigmaInv>", dim, dim) for _ in range(count)])
    reader.expect("<IvectorOffset>")
    offset = checked(np.array([reader.real()]), "<IvectorOffset>", 1)
    reader.expect("</IvectorExtractor>")
    try:
        whitening = checked(np.linalg.cholesky(precisions), "<SigmaInv>", count, dim, dim)
    except np.linalg.LinAlgError:
        raise GraftError("a covariance is not positive definite: the file is damaged") from None
    # Kaldi keeps the means in the first coordinate, whose prior is `offset`, and subtracts that at the end.
    return Subspace(projections[:, :, 0] * offset, whitening, whitening.mT @ projections)
