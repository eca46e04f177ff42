"""`onnxgraft kaldi`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from onnxgraft.cli import console, options
from onnxgraft.kaldi.conversion import convert_path
from onnxgraft.kaldi.options import Options

_TRUTH = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


class _KaldiSpelling(TyperCommand):
    """Also takes flags as Kaldi's programs do: `--use-priors=true`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        opposites = {name: p.secondary_opts for p in self.params if getattr(p, "is_flag", False) for name in p.opts}
        kept: list[str] = []
        for argument in args:
            name, equals, word = argument.partition("=")
            if not equals or name not in opposites:
                kept.append(argument)
            elif word.lower() not in _TRUTH:
                raise typer.BadParameter(f"{word!r} is neither true nor false", ctx, param_hint=name)
            else:
                kept = [other for other in kept if other != name] + (
                    [name] if _TRUTH[word.lower()] else opposites[name]
                )
        return super().parse_args(ctx, kept)


SETTINGS = {"cls": _KaldiSpelling}


def _flag(name: str, text: str) -> Any:
    return typer.Option(f"--{name}", help=text)


def _setting(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


def command(
    model: Annotated[
        Path,
        typer.Argument(metavar="MODEL", help="An nnet1, nnet2 or nnet3 file, or a Vosk folder.", show_default=False),
    ],
    output: options.Output,
    frame_subsampling_factor: Annotated[
        int | None, _setting("N", "nnet3: one output for N frames. Default 1; chain models take 3.")
    ] = None,
    output_node: Annotated[str | None, _setting("NAME", "nnet3: the node to compute. Default: output.")] = None,
    use_priors: Annotated[
        bool | None, _flag("use-priors/--no-use-priors", "nnet3: subtract the log priors. Default: for a folder.")
    ] = None,
    xvector: Annotated[bool, _flag("xvector", "nnet3: one vector for the utterance.")] = False,
    min_chunk_size: Annotated[
        int | None, _setting("N", "With --xvector: lengthen shorter input to N frames. Default 100.")
    ] = None,
    divide_by_priors: Annotated[
        bool, _flag("divide-by-priors", "nnet2: divide by the priors, and renormalise.")
    ] = False,
    apply_log: Annotated[bool, _flag("apply-log", "nnet1, nnet2: take the logarithm.")] = False,
    no_softmax: Annotated[bool, _flag("no-softmax", "nnet1: leave out the last softmax.")] = False,
    feature_transform: Annotated[Path | None, _setting("FILE", "nnet1: the network that runs first.")] = None,
    class_frame_counts: Annotated[
        Path | None, _setting("FILE", "nnet1: subtract the log priors of these counts.")
    ] = None,
    streaming: Annotated[bool, _flag("streaming", "Take the utterance in chunks, with explicit state.")] = False,
    frames_per_chunk: Annotated[
        int | None, _setting("N", "With --streaming: input frames in a chunk. Default 50.")
    ] = None,
    int8: Annotated[bool, _flag("int8", "Store 8-bit weights, and multiply integers.")] = False,
    reduce_range: options.ReduceRange = True,
    lengths: Annotated[bool, _flag("lengths", "Take padded batches, with an input `lengths`.")] = False,
    quiet: options.Quiet = False,
) -> None:
    """Convert a Kaldi network or a Vosk folder to standard ONNX.

    Options mean what Kaldi's do, and may be spelt as there: --use-priors=true.

    Example: onnxgraft kaldi final.mdl -o model.onnx --frame-subsampling-factor=3
    """
    asked = Options(
        frame_subsampling_factor=frame_subsampling_factor,
        output_node=output_node,
        use_priors=use_priors,
        divide_by_priors=divide_by_priors,
        apply_log=apply_log,
        no_softmax=no_softmax,
        feature_transform=feature_transform,
        class_frame_counts=class_frame_counts,
        xvector=xvector,
        min_chunk_size=min_chunk_size,
        streaming=streaming,
        frames_per_chunk=frames_per_chunk,
        int8=int8,
        reduce_range=reduce_range,
        lengths=lengths,
    )
    parts = (file for file in (*model.glob("*"), *model.glob("*/*")) if not file.suffix.startswith(".onnx"))
    options.spare_inputs(output, (model, feature_transform, class_frame_counts, *parts))
    with console.working(f"Converting {model}", quiet=quiet):
        result = convert_path(model, asked)
    size = options.write_model(result, output, quiet=quiet)
    if not quiet:
        sides = {"Input": result.graph.inputs, "Output": result.graph.outputs}
        rows = [(side, value.name, str(value.known)) for side, values in sides.items() for value in values]
        shown = [row for row in rows if not row[1].startswith(("state.", "next."))]
        if len(shown) < len(rows):
            shown.append(("State", f"{(len(rows) - len(shown)) // 2} pairs", "see the metadata onnxgraft.streaming"))
        console.table(shown, "<<<")
        console.result(f"Wrote {console.plain(output)} ({console.in_bytes(size)}).")
