"""A speaker model: Vosk's speaker vector, which is an x-vector that is whitened and scaled."""

import dataclasses
import math
from pathlib import Path

from onnxgraft.audio.interface import waveform_input
from onnxgraft.audio.kaldi_features import utterance_features
from onnxgraft.audio.sequences import Sequences
from onnxgraft.audio.sizes import fitted, size_of, vector
from onnxgraft.errors import GraftError
from onnxgraft.ir import DType, Value
from onnxgraft.kaldi.compiler.build import build_network
from onnxgraft.kaldi.networks import declare_output, network_metadata, network_of, opened_nnet
from onnxgraft.kaldi.options import MAX_FRAMES, Options
from onnxgraft.kaldi.signals.kinds import WindowSum, walk
from onnxgraft.kaldi.signals.network import Network
from onnxgraft.kaldi.state import State
from onnxgraft.kaldi.vosk.cmvn import centred_cmn
from onnxgraft.kaldi.vosk.files import checked, reading
from onnxgraft.kaldi.vosk.layout import SPEAKER_NETWORK, read_features, require_features_fit
from onnxgraft.kaldi.vosk.silence import without_pauses
from onnxgraft.model import Model
from onnxgraft.model_builder import ModelBuilder

_CMN_WINDOW = 300
# Vosk gives no vector for fewer frames, and never pads. So we pad only where it gives none.
_LEAST_FRAMES = 50


def speaker_model(folder: Path, options: Options) -> Model:
    least = _LEAST_FRAMES if options.min_chunk_size is None else options.min_chunk_size
    options = dataclasses.replace(options, xvector=True, min_chunk_size=least)
    front = read_features(folder / "mfcc.conf")
    op = ModelBuilder("vosk_speaker")
    op.scope = "features"
    sound = waveform_input(op, options.lengths)
    features = centred_cmn(op, without_pauses(op, utterance_features(op, sound, front), sound, front), _CMN_WINDOW)
    with opened_nnet(folder / SPEAKER_NETWORK) as nnet:
        network = network_of(nnet, options)
        require_features_fit(front, network.input_dim)
        if network.ivector_dim:
            raise GraftError("a speaker model's network takes no i-vector")
        chunks, shares = _in_chunks(op, features, _pooled_frames(network))
        vectors = build_network(
            op, network, options, chunks, state=State(op) if options.streaming else None
        ).scores.data
    with reading(folder / "mean.vec") as reader:
        mean = checked(reader.vector(), "the vector", network.output.dim)
    with reading(folder / "transform.mat") as reader:
        transform = checked(reader.matrix(), "the matrix", None, len(mean))

    op.scope = "whitening"
    vectors = op.Reshape(vectors, op.Concat(op.Shape(shares), [network.output.dim], axis=0))
    xvector = op.Squeeze(op.MatMul(op.Unsqueeze(shares, axes=[1]), vectors), axes=[1])
    white = op.MatMul(op.Sub(xvector, op.constant(mean, DType.FLOAT)), op.constant(transform.T, DType.FLOAT))
    scaled = op.Mul(white, op.Div(math.sqrt(len(transform)), op.ReduceL2(white, axes=[1])))
    declare_output(op, sound.with_all_rows(op, scaled, 1), "output", [len(transform)])
    model = op.model()
    model.metadata = network_metadata(network, options)
    front.sound.record(model)
    return model


def _pooled_frames(network: Network) -> int:
    """So many frames of a chunk reach its vector."""
    ends = [signal.offsets[-1] + 1 for signal in walk(network.output) if isinstance(signal, WindowSum)]
    return max([_LEAST_FRAMES, *ends]) if ends else MAX_FRAMES


def _in_chunks(op: ModelBuilder, features: Sequences, most: int) -> tuple[Sequences, Value]:
    """As `nnet3-xvector-compute --chunk-size` cuts them: a batch of chunks, and their shares `[batch, chunks]`."""
    frames = op.Max(size_of(op, features.data), 1)
    size = op.Min(frames, most)
    starts = op.Range(0, frames, size)
    lengths = op.Min(op.Max(op.Sub(op.Max(features.counts(op), 1), starts), 0), size)
    rows = fitted(op, features.filled(op), op.Mul(size_of(op, starts, axis=0), size))
    chunks = op.Reshape(rows, vector(op, -1, size, size_of(op, rows, axis=2)))
    weights = op.Cast(lengths, to=DType.FLOAT)
    return Sequences(chunks, op.Reshape(op.Max(lengths, 1), [-1, 1])), op.Div(weights, op.ReduceSum(weights, axes=[1]))
