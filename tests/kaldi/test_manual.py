"""The page on Kaldi networks. Run as a module, this writes its table of components."""

import re
import shutil
from collections import defaultdict

from onnxgraft.kaldi.formats.nnet1 import NNET1
from onnxgraft.kaldi.formats.nnet2 import NNET2
from onnxgraft.kaldi.formats.nnet3 import NNET3
from tests.kaldi.cases import case
from tests.support.manual import DOCS, run_examples

PAGE = DOCS / "kaldi.md"


def with_table(page):
    names = defaultdict(lambda: defaultdict(list))
    for generation in (NNET3, NNET2, NNET1):
        for name, kind in sorted(generation.items()):
            names[kind.define.__doc__][generation.name].append(
                name if generation is NNET1 else name.removesuffix("Component")
            )
    rows = [["computes", "nnet3", "nnet2", "nnet1"], ["---"] * 4]
    rows += [[text, *(", ".join(own[f"nnet{n}"]) for n in "321")] for text, own in names.items()]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return re.sub(r"(?s)(?<=this table -->\n).*(?=<!-- end of)", lambda _: table, page)


def test_the_table_of_components_is_current():
    page = PAGE.read_text("utf-8")
    assert "| Tdnn |" in page
    assert page == with_table(page)


def test_the_examples_run(cli, tmp_path):
    shutil.copytree(case("nnet3_tdnn_lstm").folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "model.mdl").rename(tmp_path / "final.mdl")
    assert run_examples("kaldi.md", cli) == 7


if __name__ == "__main__":
    PAGE.write_text(with_table(PAGE.read_text("utf-8")), "utf-8")
