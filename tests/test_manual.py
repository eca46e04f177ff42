import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxgraft
from onnxgraft.passes.selection import CORE_WORK
from onnxgraft.rules import RULES
from tests.precision.models import feeds, with_weights
from tests.support.exports import save_photos, save_tokenizer, save_translator, sentences
from tests.support.manual import DOCS, run_examples

ROOT = DOCS.parent
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def test_the_examples_of_the_readme_run(cli, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    readme = (ROOT / "README.md").read_text("utf-8")
    printed = cli(*shlex.split(re.search(r"\.venv/bin/onnxgraft (.*)", readme)[1])).out
    assert re.search(r"Size .* 0\.2\d of it\n(.*\n)?Error +0 +0\.\d\d%", printed)
    assert onnxgraft.run("small.onnx", "examples/digits")["scores"].argmax(1).tolist() == list(range(10))
    assert run_examples("../README.md", cli) == 2
    assert f"```text\n{cli('show', 'lean.onnx').out}```" in readme


def test_the_examples_on_optimising_run(cli):
    onnxgraft.load(ROOT / "examples" / "keyword_spotter.onnxtxt").save("model.onnx")
    assert run_examples("optimize.md", cli) == 7
    assert "Min" in [node.op for node in onnxgraft.load("edited.onnx").walk()]


def test_the_examples_on_adapting_run(cli):
    onnxgraft.load(ROOT / "examples" / "keyword_spotter.onnxtxt").save("model.onnx")
    assert run_examples("adapt.md", cli) == 3
    assert [value.name for value in onnxgraft.load("app.onnx").graph.inputs] == ["mel"]


def save_samples(folder, samples):
    Path(folder).mkdir()
    for number, arrays in enumerate(samples):
        np.savez(f"{folder}/{number:02}.npz", **arrays)


def save_embedder(folder):
    names = ("input_ids", "attention_mask", "token_type_ids")
    text = f"({', '.join(f'int64[N,T] {name}' for name in names)}) => (float[N,T,64] y) {{ y = Gather(w, input_ids) }}"
    Path(folder, "onnx").mkdir(parents=True)
    onnx.save(with_weights(text, 17, w=(512, 64)), f"{folder}/onnx/model.onnx")
    save_tokenizer(folder)
    Path("sentences.txt").write_text("\n".join(sentences(4)))


def test_the_examples_on_quantising_run(cli):
    save_embedder("minilm")
    save_translator("whisper-tiny")
    Path("clips").mkdir()
    shutil.copy("sentences.txt", "clips")
    assert run_examples("quantize.md", cli) == 3


def test_the_examples_on_debugging_run(cli):
    text = "(float[N,128] x) => (float[N,128] y) { a = MatMul(x, v)  b = Tanh(a)  y = MatMul(b, w) }"
    onnx.save(model := with_weights(text, 17, v=(128, 128), w=(128, 128)), "minilm.onnx")
    save_samples("samples", feeds(shape=(16, 128)))
    onnx.save(onnxgraft.quantize(model), "edited.onnx")
    assert run_examples("debugging.md", cli, failing="compare") == 3


def test_the_examples_on_shipping_run(cli):
    shutil.copytree(ROOT / "examples", "examples")
    image = (
        "(float[N,3,H,W] x) => (float[N,64] y) { c = Conv<strides=[9,9]>(x, w)  p = GlobalMaxPool(c)  y = Flatten(p) }"
    )
    Path("resnet18").mkdir()
    onnx.save(with_weights(image, 17, w=(64, 3, 7, 7)), "resnet18/model.onnx")
    save_photos("photos", 4)
    save_embedder(".")
    assert run_examples("shipping.md", cli) == 7
    assert onnxgraft.run("classifier.onnx", "photos/0.png")["classes"].shape == (1, 5)
    ids, mask, types = np.array([[[3, 5, 9]], [[1, 1, 0]], [[0, 0, 0]]])
    padded = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
    mean = onnxgraft.run("onnx/model.onnx", padded)["y"][:, :2].mean(1)
    np.testing.assert_allclose(onnxgraft.run("pooled.onnx", padded)["embedding"], mean / np.linalg.norm(mean), 1e-5)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_rule_names_lead_somewhere(page):
    text = page.read_text("utf-8")
    for target, anchor in re.findall(r"\]\(([\w./-]+\.md)(?:#([\w-]+))?\)", text):
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / target).read_text("utf-8"))
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]
    for names in re.findall(r"--(?:skip|only|enable) ([a-z][\w,-]+)", re.sub(r"(?s)```text.*?```", "", text)):
        assert set(names.split(",")) <= {*CORE_WORK, *(rule.name for rule in RULES)}
