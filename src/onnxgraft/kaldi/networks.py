"""One network file as a model, and the steps of that which Vosk folders share."""

import contextlib
import json
import math
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from onnxgraft.audio.sequences import Sequences
from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.interface.inputs import KALDI_KEY
from onnxgraft.io.kaldi import opened
from onnxgraft.ir import DType, Value
from onnxgraft.kaldi.compiler.build import build_network
from onnxgraft.kaldi.formats.files import Nnet, read_nnet
from onnxgraft.kaldi.formats.nnet3 import Nnet3
from onnxgraft.kaldi.options import FRAMES_PER_CHUNK, Options, flag
from onnxgraft.kaldi.signals.kinds import LayerError
from onnxgraft.kaldi.signals.network import Network
from onnxgraft.kaldi.state import State
from onnxgraft.model import Model, paused_gc
from onnxgraft.model_builder import ModelBuilder
from onnxgraft.passes.optimizing import finished

VERSION = 2
_FOR_ALL = ("streaming", "frames_per_chunk", "int8", "reduce_range", "lengths")


@contextlib.contextmanager
def opened_nnet(path: Path) -> Iterator[Nnet]:
    """Errors inside the block name the file. Infinite or huge weights are carried over without complaint."""
    with opened(path) as reader, np.errstate(all="ignore"), paused_gc():
        nnet = read_nnet(reader)
        try:
            yield nnet
        except LayerError as error:
            if isinstance(nnet, Nnet3) and error.name in nnet.nodes:
                nnet.refuse(error.name, error.cause)
            raise


def network_of(nnet: Nnet, options: Options) -> Network:
    if unfit := [name for name in options.given() if name not in (*nnet.options, *_FOR_ALL)]:
        fitting = ", ".join(map(flag, nnet.options))
        raise GraftError(f"{flag(unfit[0])} does not apply to an {nnet.generation} network, which takes {fitting}")
    if isinstance(nnet, Nnet3) and nnet.looks_like_chain and not (options.frame_subsampling_factor or options.xvector):
        hint = "this looks like a chain model; those usually take --frame-subsampling-factor=3"
        warnings.warn(hint, GraftWarning, stacklevel=5)
    return nnet.network(options)


def chunk_frames(network: Network, options: Options) -> int:
    """Rounded up as Kaldi does, so that every chunk starts in the same phase."""
    unit = math.lcm(network.modulus, options.frame_subsampling_factor or 1)
    return -(-int(options.frames_per_chunk or FRAMES_PER_CHUNK) // unit) * unit


def network_metadata(network: Network, options: Options) -> dict[str, str]:
    facts = {
        "version": VERSION,
        "generation": network.generation,
        "left_context": network.context[0],
        "right_context": network.context[1],
        "frame_subsampling_factor": int(options.frame_subsampling_factor or 1),
        "input_dim": network.input_dim,
        "ivector_dim": network.ivector_dim,
        "output_dim": network.output.dim,
        "scores": network.scores,
    }
    return {KALDI_KEY: json.dumps(facts)}


def declare_output(op: ModelBuilder, scores: Sequences, name: str, shape: list[int | str]) -> Value:
    if name in (value.name for value in op.graph.inputs):
        raise GraftError(f"the output cannot be {name!r}, which is the name of an input")
    output = op.output(scores.data, name, ["batch", *shape])
    scores.output_lengths(op, f"{name}_lengths")
    return output


def network_model(path: Path, options: Options) -> Model:
    """The network in one file as a model of its own, optimised."""
    with opened_nnet(path) as nnet:
        network = network_of(nnet, options)
        op = ModelBuilder(network.generation)
        features = Sequences.input(op, "input", ["frames", network.input_dim], padded=options.lengths)
        ivector = op.input("ivector", DType.FLOAT, ["batch", network.ivector_dim]) if network.ivector_dim else None
        state = State(op) if options.streaming else None
        scores, delay = build_network(op, network, options, features, ivector, state)
        same_rate = not state and (options.frame_subsampling_factor or 1) == 1
        rows = [] if options.xvector else ["frames" if same_rate else "output_frames"]
        output = declare_output(op, scores, network.output_name, [*rows, network.output.dim])
        metadata = network_metadata(network, options)
        if state:
            metadata |= state.declare(features.data, output, chunk_frames(network, options), delay)
        model = op.model()
        model.metadata = metadata
        return finished(model)
