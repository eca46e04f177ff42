"""The cases of `references.npz`, and how Kaldi, librosa and transformers make it.

KALDI_BIN=... python -m tests.audio.references
"""

import io
import os
import subprocess
import tempfile
import wave
from pathlib import Path

import numpy as np

from tests.audio.signals import voice

FILE = Path(__file__).with_suffix(".npz")

_BOTH = """
    --sample-frequency=8000
    --sample-frequency=22050
    --sample-frequency=44100 --frame-length=20
    --frame-length=32
    --frame-length=12.7 --frame-shift=3.3
    --frame-shift=30 --snip-edges=false
    --snip-edges=false
    --snip-edges=false --sample-frequency=11025 --frame-shift=7
    --remove-dc-offset=false
    --preemphasis-coefficient=0
    --preemphasis-coefficient=0.5 --window-type=rectangular
    --window-type=hamming
    --window-type=hanning
    --window-type=sine
    --window-type=blackman
    --window-type=blackman --blackman-coeff=0.4
    --round-to-power-of-two=false
    --round-to-power-of-two=false --frame-length=24.375
    --num-mel-bins=40
    --low-freq=0
    --low-freq=300 --high-freq=3400
    --high-freq=-400
    --vtln-warp=0.9
    --vtln-warp=1.15 --vtln-low=200 --vtln-high=6000
    --use-energy=true
    --use-energy=false
    --use-energy=true --raw-energy=false
    --use-energy=true --energy-floor=3e9
    --use-energy=true --htk-compat=true
    --use-energy=false --htk-compat=true
    --subtract-mean=true
"""
_ONLY = {
    "fbank": ["--use-log-fbank=false", "--use-power=false"],
    "mfcc": ["--num-ceps=23", "--num-ceps=1", "--cepstral-lifter=0", "--cepstral-lifter=10"],
}
KALDI = [f"{kind} {flags.strip()}" for kind, own in _ONLY.items() for flags in [*_BOTH.strip().splitlines(), *own]]
# Sounds of so few samples are reflected more than once.
SHORT = [80, 150, 399]

FILTERBANKS = [
    {"n_fft": 400},
    {"n_fft": 255, "n_mels": 20, "sample_rate": 8000, "fmin": 300, "fmax": 3400},
    {"n_fft": 256, "n_mels": 20, "htk": True, "norm": None},
    {"n_fft": 256, "n_mels": 20, "fmin": 1500, "norm": 2},
]
LOG_MELS = [
    {"n_mels": 80},
    {"sample_rate": 22050, "n_fft": 2048, "hop_length": 512, "pad_mode": "reflect"},
    {"n_fft": 8192, "hop_length": 1000, "pad_mode": "reflect"},
    {"n_fft": 401, "hop_length": 133, "pad_mode": "edge"},
    {"n_fft": 441, "hop_length": 147, "pad_mode": "symmetric"},
    {"n_fft": 512, "win_length": 301, "window": "hamming"},
    {"center": False, "window": "blackman"},
    {"hop_length": 500, "window": "bartlett"},
    {"power": 1.0, "window": "boxcar"},
    {"power": 1.5, "window": list(np.linspace(0, 1, 400))},
    {"fmin": 100, "fmax": 7000, "htk": True, "norm": None},
    {"ref": 0.01, "amin": 1e-4},
]


def log_mel_options(index):
    return {"sample_rate": 16000, "n_fft": 400, "hop_length": 160, "n_mels": 20} | LOG_MELS[index]


def kaldi(*command, stdin=b""):
    program, *arguments = command
    path = Path(os.environ["KALDI_BIN"], program)
    return subprocess.run([path, *map(str, arguments)], input=stdin, capture_output=True, check=True).stdout


def wav_bytes(sound, rate):
    with io.BytesIO() as file:
        with wave.open(file, "wb") as writer:
            writer.setparams((1, 2, rate, 0, "NONE", ""))
            writer.writeframes((sound * 32768).astype("<i2").tobytes())
        return file.getvalue()


def kaldi_features(case, sound):
    kind, *flags = case.split()
    rate = int(dict(flag.split("=") for flag in flags).get("--sample-frequency", 16000))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.ark").write_bytes(b"u " + wav_bytes(sound, rate))
        archive = kaldi(f"compute-{kind}-feats", "--dither=0", *flags, f"ark:{folder}/in.ark", "ark:-")
    rows, columns = (int.from_bytes(archive[at : at + 4], "little") for at in (8, 13))
    return np.frombuffer(archive, "<f4", offset=17).reshape(rows, columns)


def main():
    import librosa
    from transformers import WhisperFeatureExtractor

    sound = voice(0.15)
    arrays = {"sound": sound} | {case: kaldi_features(case, sound) for case in KALDI}
    for size in SHORT:
        arrays[f"short {size}"] = kaldi_features("fbank --snip-edges=false", sound[:size])
    for index, given in enumerate(FILTERBANKS):
        options = {"n_mels": 80} | given
        arrays[f"filterbank {index}"] = librosa.filters.mel(sr=options.pop("sample_rate", 16000), **options)
    for index in range(len(LOG_MELS)):
        options = log_mel_options(index)
        scale = {name: options.pop(name) for name in ("ref", "amin") if name in options}
        power = librosa.feature.melspectrogram(y=sound, sr=options.pop("sample_rate"), **options)
        arrays[f"log_mel {index}"] = librosa.power_to_db(power, top_db=None, **scale)
    for n_mels in (80, 128):
        extract = WhisperFeatureExtractor(feature_size=n_mels)
        short, long = extract([sound, np.tile(sound, 210)], sampling_rate=16000, return_tensors="np").input_features
        arrays[f"whisper {n_mels}"] = np.stack([short[:, :20], long[:, -20:]])
    np.savez_compressed(FILE, **arrays)


if __name__ == "__main__":
    main()
