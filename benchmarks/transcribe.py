"""`transcribe` beside the `vosk` package: the CPU time of the whole process. Also its first run, and its memory.

pip install vosk
python benchmarks/transcribe.py VOSK_FOLDER CLIP.wav ...

It needs Linux, and temporary space for the joined graph.
"""

import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from audio_streaming import write_repeated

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


def peak_megabytes(sound):
    """Of its own memory, which leaves out the mapped graph."""
    child = subprocess.Popen([sys.executable, *TOOLS["onnxgraft"], sys.argv[1], sound], stdout=subprocess.DEVNULL)
    sizes = []
    while child.poll() is None:
        sizes += re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text())
        time.sleep(0.05)
    assert child.returncode == 0
    return max(map(int, sizes)) / 1024


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        os.environ["XDG_CACHE_HOME"] = work
        print(f"the first run: {seconds(TOOLS['onnxgraft']):.0f} s")
        rounds = [[seconds(tool) for tool in TOOLS.values()] for _ in range(ROUNDS)]
        ours, theirs = map(min, zip(*rounds, strict=True))
        print(f"onnxgraft {ours:.1f} s, vosk {theirs:.1f} s: {ours / theirs:.2f} of its time")
        for minutes in (1, 20):
            write_repeated(sys.argv[2], sound := Path(work, "long.wav"), minutes)
            print(f"{minutes} min: {peak_megabytes(sound):.0f} MB")
