"""The options of `compute-fbank-feats` and `compute-mfcc-feats`, and the constants that follow from them."""

import dataclasses

import numpy as np

from onnxgraft.audio.framing import Framing
from onnxgraft.audio.limits import MAX_FILTERS, MAX_FRAME, require_count
from onnxgraft.audio.mel import to_hz, to_mel, triangles
from onnxgraft.errors import GraftError, did_you_mean
from onnxgraft.interface.sound import MAX_SAMPLE_RATE, Sound
from onnxgraft.ir import Array

_MOST_DITHER = 32768
# Those of every Kaldi program.
COMMON = "config help print_args verbose".split()
WITHOUT_EFFECT = (
    COMMON
    + (
        "allow_downsample allow_upsample channel debug_mel max_feature_vectors min_duration output_format "
        "utt2spk vtln_map write_utt2dur"
    ).split()
)


@dataclasses.dataclass(frozen=True)
class FeatureOptions:
    sample_frequency: float = 16000
    frame_length: float = 25
    frame_shift: float = 10
    snip_edges: bool = True
    dither: float = 0
    remove_dc_offset: bool = True
    preemphasis_coefficient: float = 0.97
    window_type: str = "povey"
    blackman_coeff: float = 0.42
    round_to_power_of_two: bool = True
    num_mel_bins: int = 23
    low_freq: float = 20
    high_freq: float = 0
    vtln_warp: float = 1
    vtln_low: float = 100
    vtln_high: float = -500
    use_energy: bool = False
    raw_energy: bool = True
    energy_floor: float = 0
    htk_compat: bool = False
    subtract_mean: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.sample_frequency <= MAX_SAMPLE_RATE:
            raise GraftError(f"--sample-frequency must be from 1 to {MAX_SAMPLE_RATE:,}, not {self.sample_frequency}")
        require_count(f"the samples in --frame-length={self.frame_length:g} ms", self.framing.length, MAX_FRAME, 2)
        require_count(f"the samples in --frame-shift={self.frame_shift:g} ms", self.framing.hop, MAX_FRAME)
        require_count("--num-mel-bins", self.num_mel_bins, MAX_FILTERS, 3)
        if not 0 <= self.dither <= _MOST_DITHER:
            raise GraftError(f"--dither must be from 0 to {_MOST_DITHER:,}, not {self.dither}")
        if not 0 <= self.preemphasis_coefficient <= 1:
            raise GraftError(f"--preemphasis-coefficient must be from 0 to 1, not {self.preemphasis_coefficient}")
        if not 0 <= self.blackman_coeff <= 1:
            raise GraftError(f"--blackman-coeff must be from 0 to 1, not {self.blackman_coeff}")
        if self.n_fft % 2:
            raise GraftError(f"--round-to-power-of-two=false needs an even number of samples a frame, not {self.n_fft}")
        if not 0 <= self.low_freq < self._top <= self._nyquist:
            raise GraftError(
                f"--low-freq={self.low_freq:g} and --high-freq={self.high_freq:g} give no range "
                f"within 0 to {self._nyquist:g} Hz, which is half of --sample-frequency"
            )
        self.window()
        self._warp_corners()

    @property
    def dim(self) -> int:
        raise NotImplementedError

    @property
    def framing(self) -> Framing:
        # Rounded as Kaldi rounds them, which decides the odd sample.
        rate, length, shift = np.array([self.sample_frequency, self.frame_length, self.frame_shift], "f").tolist()
        return Framing(int(rate * 0.001 * length), int(rate * 0.001 * shift))

    @property
    def lead(self) -> int:
        """How many samples before the sound the first frame begins."""
        return 0 if self.snip_edges else self.framing.length // 2 - self.framing.hop // 2

    @property
    def sound(self) -> Sound:
        length, hop = self.framing
        return Sound(
            self.sample_frequency,
            length if self.snip_edges else hop - hop // 2,
            frame_shift=hop / self.sample_frequency,
        )

    @property
    def n_fft(self) -> int:
        length = self.framing.length
        return 1 << (length - 1).bit_length() if self.round_to_power_of_two else length

    @property
    def power(self) -> int:
        """The exponent of the spectrum's magnitudes."""
        return 2

    @property
    def _nyquist(self) -> float:
        return self.sample_frequency / 2

    @property
    def _top(self) -> float:
        return self.high_freq if self.high_freq > 0 else self._nyquist + self.high_freq

    def window(self) -> Array:
        angle = np.linspace(0, 2 * np.pi, self.framing.length)
        hanning = 0.5 - 0.5 * np.cos(angle)
        windows: dict[str, Array] = {
            "povey": hanning**0.85,
            "hanning": hanning,
            "hamming": 0.54 - 0.46 * np.cos(angle),
            "sine": np.sin(angle / 2),
            "rectangular": np.ones_like(angle),
            "blackman": self.blackman_coeff - 0.5 * np.cos(angle) + (0.5 - self.blackman_coeff) * np.cos(2 * angle),
        }
        if self.window_type not in windows:
            hint = did_you_mean(self.window_type[:60], windows) or f"; there are {', '.join(windows)}"
            raise GraftError(f"there is no --window-type {self.window_type[:60]!r}{hint}")
        return windows[self.window_type]

    def filters(self) -> Array:
        """Unlike librosa's, these triangles are straight on the mel scale."""
        corners = np.linspace(to_mel(self.low_freq, htk=True), to_mel(self._top, htk=True), self.num_mel_bins + 2)
        corners = to_mel(np.interp(to_hz(corners, htk=True), *self._warp_corners()), htk=True)
        return triangles(corners, to_mel(np.fft.rfftfreq(self.n_fft, 1 / self.sample_frequency), htk=True))

    def _warp_corners(self) -> tuple[list[float], list[float]]:
        """Vocal tract length normalisation: a piecewise linear map of frequencies that keeps the range."""
        warp, bottom, top = self.vtln_warp, self.low_freq, self._top
        if warp == 1:
            return [bottom, top], [bottom, top]
        low, high = self.vtln_low, self.vtln_high + (self._nyquist if self.vtln_high < 0 else 0)
        if not (bottom < low and high < top and low * max(1, warp) < high * min(1, warp)):
            raise GraftError(
                f"--vtln-warp={warp:g} must be near 1, with --vtln-low={low:g} and --vtln-high={high:g} "
                f"in order between {bottom:g} and {top:g} Hz"
            )
        low, high = low * max(1, warp), high * min(1, warp)
        return [bottom, low, high, top], [bottom, low / warp, high / warp, top]


