"""The peak memory of a streaming Vosk model on a minute and on an hour of sound: `Stream`, and `onnxgraft run`.

python benchmarks/audio_streaming.py VOSK_FOLDER SOUND_FILE

The sound, which is repeated, is mono at the model's rate. This needs a Unix, and temporary space for an hour's scores.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import soundfile

STREAM = """
import sys, numpy, soundfile
from onnxgraft.kaldi import Stream
stream = Stream(sys.argv[1])
for samples in soundfile.blocks(sys.argv[2], blocksize=1600, dtype="float32"):
    assert numpy.isfinite(stream.accept(samples)).all()
stream.finish()
"""


def peak_megabytes(*arguments):
    child = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, arguments
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def write_repeated(source, target, minutes):
    sound, rate = soundfile.read(source, dtype="int16")
    with soundfile.SoundFile(target, "w", rate, 1) as file:
        while missing := minutes * 60 * rate - file.frames:
            file.write(sound[:missing])


def main(folder, source):
    with tempfile.TemporaryDirectory() as work:
        model, sound = Path(work, "live.onnx"), Path(work, "sound.wav")
        subprocess.run([sys.executable, "-m", "onnxgraft", "kaldi", folder, "--streaming", "-qo", model], check=True)
        for minutes in (1, 60):
            write_repeated(source, sound, minutes)
            stream = peak_megabytes("-c", STREAM, model, sound)
            run = peak_megabytes("-m", "onnxgraft", "run", model, sound, "-qo", "ark:-")
            print(f"{minutes} min: Stream {stream:.0f} MB, run {run:.0f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
