"""The speed of the front ends on one thread, beside kaldi-native-fbank and librosa, and how it grows with the sound.

python benchmarks/audio.py [VOSK_FOLDER]
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import sys
import time

import kaldi_native_fbank
import librosa
import numpy as np
import onnxruntime

from onnxgraft import audio, kaldi

RATE = 16000


def noise(seconds):
    return np.random.default_rng(0).uniform(-0.3, 0.3, seconds * RATE).astype(np.float32)


def ours(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda sound: lambda: session.run(None, {"waveform": sound[None]})


def native_fbank(sound):
    """At its best: the samples are a list already, and the frames are not fetched."""
    options, samples = kaldi_native_fbank.FbankOptions(), (sound * 32768).tolist()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
    return lambda: kaldi_native_fbank.OnlineFbank(options).accept_waveform(RATE, samples)


def librosa_log_mel(sound):
    options = {"sr": RATE, "n_fft": 400, "hop_length": 160, "n_mels": 80}
    return lambda: librosa.power_to_db(librosa.feature.melspectrogram(y=sound, **options), top_db=None)


def repeated(job, times):
    def all_of_them():
        for _ in range(times):
            job()

    return all_of_them


def best_milliseconds(jobs, rounds):
    """The jobs take turns, so that a busy spell slows them all."""
    times = np.zeros((rounds, len(jobs)))
    for turn, index in np.ndindex(times.shape):
        start = time.perf_counter()
        jobs[index]()
        times[turn, index] = time.perf_counter() - start
    return times.min(axis=0) * 1000


def main(folder=None):
    models = {"fbank": ours(audio.fbank(num_mel_bins=80)), "log_mel": ours(audio.log_mel())}
    for name, peer in {"fbank": native_fbank, "log_mel": librosa_log_mel}.items():
        mine, theirs = best_milliseconds([models[name](noise(30)), peer(noise(30))], 15)
        print(f"{name}, 30 s: {mine:.1f} ms; {peer.__name__} {theirs:.1f} ms; {theirs / mine:.1f} times as fast")
    if folder:
        models["vosk"] = ours(kaldi.convert(folder))
    for name, model in models.items():
        # Each job gets 300 s in all: the best of many short runs would be luckier than the best of a few long ones.
        repeats = np.array([100, 10, 1])
        times = best_milliseconds([repeated(model(noise(300 // n)), n) for n in repeats], 4) / repeats
        growth = " and ".join(f"{ratio:.1f}" for ratio in times[1:] / times[:-1])
        print(f"{name}, 3, 30 and 300 s: {', '.join(f'{t:.1f}' for t in times)} ms; {growth} times as long")


if __name__ == "__main__":
    main(*sys.argv[1:])
