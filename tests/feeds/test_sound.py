import io

import av
import numpy as np
import pytest
import soundfile

from onnxgraft import GraftError, GraftWarning
from onnxgraft.feeds.sound import read_sound

pytestmark = pytest.mark.filterwarnings("error")
RATE = 16000


def tone(seconds, rate=RATE):
    return np.float32(0.3 * np.sin(2 * np.pi * 300 * np.arange(seconds * rate) / rate))


def written(kind, sound, rate=RATE):
    soundfile.write(file := io.BytesIO(), sound, rate, format=kind)
    return file.getvalue()


def encoded(kind, codec, rate=48000):
    with av.open(file := io.BytesIO(), "w", format=kind) as container:
        stream = container.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(tone(2, rate)[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


def read(data):
    return np.concatenate(list(read_sound(io.BytesIO(data), RATE, as_kaldi=False)))


def piped_mp3():
    """It has no frame that gives its length, and it begins with its largest frames."""
    data = written("MP3", np.r_[np.random.default_rng(0).normal(0, 0.2, RATE), tone(9)])
    return data[data.index(data[:2], data.index(b"Xing") + 150) :]


def piped_wav():
    data = written("WAV", tone(2))
    return data[:4] + bytes(4) + data[8:40] + bytes(4) + data[44:]


FILES = {
    "piped MP3": (piped_mp3, 10),
    "piped WAV": (piped_wav, 2),
    "joined MP3 with tags": (lambda: encoded("mp3", "mp3") * 2, 4),
    "joined MP3 of two rates": (lambda: written("MP3", tone(2)) + written("MP3", tone(2, 48000), 48000), 4),
    "chained Ogg": (lambda: written("OGG", tone(2)) + written("OGG", tone(2)), 4),
    "M4A": (lambda: encoded("ipod", "aac"), 2),
    "WebM": (lambda: encoded("webm", "libopus"), 2),
}


@pytest.mark.parametrize("name", FILES)
def test_all_of_the_sound_is_read(name):
    make, seconds = FILES[name]
    sound = read(make())
    assert len(sound) / RATE == pytest.approx(seconds, abs=0.2)
    assert np.abs(np.fft.rfft(sound[-RATE:])).argmax() == 300


def test_a_damaged_flac_gets_a_warning():
    data = written("FLAC", tone(3))
    with pytest.warns(GraftWarning, match="damaged or missing"):
        read(data[: len(data) // 2] + bytes(100) + data[len(data) // 2 + 100 :])


def test_joined_wav_files_are_not_taken_for_the_first():
    with pytest.raises(GraftError, match="several WAV files"):
        read(written("WAV", tone(1)) * 2)


def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("a.wav", tone(1), RATE)
    with pytest.raises(GraftError, match="cannot be read as sound"):
        read(b"ffconcat version 1.0\nfile a.wav\n")
