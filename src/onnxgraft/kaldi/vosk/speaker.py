"""A speaker model: Vosk's speaker vector, which is an x-vector that is whitened and scaled."""

import dataclasses
import math
from pathlib import Path

from onnxgraft.audio.interface import waveform_input
from onnxgraft.audio.kaldi_features import utterance_features
from onnxgraft.errors import GraftError
from onnxgraft.ir import DType
from onnxgraft.kaldi.compiler.build import build_network
from onnxgraft.kaldi.networks import declare_output, network_metadata, network_of, opened_nnet
from onnxgraft.kaldi.options import Options
from onnxgraft.kaldi.state import State
from onnxgraft.kaldi.vosk.cmvn import centred_cmn
from onnxgraft.kaldi.vosk.files import checked, reading
from onnxgraft.kaldi.vosk.layout import SPEAKER_NETWORK, read_features, require_features_fit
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
    features = centred_cmn(op, utterance_features(op, waveform_input(op, options.lengths), front), _CMN_WINDOW)
    with opened_nnet(folder / SPEAKER_NETWORK) as nnet:
        network = network_of(nnet, options)
        require_features_fit(front, network.input_dim)
        if network.ivector_dim:
            raise GraftError("a speaker model's network takes no i-vector")
        xvector, _, most = build_network(op, network, options, features, state=State(op) if options.streaming else None)
    with reading(folder / "mean.vec") as reader:
        mean = checked(reader.vector(), "the vector", network.output.dim)
    with reading(folder / "transform.mat") as reader:
        transform = checked(reader.matrix(), "the matrix", None, len(mean))

    op.scope = "whitening"
    white = op.MatMul(op.Sub(xvector.data, op.constant(mean, DType.FLOAT)), op.constant(transform.T, DType.FLOAT))
    scaled = op.Mul(white, op.Div(math.sqrt(len(transform)), op.ReduceL2(white, axes=[1])))
    declare_output(op, xvector.holding(scaled), "output", [len(transform)])
    model = op.model()
    model.metadata = network_metadata(network, options)
    front.sound._replace(max_samples=most and front.framing.span(most)).record(model)
    return model
