import re
import shlex
import shutil

import pytest

import onnxgraft
from onnxgraft.passes.selection import CORE_WORK
from onnxgraft.rules import RULES
from tests.support.manual import DOCS, run_examples

ROOT = DOCS.parent
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def test_the_readme_optimises_its_example(cli, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    readme = (ROOT / "README.md").read_text("utf-8")
    outcome = cli(*shlex.split(re.search(r"\.venv/bin/onnxgraft (.*)", readme)[1]))
    assert outcome.status == 0
    assert re.search(r"Nodes +14 +6\n", outcome.out)
    assert f"```text\n{cli('show', 'small.onnx').out}```" in readme


def test_the_examples_on_optimising_run(cli):
    onnxgraft.load(ROOT / "examples" / "keyword_spotter.onnxtxt").save("model.onnx")
    assert run_examples("optimize.md", cli) == 7
    assert "Min" in [node.op for node in onnxgraft.load("edited.onnx").walk()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_rule_names_lead_somewhere(page):
    text = page.read_text("utf-8")
    for target, anchor in re.findall(r"\]\(([\w./-]+\.md)(?:#([\w-]+))?\)", text):
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / target).read_text("utf-8"))
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]
    for names in re.findall(r"--(?:skip|only|enable) ([a-z][\w,-]+)", text):
        assert set(names.split(",")) <= {*CORE_WORK, *(rule.name for rule in RULES)}
