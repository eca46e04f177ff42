"""`convert`."""

import os
from pathlib import Path

from onnx import ModelProto

from onnxgraft.kaldi.networks import network_model
from onnxgraft.kaldi.options import Options
from onnxgraft.kaldi.vosk import convert_folder
from onnxgraft.model import Model


def convert(
    path: str | os.PathLike[str],
    *,
    frame_subsampling_factor: int | None = None,
    output_node: str | None = None,
    use_priors: bool | None = None,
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
    reduce_range: bool = True,
    lengths: bool = False,
) -> ModelProto:
    """Converts a Kaldi network, or a Vosk folder, to standard ONNX. Options mean what Kaldi's flags mean.

    Args:
        path: An nnet1, nnet2 or nnet3 file, raw or `.mdl`, binary or text, perhaps gzipped; or a Vosk folder.
        frame_subsampling_factor: nnet3: one output for so many frames (default 1; chain models take 3).
        output_node: nnet3: the node to compute (default "output").
        use_priors: nnet3: subtract the log priors. By default, only those of a Vosk folder.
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
        reduce_range: With `int8`: keep the sums exact on x86 without VNNI. It costs a third of a bit.
        lengths: Take a padded batch with its `lengths`, and also give each item's rows as `output_lengths`.
    """
    options = Options(
        frame_subsampling_factor=frame_subsampling_factor,
        output_node=output_node,
        use_priors=None if use_priors is None else bool(use_priors),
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
        lengths=bool(lengths),
    )
    return convert_path(Path(path), options).to_proto()


def convert_path(path: Path, options: Options) -> Model:
    return convert_folder(path, options) if path.is_dir() else network_model(path, options)
