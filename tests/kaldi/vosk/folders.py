"""Tiny Vosk folders in `cases/`, and how Kaldi's programs make them and their results.

KALDI_BIN=... python -m tests.kaldi.vosk.folders
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import kaldiio
import numpy as np

from tests.audio.references import kaldi, wav_bytes
from tests.audio.signals import voice

CASES = Path(__file__).with_name("cases")
RATE = 8000
# The first outlasts the windows and the i-vector's count limit; the last is a single frame.
SOUNDS = {"long": voice(11.3, RATE, seed=1), "short": voice(0.83, RATE, seed=2), "tiny": voice(0.03, RATE, seed=3)}
SPEAKERS = {"long": voice(4.5, RATE, seed=4), "short": voice(0.7, RATE, seed=5)}
OTHER_RATES = {rate: voice(4.2, rate, seed=6) for rate in (6000, 16000, 44100)}

MFCC = f"--sample-frequency={RATE}\n--num-ceps=10\n--use-energy=false\n--allow-downsample=true\n"
# Files to write, by text or as a copy of another, and to remove.
VARIANTS = {
    "plain": {},
    "normalised": {
        "am/global_cmvn.stats": Path("ivector/global_cmvn.stats"),
        "ivector/online_cmvn.conf": "--cmn-window=50\n--global-frames=20\n--norm-vars=true\n--skip-dims=2:3\n",
        "ivector/splice.conf": "--left-context=0\n--right-context=3\n",
    },
    "centred_fbank": {
        "conf/mfcc.conf": None,
        "conf/fbank.conf": f"--sample-frequency={RATE}\n--num-mel-bins=10\n--snip-edges=false\n",
        "ivector/online_cmvn.conf": "--norm-means=false\n",
    },
    "no_ivector": {"am/final.mdl": Path("no_ivector.mdl"), "conf/model.conf": "--beam=10\n"},
}

_LAYERS = """
    input-node name=input dim=10
    component name=a type=AffineComponent input-dim={width} output-dim=16 param-stddev=0.02
    component-node name=a component=a input=Append(Offset(input, -1), input, Offset(input, 1){ivector})
    component name=r type=RectifiedLinearComponent dim=16
    component-node name=r component=r input=a
"""
_SPEECH = """
    component name=b type=AffineComponent input-dim=32 output-dim=6
    component-node name=b component=b input=Append(Offset(r, -3), Offset(r, 3))
    output-node name=output input=b
"""
_POOLING = """
    component name=e type=StatisticsExtractionComponent input-dim=16 input-period=1 output-period=1
    component-node name=e component=e input=r
    component name=p type=StatisticsPoolingComponent input-dim=33 left-context=0 right-context=10000 output-stddevs=true
    component-node name=p component=p input=Round(e, 1)
    component name=b type=AffineComponent input-dim=32 output-dim=8
    component-node name=b component=b input=Round(p, 1)
    output-node name=output input=b
