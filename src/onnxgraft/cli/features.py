"""`onnxgraft features`."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer
from onnx import ModelProto

from onnxgraft.audio import conf, log_mel, preprocessor, whisper
from onnxgraft.audio.kaldi_features import kaldi_front_end
from onnxgraft.audio.kaldi_options import FbankOptions, MfccOptions
from onnxgraft.audio.prepending import prepended
from onnxgraft.audio.preprocessors import CONFIG_NAME, config_file
from onnxgraft.cli import options, summary
from onnxgraft.errors import GraftError
from onnxgraft.interface import streaming
from onnxgraft.model import Model

# The options of the front ends reach `command` unparsed.
SETTINGS = {"context_settings": {"ignore_unknown_options": True}}


def _by_keywords(build: Callable[..., ModelProto], settings: list[conf.Setting], lengths: bool) -> ModelProto:
    return build(**conf.arguments_for(build, settings) | {"lengths": lengths})


_BUILDERS: dict[str, Callable[[list[conf.Setting], bool], ModelProto]] = {
    "whisper": functools.partial(_by_keywords, whisper),
    "log-mel": functools.partial(_by_keywords, log_mel),
    "fbank": functools.partial(kaldi_front_end, FbankOptions),
    "mfcc": functools.partial(kaldi_front_end, MfccOptions),
}
_KINDS = f"{', '.join(_BUILDERS)}, or a {CONFIG_NAME} or its folder"


def command(
    kind: Annotated[str, typer.Argument(metavar="KIND", help=f"{_KINDS}.", show_default=False)],
    output: options.Output,
    flags: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[--NAME=VALUE ...]",
            help="Options of the front end. whisper: --n-mels. log-mel: librosa's, such as --sample-rate, --n-fft, "
            "--hop-length and --n-mels. fbank and mfcc: Kaldi's, such as --num-mel-bins. All but whisper: "
            "--cmvn=utterance or --cmvn=FILE, --norm-vars, --delta-order, --lfr-m and --lfr-n.",
        ),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Such options, one to a line, as in Kaldi's .conf files.")
    ] = None,
    prepend_to: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Put the front end before this model, and write the whole.")
    ] = None,
    lengths: Annotated[bool, typer.Option("--lengths", help="Take padded batches, with an input `lengths`.")] = False,
    external_data: options.ExternalData = None,
    quiet: options.Quiet = False,
) -> None:
    """Build an audio front end, from `waveform` to `features`.

    Example: onnxgraft features fbank --num-mel-bins=80 --prepend-to encoder.onnx -o whole.onnx
    """
    options.spare_inputs(output, [config])
    settings = [*(conf.read_conf(config) if config else ()), *_settings(flags or [])]
    statistics = [Path(str(setting.value)) for setting in settings if setting.key == "cmvn"]
    options.spare_inputs(output, [config, *statistics, None if kind.lower() in _BUILDERS else config_file(Path(kind))])
    build = _builder(kind, settings)
    if prepend_to:
        rest = options.open_model(prepend_to, quiet=quiet)
        with options.about(f"{kind} + {prepend_to}"):
            if streaming.METADATA_KEY in rest.metadata:
                raise GraftError("the model streams, and a front end takes whole utterances; convert a Vosk folder")
            model = prepended(build, rest, lengths=lengths)
    else:
        model = Model.from_proto(build(lengths))
    size = options.write_model(model, output, external_data=external_data, quiet=quiet)
    if not quiet:
        summary.print_written(model, output, size)


def _builder(kind: str, settings: list[conf.Setting]) -> Callable[[bool], ModelProto]:
    if kind.lower() in _BUILDERS:
        return functools.partial(_BUILDERS[kind.lower()], settings)
    if not Path(kind).exists():
        raise typer.BadParameter(f"{kind!r} is not one of {_KINDS}", param_hint="KIND")
    if settings:
        raise GraftError(f"{kind} has the settings of this front end: change them there, and not by {settings[0].name}")
    return lambda lengths: preprocessor(kind, lengths=lengths)


def _settings(words: list[str]) -> Iterator[conf.Setting]:
    """Takes `--name value` as well as `--name=value`."""
    flags: list[str] = []
    for word in words:
        if flags and "=" not in flags[-1] and not word.startswith("--"):
            flags[-1] += f"={word}"
        else:
            flags.append(word)
    return map(conf.parse_flag, flags)
