"""The share of a recogniser's own words that change when silence surrounds the clips: ours, and the `vosk` package's.

pip install vosk
python benchmarks/transcribe_silence.py VOSK_FOLDER CLIP.wav ...

The clips are mono, at 16 kHz.
"""

import functools
import json
import sys

import numpy as np
import soundfile
import vosk

from onnxgraft.jobs.running.references import word_errors
from onnxgraft.kaldi import Recognizer

RATE = 16000
SURROUNDINGS = {
    "3 s of zeros before": (np.zeros(3 * RATE), []),
    "10 s of zeros after": ([], np.zeros(10 * RATE)),
    "10 s of faint hiss before": (np.random.default_rng(0).normal(0, 30 / 32768, 10 * RATE), []),
}


def our_words(recognizer, sound):
    recognizer.reset()
    return " ".join(map(str, recognizer.accept(sound) + recognizer.finish())).split()


def vosks_words(model, sound):
    recognizer, samples = vosk.KaldiRecognizer(model, RATE), (sound * 32767).round().astype("<i2")
    pieces = np.split(samples, range(RATE // 5, len(samples), RATE // 5))
    results = [recognizer.Result() for piece in pieces if recognizer.AcceptWaveform(piece.tobytes())]
    return " ".join(json.loads(result)["text"] for result in (*results, recognizer.FinalResult())).split()


def main(folder, *paths):
    vosk.SetLogLevel(-1)
    clips = [soundfile.read(path)[0] for path in paths]
    tools = {
        "onnxgraft": functools.partial(our_words, Recognizer(folder, sample_rate=RATE, threads=1)),
        "vosk": functools.partial(vosks_words, vosk.Model(folder)),
    }
    for tool, words_of in tools.items():
        plain = list(map(words_of, clips))
        for name, (before, after) in SURROUNDINGS.items():
            surrounded = (words_of(np.r_[before, clip, after]) for clip in clips)
            print(f"{tool}, {name}: {sum(map(word_errors, plain, surrounded)) / sum(map(len, plain)):.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