"""
TOPOLOGY = """<Topology> <TopologyEntry> <ForPhones> 1 2 3 4 5 6 </ForPhones>
    <State> 0 <PdfClass> 0 <Transition> 0 0.5 <Transition> 1 0.5 </State> <State> 1 </State>
    </TopologyEntry> </Topology>"""


def write_variant(name, folder):
    shutil.copytree(CASES / "speech", folder)
    for path, content in VARIANTS[name].items():
        if content is None:
            (folder / path).unlink()
        else:
            (folder / path).write_bytes(
                (folder / content).read_bytes() if isinstance(content, Path) else content.encode()
            )
    return folder


def _run(lines):
    for line in lines.strip().splitlines():
        kaldi(*line.split())


def _write(files):
    for path, text in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)


def _write_sounds(sounds, rate=RATE):
    Path("wav.ark").write_bytes(b"".join(f"{key} ".encode() + wav_bytes(x, rate) for key, x in sounds.items()))
    _write({"spk2utt": "".join(f"{key} {key}\n" for key in sounds)})


def _make_speech():
    adapted = _LAYERS.format(width=38, ivector=", Scale(20, ReplaceIndex(ivector, t, 0))")
    _write(
        {
            "speech/conf/mfcc.conf": MFCC,
            "speech/conf/model.conf": "--beam=10\n--frame-subsampling-factor=3\n--endpoint.silence-phones=1:2\n",
            "speech/ivector/splice.conf": "--left-context=2\n--right-context=1\n",
            "speech/ivector/online_cmvn.conf": "# the defaults\n",
            "adapted": "input-node name=ivector dim=8" + adapted + _SPEECH,
            "alone": _LAYERS.format(width=30, ivector="") + _SPEECH,
            "topology": TOPOLOGY,
        }
    )
    Path("speech/am").mkdir()
    kaldiio.save_mat("speech/ivector/final.mat", np.random.default_rng(0).normal(0, 0.02, (6, 41)).astype("f"))
    _write_sounds({f"u{seed}": voice(3, RATE, seed) for seed in range(10, 40)})
    _run("""
        gmm-init-mono topology 10 mono tree
        nnet3-init adapted adapted.raw
        nnet3-init alone alone.raw
        nnet3-am-init mono adapted.raw speech/am/final.mdl
        nnet3-am-init mono alone.raw speech/no_ivector.mdl
        compute-mfcc-feats --config=speech/conf/mfcc.conf --dither=0 ark:wav.ark ark:feats
        compute-cmvn-stats --binary=false ark:feats speech/ivector/global_cmvn.stats
        apply-cmvn-online speech/ivector/global_cmvn.stats ark:feats ark:normalised
        splice-feats --config=speech/ivector/splice.conf ark:normalised ark:spliced
        transform-feats speech/ivector/final.mat ark:spliced ark:points
        gmm-global-init-from-feats --num-gauss=16 --num-threads=1 ark:points speech/ivector/final.dubm
        gmm-global-to-fgmm speech/ivector/final.dubm full
        ivector-extractor-init --ivector-dim=8 --use-weights=false full 0.ie
        gmm-global-get-post --n=5 speech/ivector/final.dubm ark:points ark:posteriors
        ivector-extractor-acc-stats 0.ie ark:points ark:posteriors sums
        ivector-extractor-est 0.ie sums speech/ivector/final.ie
    """)


def _make_speaker():
    _write({"speaker/mfcc.conf": MFCC, "pooling": _LAYERS.format(width=30, ivector="") + _POOLING})
    generator = np.random.default_rng(0)
    _write({"speaker/mean.vec": f" [ {' '.join(map(str, generator.normal(0, 0.3, 8).round(3)))} ]\n"})
    kaldiio.save_mat("speaker/transform.mat", generator.normal(0, 1, (5, 8)).astype("f"))
    _run("nnet3-init pooling speaker/final.ext.raw")


def speech_results(folder, sounds, rate=RATE, ivector_flags=()):
    """What Kaldi computes from each sound: features, online i-vectors, and scores with the last i-vector."""
    _write_sounds(sounds, rate)
    kind, iv = "mfcc" if (folder / "conf/mfcc.conf").exists() else "fbank", folder / "ivector"
    _run(f"compute-{kind}-feats --config={folder}/conf/{kind}.conf --dither=0 ark:wav.ark ark:features")
    kaldi(
        "ivector-extract-online2",
        *ivector_flags,
        *(f"--splice-config={iv}/splice.conf", f"--cmvn-config={iv}/online_cmvn.conf", f"--lda-matrix={iv}/final.mat"),
        *(f"--global-cmvn-stats={iv}/global_cmvn.stats", f"--diag-ubm={iv}/final.dubm", "--max-count=100"),
        *(f"--ivector-extractor={iv}/final.ie", "ark:spk2utt", "ark:features", "ark:ivectors"),
    )
    kaldiio.save_ark("last", {key: rows[-1] for key, rows in kaldiio.load_ark("ivectors")})
    if (folder / "am/global_cmvn.stats").exists():
        _run(f"apply-cmvn-online {folder}/am/global_cmvn.stats ark:features ark:normalised")
        shutil.move("normalised", "features")
    adapted = b"ivector" in (folder / "am/final.mdl").read_bytes()
    flags = "--frame-subsampling-factor=3 --ivectors=ark:last" if adapted else ""
    _run(f"nnet3-compute {flags} --frames-per-chunk=30000 {folder}/am/final.mdl ark:features ark:scores")
    return {f"{key} {name}": x for name in ("features", "ivectors", "scores") for key, x in kaldiio.load_ark(name)}


def speaker_results(folder, sounds, rate=RATE, chunk_size=-1):
    _write_sounds(sounds, rate)
    network = folder / "final.ext.raw"
    _run(f"""
        compute-mfcc-feats --config={folder}/mfcc.conf --dither=0 --allow-upsample ark:wav.ark ark:features
        apply-cmvn-sliding --center=true --cmn-window=300 ark:features ark:normalised
        nnet3-xvector-compute --min-chunk-size=50 --chunk-size={chunk_size} {network} ark:normalised ark:raw
        ivector-subtract-global-mean {folder}/mean.vec ark:raw ark:centred
        transform-vec {folder}/transform.mat ark:centred ark:white
        ivector-normalize-length ark:white ark:vectors
    """)
    return dict(kaldiio.load_ark("vectors"))


def main():
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        _make_speech()
        _make_speaker()
        for name in ("speech", "speaker"):
            shutil.copytree(name, CASES / name, dirs_exist_ok=True)
        arrays = {f"speaker {key}": x for key, x in speaker_results(CASES / "speaker", SPEAKERS).items()}
        for rate, sound in OTHER_RATES.items():
            arrays[f"speaker at {rate}"] = speaker_results(CASES / "speaker", {"u": sound}, rate)["u"]
        for name in VARIANTS:
            results = speech_results(write_variant(name, Path("variants", name)), SOUNDS)
            arrays |= {f"{name} {key}": x for key, x in results.items() if key != "long features"}
        np.savez_compressed(CASES / "expected.npz", **arrays)


if __name__ == "__main__":
    main()
