"""`transcribe` beside the `vosk` package: the CPU time of the whole process, once the graph has been joined.

pip install vosk
python benchmarks/transcribe.py VOSK_FOLDER CLIP.wav ...
"""

import resource
import subprocess
import sys

ROUNDS = 3
VOSK = """
import sys, vosk, wave
model = vosk.Model(sys.argv[1])
for clip in map(wave.open, sys.argv[2:]):
    recognizer = vosk.KaldiRecognizer(model, clip.getframerate())
    while samples := clip.readframes(4000):
        if recognizer.AcceptWaveform(samples):
            print(recognizer.Result())
    print(recognizer.FinalResult())
"""
TOOLS = {"onnxgraft": ["-m", "onnxgraft", "transcribe"], "vosk": ["-c", VOSK]}


def seconds(arguments):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, *arguments, *sys.argv[1:]], check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


if __name__ == "__main__":
    ours, theirs = map(min, zip(*([seconds(tool) for tool in TOOLS.values()] for _ in range(ROUNDS)), strict=True))
    print(f"onnxgraft {ours:.1f} s, vosk {theirs:.1f} s: {ours / theirs:.2f} of its time")
