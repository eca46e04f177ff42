"""`onnxgraft features`."""

import enum
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer
from onnx import ModelProto

from onnxgraft.audio import conf, log_mel, whisper
from onnxgraft.audio.interface import Sound
from onnxgraft.audio.kaldi_features import kaldi_front_end
from onnxgraft.audio.kaldi_options import FbankOptions, MfccOptions
from onnxgraft.cli import options, summary
from onnxgraft.errors import GraftError
from onnxgraft.jobs.merge import merge
from onnxgraft.kaldi import state
from onnxgraft.model import Model
from onnxgraft.runtime.feeds import required_inputs

# The options of the front ends reach `command` unparsed.
SETTINGS = {"context_settings": {"ignore_unknown_options": True}}


class Kind(enum.StrEnum):
    WHISPER = "whisper"
    LOG_MEL = "log-mel"
    FBANK = "fbank"
    MFCC = "mfcc"


_BUILDERS: dict[Kind, Callable[[list[conf.Setting]], ModelProto]] = {
    Kind.WHISPER: lambda settings: whisper(**conf.arguments_for(whisper, settings)),
    Kind.LOG_MEL: lambda settings: log_mel(**conf.arguments_for(log_mel, settings)),
    Kind.FBANK: lambda settings: kaldi_front_end(FbankOptions.of(settings)),
    Kind.MFCC: lambda settings: kaldi_front_end(MfccOptions.of(settings)),
}


def command(
    kind: Annotated[
        Kind, typer.Argument(metavar="KIND", case_sensitive=False, help="whisper, log-mel, fbank or mfcc.")
    ],
    output: options.Output,
    flags: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[--NAME=VALUE ...]",
            help="Options of the front end. whisper: --n-mels. log-mel: librosa's, such as --sample-rate, --n-fft, "
            "--hop-length and --n-mels. fbank and mfcc: Kaldi's, such as --num-mel-bins.",
        ),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Such options, one to a line, as in Kaldi's .conf files.")
    ] = None,
    prepend_to: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Put the front end before this model, and write the whole.")
    ] = None,
    external_data: options.ExternalData = None,
    quiet: options.Quiet = False,
) -> None:
    """Build an audio front end, from `waveform` to `features`.

    Example: onnxgraft features fbank --num-mel-bins=80 --prepend-to encoder.onnx -o whole.onnx
    """
    options.spare_inputs(output, [config])
    settings = [*(conf.read_conf(config) if config else ()), *_settings(flags or [])]
    model = Model.from_proto(_BUILDERS[kind](settings))
    if prepend_to:
        rest = options.open_model(prepend_to, quiet=quiet)
        with options.about(f"{kind} + {prepend_to}"):
            model = _prepended(model, rest)
    size = options.write_model(model, output, external_data=external_data, quiet=quiet)
    if not quiet:
        summary.print_written(model, output, size)


def _settings(words: list[str]) -> Iterator[conf.Setting]:
    """Takes `--name value` as well as `--name=value`."""
    flags: list[str] = []
    for word in words:
        if flags and "=" not in flags[-1] and not word.startswith("--"):
            flags[-1] += f"={word}"
        else:
            flags.append(word)
    return map(conf.parse_flag, flags)


def _prepended(front: Model, rest: Model) -> Model:
    ours, theirs = Sound.of(front), Sound.of(rest)
    assert ours
    if state.METADATA_KEY in rest.metadata:
        raise GraftError("the model streams, and this front end takes whole utterances; convert a Vosk folder instead")
    if theirs and theirs.sample_rate != ours.sample_rate:
        raise GraftError(
            f"the model's metadata says {theirs.sample_rate:g} Hz, but the front end takes {ours.sample_rate:g}; "
            "give --sample-frequency (for log-mel, --sample-rate)"
        )
    rest.metadata |= front.metadata
    return merge(front, rest, connect=[("features", _feature_input(rest))])


def _feature_input(model: Model) -> str:
    inputs = required_inputs(model)
    fitting = [v.name for v in inputs if v.dtype and v.dtype.is_float and (v.shape is None or v.rank == 3)]
    if len(fitting) == 1:
        return fitting[0]
    if named := [name for name in fitting if name in ("features", "input_features", "input")]:
        return named[0]
    if not fitting:
        listed = ", ".join(f"{value.name!r} {value.known}" for value in inputs) or "none"
        raise GraftError(f"the model has no input for features, which are floats of rank 3; its inputs are {listed}")
    raise GraftError(
        f"the features could feed any of {', '.join(map(repr, fitting))}: write the front end alone, "
        "and choose with `onnxgraft merge --connect features=NAME`"
    )
