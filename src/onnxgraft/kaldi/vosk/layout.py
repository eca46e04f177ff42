"""Where Vosk looks for the parts of a model."""

import dataclasses
import difflib
from pathlib import Path
from typing import NamedTuple

from onnxgraft.audio import conf
from onnxgraft.audio.kaldi_options import WITHOUT_EFFECT, FbankOptions, FeatureOptions, MfccOptions
from onnxgraft.audio.limits import require_count
from onnxgraft.errors import GraftError
from onnxgraft.kaldi.options import MAX_FRAMES
from onnxgraft.kaldi.vosk.files import read_options

SPEAKER_NETWORK = "final.ext.raw"
_NETWORK = "final.mdl"
_FEATURES = {"mfcc.conf": MfccOptions, "fbank.conf": FbankOptions}
CHAIN_SUBSAMPLING = 3
_KALDIS_DITHER = 1.0


class Layout(NamedTuple):
    """A speech model. In the older, flat layout, `am` and `conf` are `root`."""

    root: Path
    am: Path
    conf: Path

    @classmethod
    def find(cls, root: Path) -> "Layout":
        nested, flat = cls(root, root / "am", root / "conf"), cls(root, root, root)
        if nested.network.exists() and (nested.decoding_conf.exists() or not flat.network.exists()):
            return nested
        if flat.network.exists():
            return flat
        patterns = (f"*/am/{_NETWORK}", f"*/{_NETWORK}", f"*/{SPEAKER_NETWORK}")
        inner = sorted(file.relative_to(root).parts[0] for pattern in patterns for file in root.glob(pattern))
        hint = f"did you mean {root / inner[0]}?" if inner else "name such a folder, or a network's file"
        raise GraftError(f"{root}: a Vosk folder has am/{_NETWORK}, {_NETWORK} or {SPEAKER_NETWORK}; {hint}")

    @property
    def network(self) -> Path:
        return self.am / _NETWORK

    @property
    def decoding_conf(self) -> Path:
        return self.conf / "model.conf"

    @property
    def cmvn_stats(self) -> Path:
        """If they are there, the network reads normalised features."""
        return self.am / "global_cmvn.stats"

    @property
    def extractor(self) -> Path:
        return self.root / "ivector"

    def refusal(self, place: Path, cause: str) -> GraftError:
        return GraftError(f"{place}: {cause}; convert {self.network} alone, and compute its inputs with Kaldi")

    def features(self) -> FeatureOptions:
        if (pitch := self.conf / "pitch.conf").exists():
            raise self.refusal(pitch, "the model needs pitch features, which we cannot build")
        for name in _FEATURES:
            if (self.conf / name).exists():
                return read_features(self.conf / name)
        raise self.refusal(self.conf, f"there is no {' or '.join(_FEATURES)}")

    def subsampling(self) -> int:
        if self.conf == self.root:
            return CHAIN_SUBSAMPLING
        if not self.decoding_conf.exists():
            raise GraftError(f"{self.decoding_conf} is missing; give --frame-subsampling-factor, which is mostly 3")
        # The rest is for the decoder, which checks it. Near misses are typing errors.
        near = ["frame_subsampling_factor"]
        settings = [s for s in conf.read_conf(self.decoding_conf) if difflib.get_close_matches(s.key, near, 1, 0.8)]
        factor = _Decoding(**conf.arguments_for(_Decoding, settings)).frame_subsampling_factor
        require_count(f"{self.decoding_conf}: --frame-subsampling-factor", factor, MAX_FRAMES)
        return factor


@dataclasses.dataclass
class _Decoding:
    frame_subsampling_factor: int = 1


def read_features(path: Path) -> FeatureOptions:
    return read_options(path, _FEATURES[path.name], WITHOUT_EFFECT, dither=_KALDIS_DITHER)


def require_features_fit(features: FeatureOptions, input_dim: int) -> None:
    if features.dim != input_dim:
        pitch = ", which suggests pitch features, and we cannot build those" if input_dim == features.dim + 3 else ""
        raise GraftError(
            f"the network takes {input_dim} features, but the folder's options give {features.dim}{pitch}; "
            "correct the options, or convert this file alone"
        )
