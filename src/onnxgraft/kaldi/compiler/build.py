"""Compiling a network into a graph under construction."""

import dataclasses
from typing import NamedTuple

from onnxgraft.audio.sequences import Sequences
from onnxgraft.errors import GraftError
from onnxgraft.ir import Value
from onnxgraft.kaldi.compiler.arrange import project_before_splicing, separate_loops
from onnxgraft.kaldi.compiler.clocks import Chunk, Clock, Utterance
from onnxgraft.kaldi.compiler.emit import Emitter
from onnxgraft.kaldi.compiler.products import choose_quantized
from onnxgraft.kaldi.compiler.schedule import Schedule
from onnxgraft.kaldi.options import MIN_CHUNK_SIZE, Options
from onnxgraft.kaldi.signals import algebra
from onnxgraft.kaldi.signals.kinds import WindowSum, label, walk
from onnxgraft.kaldi.signals.network import Network
from onnxgraft.kaldi.state import State
from onnxgraft.model_builder import ModelBuilder
from onnxgraft.targets import CPU


class Built(NamedTuple):
    scores: Sequences
    # In a stream: the scores of frame t are out once the frames up to t + delay are in.
    delay: int = 0


def build_network(
    op: ModelBuilder,
    network: Network,
    options: Options,
    features: Sequences,
    ivector: Value | None = None,
    state: State | None = None,
) -> Built:
    """Adds the network behind `features` `[batch, frames, dim]` and `ivector` `[batch, dim]`.

    With `state` it streams: `features` are the next frames, however many, even none. A network can be built once.
    """
    output, subsampling, outer_scope = network.output, options.frame_subsampling_factor or 1, op.scope
    if options.xvector:
        if state:
            name = next((x.name for x in walk(output) if isinstance(x, WindowSum)), network.output_name)
            raise GraftError(f"the layer {name!r} cannot stream: an x-vector is pooled over the whole utterance")
        output = label(algebra.at(output, 0), network.output_name)
    first_plan = Schedule(separate_loops(output), subsampling, network.padding)
    # Integers multiply so fast that a copy saved is worth some products too many.
    output = project_before_splicing(first_plan, most_growth=1.5 if options.int8 else 1)
    whole = Schedule(output, subsampling, network.padding, one_row=options.xvector)
    op.scope = "time"
    clock: Clock
    if state:
        clock = Chunk(op, whole, Schedule(output, subsampling, network.padding, streaming=True), features.data, state)
    else:
        least = MIN_CHUNK_SIZE if options.min_chunk_size is None else options.min_chunk_size
        clock = Utterance(op, whole, features, least if options.xvector else 0)
    target = dataclasses.replace(CPU, saturates=options.reduce_range)
    quantized = choose_quantized(whole.signals, target) if options.int8 else {}
    emitter = Emitter(clock, ivector, quantized)
    if options.xvector:
        scores = features.with_all_rows(op, op.Squeeze(emitter.row(), axes=[1]), 1)
    else:
        scores = features.holding(clock.trimmed(emitter.rows()), lambda frames: clock.divided_up(frames, subsampling))
    op.scope = outer_scope
    return Built(scores, clock.lookahead if isinstance(clock, Chunk) else 0)