@dataclasses.dataclass(frozen=True)
class FbankOptions(FeatureOptions):
    use_log_fbank: bool = True
    use_power: bool = True

    @property
    def dim(self) -> int:
        return self.num_mel_bins + self.use_energy

    @property
    def power(self) -> int:
        return 2 if self.use_power else 1


@dataclasses.dataclass(frozen=True)
class MfccOptions(FeatureOptions):
    use_energy: bool = True
    num_ceps: int = 13
    cepstral_lifter: float = 22

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(f"with {self.num_mel_bins} mel bins, --num-ceps", self.num_ceps, self.num_mel_bins)

    @property
    def dim(self) -> int:
        return self.num_ceps

    def cepstra(self) -> Array:
        """From log energies to all features but the energy, which takes the place of the first cepstrum."""
        bins, orders = self.num_mel_bins, np.arange(self.num_ceps)[:, None]
        matrix: Array = np.sqrt(2 / bins) * np.cos(np.pi / bins * (np.arange(bins) + 0.5) * orders)
        if lifter := float(np.float32(self.cepstral_lifter)):
            matrix *= 1 + lifter / 2 * np.sin(np.pi * orders / lifter)
        if self.use_energy:
            return matrix[1:]
        if self.htk_compat:
            return np.roll(matrix, -1, axis=0)
        matrix[0] /= np.sqrt(2)
        return matrix
