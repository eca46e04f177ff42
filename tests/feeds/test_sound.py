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


def written(kind, sound, rate=RATE, **options):
    soundfile.write(file := io.BytesIO(), sound, rate, format=kind, **options)
    return file.getvalue()


def encoded(kind, codec, rate=48000, *, starts=(0, 1), video=False, comment=""):
    """A second of sound at each of `starts`."""
    with av.open(file := io.BytesIO(), "w", format=kind) as container:
        container.metadata["comment"] = comment
        stream = container.add_stream(codec, rate=rate, layout="mono")
        if video:
            pictures = container.add_stream("mpeg4", rate=1, width=16, height=16)
            black = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
            container.mux(pictures.encode(black) + pictures.encode(None))
        for start in starts:
            frame = av.AudioFrame.from_ndarray(tone(1, rate)[None], format="flt", layout="mono")
            frame.sample_rate, frame.pts = rate, start * rate
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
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
    "joined M4A": (lambda: encoded("ipod", "aac") + encoded("ipod", "aac", 32000), 4),
    "big-endian WAV": (lambda: written("WAV", tone(2), endian="BIG"), 2),
    "WAV with a comment": (lambda: encoded("wav", "pcm_s16le", comment="some data 1234"), 2),
    "video whose sound starts late": (lambda: encoded("matroska", "pcm_u8", starts=(3, 4), video=True), 5),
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


@pytest.mark.parametrize("kind", ["WAV", "RF64", "W64", "AIFF", "CAF", "NIST", "FLAC", "OGG"])
def test_joined_files_are_each_read_by_their_own_header(kind):
    first, second = written(kind, tone(1)), written(kind, np.c_[tone(1, 44100), tone(1, 44100)], 44100)
    np.testing.assert_array_equal(read(first + second), np.r_[read(first), read(second)])


def test_chained_ogg_of_two_qualities():
    first, second = (written("OGG", tone(1), compression_level=level) for level in (0.1, 0.9))
    np.testing.assert_allclose(read(first + second), np.r_[read(first), read(second)], atol=1e-6)


@pytest.mark.parametrize(("kind", "codec"), [("webm", "libopus"), ("aiff", "pcm_s16be"), ("wav", "pcm_s16le")])
def test_a_file_that_is_cut_short_gets_a_warning(kind, codec):
    data = encoded(kind, codec, comment="x" * 5000)
    with pytest.warns(GraftWarning, match="missing|cut short"):
        read(data[: len(data) * 3 // 4])


def test_sound_beyond_a_wav_headers_size_gets_a_warning():
    data = written("WAV", tone(1))
    with pytest.warns(GraftWarning, match="claims 8000 of its 32000 bytes"):
        read(data[:40] + (8000).to_bytes(4, "little") + data[44:])
    assert len(read(data + b"JUNK" + (8000).to_bytes(4, "little") + bytes(8000))) == RATE


def test_sound_after_a_lost_page_keeps_its_time():
    data = encoded("ogg", "libopus", starts=range(5))
    with pytest.warns(GraftWarning, match="damaged or missing"):
        sound = read(data[: len(data) // 2] + bytes(100) + data[len(data) // 2 + 100 :])
    assert len(sound) / RATE == pytest.approx(5, abs=0.05)


def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("a.wav", tone(1), RATE)
    with pytest.raises(GraftError, match="cannot be read as sound"):
        read(b"ffconcat version 1.0\nfile a.wav\n")
