"""What a recogniser is made of, from a Vosk folder or from a converted network and its graph."""

import contextlib
import json
import warnings
from pathlib import Path
from typing import NamedTuple

from onnxgraft.audio import conf
from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.interface.inputs import KALDI_KEY
from onnxgraft.kaldi.decoding.loading import Say, load_language
from onnxgraft.kaldi.decoding.settings import USUAL, Settings
from onnxgraft.kaldi.decoding.utterances import Decoder
from onnxgraft.kaldi.formats.nnet3 import Nnet3
from onnxgraft.kaldi.networks import opened_nnet
from onnxgraft.kaldi.options import Options
from onnxgraft.kaldi.vosk import convert_folder
from onnxgraft.kaldi.vosk.layout import SPEAKER_NETWORK, Layout
from onnxgraft.model import Model, load

_USUAL_FRAME_SECONDS = 0.01
_FLAT_SILENCE = conf.Setting("--endpoint.silence-phones", "1:2:3:4:5:6:7:8:9:10")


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
    subsampling = _subsampling(model)
    # Only chain models are subsampled, and their scores are not scaled.
    settings = Settings.of([*USUAL, conf.Setting("acoustic_scale", 1 if subsampling > 1 else 0.1), *request.overrides])
    language = load_language(request.graph, request.transitions, say)
    return model, Decoder(language, settings, _USUAL_FRAME_SECONDS * subsampling)


def _from_folder(root: Path, request: Request, say: Say) -> tuple[Model, Decoder]:
    if (root / SPEAKER_NETWORK).exists():
        raise GraftError(f"{root}: this is a speaker model, which gives no words")
    layout = Layout.find(root)
    is_flat = layout.conf == root
    given = [*USUAL, _FLAT_SILENCE] if is_flat else conf.read_conf(layout.decoding_conf)
    settings = Settings.of([*given, *request.overrides])
    with opened_nnet(layout.network) as nnet:
        has_priors = isinstance(nnet, Nnet3) and nnet.priors is not None and nnet.priors.size > 0
    chunk = settings.scoring.frames_per_chunk
    model = convert_folder(
        root, Options(use_priors=has_priors, streaming=True, frames_per_chunk=chunk, int8=request.int8)
    )
    language = load_language(
        request.graph or (root if is_flat else root / "graph"), request.transitions or layout.network, say
    )
    if unused := [f"{name}/" for name in ("rescore", "rnnlm") if (root / name).is_dir()]:
        message = f"{root}: we give the graph's best path, and do not use {' or '.join(unused)}"
        warnings.warn(f"{message}, so Vosk's own words may be better", GraftWarning, stacklevel=4)
    front = layout.features()
    return model, Decoder(language, settings, front.framing.hop / front.sound.sample_rate * _subsampling(model))


def _subsampling(model: Model) -> int:
    with contextlib.suppress(ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return max(int(json.loads(model.metadata[KALDI_KEY])["frame_subsampling_factor"]), 1)
    raise GraftError(f"the model was not made by `onnxgraft kaldi`: its metadata {KALDI_KEY!r} is missing or damaged")
