"""Small decoding graphs for the speech folder of the tests, and the words that Kaldi finds in them.

KALDI_BIN=... python -m tests.kaldi.decoding.graphs
"""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import kaldiio
import numpy as np

from tests.kaldi.vosk import folders

CASES = Path(__file__).with_name("cases")
TRANSITIONS = folders.CASES / "speech/am/final.mdl"
# The phones are silence, the first, last and inner ones of a word, and two that are words. 7 to 9 are marks.
LEXICON = {"do": "2 3", "ré": "2 4 3", "mi": "5 8", "me": "5 9", "<fa>": "6", "sol": "2 4 4 3"}
PLACES = "1 nonword\n2 begin\n3 end\n4 internal\n5 singleton\n6 singleton\n"
SCORES = {
    f"u{seed}": np.random.default_rng(seed).normal(0, 2, (30, 6)).repeat(3, axis=0).astype(np.float32)
    for seed in range(8)
}

_SCRIPT = """
gmm-init-mono topology 10 mono tree
fstcompile L.txt | fstarcsort --sort_type=olabel > L.fst
fstcompile G.txt | fstarcsort --sort_type=ilabel > G.fst
with_hmms() {
  fstcomposecontext --context-size=1 --central-position=0 --read-disambig-syms=marks labels | fstarcsort > C.fst
  make-h-transducer --disambig-syms-out=halves/disambig_tid.int labels tree final.mdl > H.fst
  fsttablecompose H.fst C.fst | fstdeterminizestar --use-log=true
}
fsttablecompose L.fst G.fst | fstdeterminizestar --use-log=true | with_hmms > HCLGa.fst
fstrmsymbols halves/disambig_tid.int HCLGa.fst | add-self-loops --reorder=true final.mdl |
  fstconvert --fst_type=const > whole/HCLG.fst
fstcompile L_alone.txt | fstdeterminizestar | with_hmms > HCLa.fst
add-self-loops --disambig-syms=halves/disambig_tid.int --reorder=true final.mdl HCLa.fst |
  fstarcsort --sort_type=olabel | fstconvert --fst_type=olabel_lookahead --save_relabel_opairs=pairs > halves/HCLr.fst
awk 'NR == FNR {new[$1] = $2; next} $1 != "#0" {print $1, $2 ? new[$2] : 0}' pairs whole/words.txt > relabelled
fstcompile --isymbols=relabelled --osymbols=relabelled --keep_osymbols G_named.txt | fstarcsort |
  fstconvert --fst_type=ngram > halves/Gr.fst
latgen-faster-mapped --acoustic-scale=1 --beam=30 --lattice-beam=0.5 final.mdl whole/HCLG.fst ark:scores.ark ark:- |
  lattice-1best ark:- ark:- | lattice-align-words whole/word_boundary.int final.mdl ark:- ark:- |
  nbest-to-ctm ark:- ctm
"""


def _lexicon(*, backs_off):
    """State 0 is between words, where silence may come."""
    lines, states = ["0 0 1 0 1.0", *["0 0 7 7"] * backs_off], iter(range(1, 100))
    for word, phones in enumerate(map(str.split, LEXICON.values()), 1):
        path = [0, *(next(states) for _ in phones[1:]), 0]
        lines += [f"{path[at]} {path[at + 1]} {phone} {0 if at else word}" for at, phone in enumerate(phones)]
    return "\n".join([*lines, "0\n"])


def _grammar(names, backing_off):
    """Bigrams. State 0 is the start, 1 has no history, and each word has one of its own."""
    random, lines = np.random.default_rng(0), []
    for state in range(2 + len(names)):
        words = range(len(names)) if state == 1 else sorted(random.choice(len(names), 2, replace=False))
        lines += [f"{state} 1 {backing_off} {random.uniform(0.5, 2):.2f}"] * (state != 1)
        lines += [f"{state} {2 + word} {names[word]} {names[word]} {random.uniform(0.2, 3):.2f}" for word in words]
        lines += [f"{state} {random.uniform(0.2, 2):.2f}"] * (state % 2)
    return "\n".join(lines) + "\n"


def run_kaldi(script):
    programs = os.environ["KALDI_BIN"]
    paths = {"PATH": f"{programs}:{os.environ['PATH']}", "LD_LIBRARY_PATH": f"{programs}/../lib/fst:{programs}/../lib"}
    subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=paths, check=True)


def main():
    names = ["<eps>", *LEXICON, "#0"]
    files = {
        "topology": folders.TOPOLOGY,
        "marks": "7\n8\n9\n",
        "L.txt": _lexicon(backs_off=True),
        "L_alone.txt": _lexicon(backs_off=False),
        "G.txt": _grammar(range(1, 1 + len(LEXICON)), "7 0"),
        "G_named.txt": _grammar(list(LEXICON), "<eps> <eps>"),
        "whole/words.txt": "".join(f"{name} {label}\n" for label, name in enumerate(names)),
        "whole/word_boundary.int": PLACES,
        "halves/phones/word_boundary.int": PLACES,
    }
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text, "utf-8")
        shutil.copy(TRANSITIONS, ".")
        kaldiio.save_ark("scores.ark", SCORES)
        run_kaldi(_SCRIPT)
        for name in ("whole", "halves"):
            shutil.copytree(name, CASES / name, dirs_exist_ok=True)
        expected = {key: [] for key in SCORES}
        for key, _, start, length, word in map(str.split, Path("ctm").read_text().splitlines()):
            expected[key].append([names[int(word)], float(start), round(float(start) + float(length), 2)])
    (CASES / "expected.json").write_text(json.dumps(expected, ensure_ascii=False) + "\n", "utf-8")


if __name__ == "__main__":
    main()
