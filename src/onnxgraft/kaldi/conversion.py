"""`convert`."""

import contextlib
import json
import math
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from onnx import ModelProto

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.ir import DType
from onnxgraft.jobs.optimize import optimize
from onnxgraft.kaldi.compiler.build import build_network
from onnxgraft.kaldi.formats.files import Nnet, read_nnet
from onnxgraft.kaldi.formats.nnet3 import Nnet3
from onnxgraft.kaldi.options import FRAMES_PER_CHUNK, Options, flag
from onnxgraft.kaldi.reader import opened
from onnxgraft.kaldi.signals.kinds import LayerError
from onnxgraft.kaldi.signals.network import Network
from onnxgraft.kaldi.state import State
from onnxgraft.model import Model, paused_gc
from onnxgraft.ops.builder import ModelBuilder

METADATA_KEY = "onnxgraft.kaldi"
VERSION = 1
_FOR_ALL = ("streaming", "frames_per_chunk", "int8", "reduce_range")


def convert(
    path: str | os.PathLike[str],
    *,
    frame_subsampling_factor: int | None = None,
    output_node: str | None = None,
    use_priors: bool = False,
    divide_by_priors: bool = False,
    apply_log: bool = False,
    no_softmax: bool = False,
    feature_transform: str | os.PathLike[str] | None = None,
    class_frame_counts: str | os.PathLike[str] | None = None,
    xvector: bool = False,
    min_chunk_size: int | None = None,
    streaming: bool = False,
    frames_per_chunk: int | None = None,
    int8: bool = False,
    reduce_range: bool = False,
) -> ModelProto:
    """Converts a Kaldi network, or a Vosk folder, to standard ONNX. Options mean what Kaldi's flags mean.

    Args:
        path: An nnet1, nnet2 or nnet3 file, raw or `.mdl`, binary or text, perhaps gzipped; or a Vosk folder.
        frame_subsampling_factor: nnet3: one output for so many frames (default 1; chain models take 3).
        output_node: nnet3: the node to compute (default "output").
        use_priors: nnet3: subtract the log priors.
        divide_by_priors: nnet2: divide by the priors, and renormalise.
        apply_log: nnet1 and nnet2: take the logarithm.
        no_softmax: nnet1: leave out the last softmax.
        feature_transform: nnet1: the network that runs first.
        class_frame_counts: nnet1: counts, whose log priors are subtracted.
        xvector: nnet3: give one vector for the utterance, as `nnet3-xvector-compute` does.
        min_chunk_size: With `xvector`: lengthen shorter utterances to so many frames (default 100).
        streaming: Take the utterance in chunks, with explicit state; see `Stream`.
        frames_per_chunk: With `streaming`: the input frames in a chunk (default 50), rounded up as in Kaldi.
        int8: Store 8-bit weights, and multiply integers.
        reduce_range: With `int8`: 7-bit weights, for x86 processors without VNNI.
    """
    options = Options(
        frame_subsampling_factor=frame_subsampling_factor,
        output_node=output_node,
        use_priors=bool(use_priors),
        divide_by_priors=bool(divide_by_priors),
        apply_log=bool(apply_log),
        no_softmax=bool(no_softmax),
        feature_transform=None if feature_transform is None else Path(feature_transform),
        class_frame_counts=None if class_frame_counts is None else Path(class_frame_counts),
        xvector=bool(xvector),
        min_chunk_size=min_chunk_size,
        streaming=bool(streaming),
        frames_per_chunk=frames_per_chunk,
        int8=bool(int8),
        reduce_range=bool(reduce_range),
    )
    return convert_path(Path(path), options).to_proto()


def convert_path(path: Path, options: Options) -> Model:
    from onnxgraft.kaldi.vosk import convert_folder  # which builds on this module

    return convert_folder(path, options) if path.is_dir() else network_model(path, options)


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
    }
    return {METADATA_KEY: json.dumps(facts)}


def network_model(path: Path, options: Options) -> Model:
    """The network in one file as a model of its own, optimised."""
    with opened_nnet(path) as nnet:
        network = network_of(nnet, options)
        op = ModelBuilder(network.generation)
        features = op.input("input", DType.FLOAT, ["batch", "frames", network.input_dim])
        ivector = op.input("ivector", DType.FLOAT, ["batch", network.ivector_dim]) if network.ivector_dim else None
        state = State(op) if options.streaming else None
        scores, delay = build_network(op, network, options, features, ivector, state)
        if network.output_name in (value.name for value in op.graph.inputs):
            raise GraftError(f"the output cannot be {network.output_name!r}, which is the name of an input")
        same_rate = not state and (options.frame_subsampling_factor or 1) == 1
        rows = [] if options.xvector else ["frames" if same_rate else "output_frames"]
        scores = op.output(scores, network.output_name, ["batch", *rows, network.output.dim])
        metadata = network_metadata(network, options)
        if state:
            metadata |= state.declare(features, scores, chunk_frames(network, options), delay)
        model = op.model()
        model.metadata = metadata
        return optimize(model)
