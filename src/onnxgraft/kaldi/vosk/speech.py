"""A speech model: features, the i-vector and the network, for whole utterances or for streams."""

import dataclasses

import numpy as np

from onnxgraft.audio.interface import waveform_input
from onnxgraft.errors import GraftError, about
from onnxgraft.kaldi.compiler.build import build_network
from onnxgraft.kaldi.formats.files import priors_of
from onnxgraft.kaldi.formats.nnet3 import Nnet3
from onnxgraft.kaldi.networks import chunk_frames, declare_output, network_metadata, network_of, opened_nnet
from onnxgraft.kaldi.options import Options
from onnxgraft.kaldi.state import State
from onnxgraft.kaldi.vosk import live
from onnxgraft.kaldi.vosk.cmvn import CmvnOptions, OnlineCmvn
from onnxgraft.kaldi.vosk.extractor import Extractor, read_extractor
from onnxgraft.kaldi.vosk.hearing import Hearing
from onnxgraft.kaldi.vosk.layout import Layout, require_features_fit
from onnxgraft.model import Model
from onnxgraft.model_builder import ModelBuilder

# A decoder seldom changes its mind about frames that are older.
_UNSETTLED_FRAMES = 100


def speech_model(layout: Layout, options: Options) -> Model:
    if options.xvector:
        raise GraftError(f"{layout.root}: --xvector does not apply to a speech model's folder")
    front = layout.features()
    if options.streaming and front.subtract_mean:
        raise GraftError(f"{layout.conf}: features with --subtract-mean cannot stream: the mean is the utterance's")
    options = dataclasses.replace(
        options, frame_subsampling_factor=options.frame_subsampling_factor or layout.subsampling()
    )
    with opened_nnet(layout.network) as nnet:
        if options.use_priors is None and options.output_node in (None, "output") and isinstance(nnet, Nnet3):
            options = dataclasses.replace(options, use_priors=priors_of(nnet) is not None)
        network = network_of(nnet, options)
        require_features_fit(front, network.input_dim)
    extractor = _extractor(layout, front.dim, network.ivector_dim) if network.ivector_dim else None
    cmvn = OnlineCmvn.read(layout.cmvn_stats, front.dim, CmvnOptions()) if layout.cmvn_stats.exists() else None

    op = ModelBuilder("vosk")
    waveform = waveform_input(op, options.lengths)
    state = State(op) if options.streaming else None
    hearing = Hearing(front, cmvn, extractor)
    if state:
        unjudged = chunk_frames(network, options) + network.context[1]
        hindsight = live.Hindsight(unjudged + _UNSETTLED_FRAMES, options.frame_subsampling_factor or 1)
        features, ivector = hearing.stream(op, state, waveform.data, hindsight)
    else:
        features, ivector = (hearing.item_by_item if waveform.lengths and extractor else hearing.whole)(op, waveform)

    with about(layout.network), np.errstate(all="ignore"):
        scores, delay = build_network(op, network, options, features, ivector, state)
    output = declare_output(op, scores, network.output_name, ["output_frames", network.output.dim])
    metadata = network_metadata(network, options)
    if state:
        last_sample = front.framing.span(delay + 1) - front.lead - 1
        chunk_size = chunk_frames(network, options) * front.framing.hop
        metadata |= state.declare(waveform.data, output, chunk_size, last_sample)
    model = op.model()
    model.metadata = metadata
    front.sound.record(model)
    return model


def _extractor(layout: Layout, feature_dim: int, ivector_dim: int) -> Extractor:
    file = layout.extractor / "final.ie"
    if not file.exists():
        raise layout.refusal(file, "the network needs this i-vector extractor, which is missing")
    extractor = read_extractor(layout.extractor, feature_dim)
    if extractor.dim != ivector_dim:
        raise GraftError(f"{file}: its i-vectors have {extractor.dim} elements, but the network takes {ivector_dim}")
    return extractor
