"""What a recogniser is made of, from a Vosk folder or from a converted network and its graph."""

import warnings
from pathlib import Path
from typing import NamedTuple

from onnxgraft.audio import conf
from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.kaldi.decoding.likelihoods import Output
from onnxgraft.kaldi.decoding.loading import Say, load_language
from onnxgraft.kaldi.decoding.settings import USUAL, Settings
from onnxgraft.kaldi.decoding.utterances import Decoder
from onnxgraft.kaldi.formats.files import read_priors
from onnxgraft.kaldi.options import Options
from onnxgraft.kaldi.vosk import convert_folder
from onnxgraft.kaldi.vosk.layout import CHAIN_SUBSAMPLING, SPEAKER_NETWORK, Layout
from onnxgraft.model import Model, load

_USUAL_SILENCE = conf.Setting("--endpoint.silence-phones", "1:2:3:4:5:6:7:8:9:10")


class Request(NamedTuple):
    """As `Recognizer` describes it."""

    graph: Path | None = None
    transitions: Path | None = None
    beam: float | None = None
    max_active: int | None = None
    acoustic_scale: float | None = None
    int8: bool = False

    @property
    def overrides(self) -> list[conf.Setting]:
        given = {name: getattr(self, name) for name in ("beam", "max_active", "acoustic_scale")}
        return [setting for setting in conf.keywords(given) if setting.value is not None]


def set_up(source: Path | Model, request: Request, say: Say = lambda _: None) -> tuple[Model, Decoder]:
    """The model that gives the scores, and their decoder."""
    if isinstance(source, Path) and source.is_dir():
        return _from_folder(source, request, say)
    model = load(source) if isinstance(source, Path) else source
    if not (request.graph and request.transitions):
        raise GraftError("an ONNX model needs its --graph and --transitions (final.mdl); or name a Vosk folder")
    if request.int8:
        raise GraftError("--int8 applies to a Vosk folder; for an ONNX file, give it when you convert the network")
    output = Output.of(model)
    # Only chain models are subsampled, and their scores are not scaled.
    scale = conf.Setting("acoustic_scale", 1 if output.subsampling > 1 else 0.1)
    settings = Settings.of([*USUAL, scale, *request.overrides])
    language = load_language(request.graph, request.transitions, say)
    log_likelihoods = output.to_log_likelihoods(language, request.transitions)
    return model, Decoder(language, settings, output.seconds, log_likelihoods)


def _from_folder(root: Path, request: Request, say: Say) -> tuple[Model, Decoder]:
    if (root / SPEAKER_NETWORK).exists():
        raise GraftError(f"{root}: this is a speaker model, which gives no words")
    layout = Layout.find(root)
    is_flat = layout.conf == root
    has_options = not is_flat and layout.decoding_conf.exists()
    if not (is_flat or has_options) and read_priors(layout.network) is not None:
        advice = "write it, with --acoustic-scale and --frame-subsampling-factor"
        raise GraftError(f"{layout.decoding_conf} is missing, and Vosk's usual options are for chain models; {advice}")
    given = conf.read_conf(layout.decoding_conf) if has_options else [*USUAL, _USUAL_SILENCE]
    settings = Settings.of([*given, *request.overrides])
    options = Options(
        frame_subsampling_factor=None if has_options else CHAIN_SUBSAMPLING,
        streaming=True,
        frames_per_chunk=settings.scoring.frames_per_chunk,
        int8=request.int8,
    )
    model = convert_folder(root, options)
    output = Output.of(model)
    language = load_language(
        request.graph or (root if is_flat else root / "graph"), request.transitions or layout.network, say
    )
    if unused := [f"{name}/" for name in ("rescore", "rnnlm") if (root / name).is_dir()]:
        message = f"{root}: we give the graph's best path, and do not use {' or '.join(unused)}"
        warnings.warn(f"{message}, so Vosk's own words may be better", GraftWarning, stacklevel=4)
    return model, Decoder(language, settings, output.seconds, output.to_log_likelihoods(language))
