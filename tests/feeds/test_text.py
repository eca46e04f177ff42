import re
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxgraft
from onnxgraft import GraftError, GraftWarning
from onnxgraft.feeds.feed import feeds_for
from onnxgraft.feeds.text import texts_in
from tests.precision.models import with_weights
from tests.support.exports import WORDS, save_json, save_language_model, save_tokenizer, sentences

FOX = [1, *map(WORDS.index, ["the", "quick", "fox"]), 2]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    (tmp_path / "hub/onnx").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "hub")
    save_tokenizer(".")
    Path("fox.txt").write_text("the quick fox\n")


def model(shape="N,T", body="y = Identity(input_ids)", **weights):
    names = "input_ids attention_mask token_type_ids position_ids".split()
    inputs = ", ".join(f"int32[{shape}] {name}" for name in names)
    onnx.save(with_weights(f"({inputs}) => (int32[{shape}] y) {{ {body} }}", **weights), "onnx/model.onnx")
    return onnxgraft.load("onnx/model.onnx")


def inputs_of(model, path="fox.txt"):
    return {name: array.tolist() for name, array in feeds_for(model, path)[0].inputs().items()}


def texts(text, **options):
    Path("a.txt").write_text(text, **options)
    return [text for _, text in texts_in(Path("a.txt"))]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_lines_and_paragraphs_are_samples_however_they_are_saved(newline):
    lines = sentences(6, length=30)
    wrapped = "\n\n\n".join(textwrap.fill(line, 50) for line in lines)
    with_a_gap = "\n".join(["", *lines[:2], "  ", *lines[2:], "", ""])
    for text in ("\n".join(lines), "\n\n".join(lines), wrapped, with_a_gap):
        assert texts(text, encoding="utf-8-sig", newline=newline) == lines


@pytest.mark.parametrize(
    ("text", "encoding", "cause"), [("é", "cp1252", "UTF-8"), ("a", "utf-16-le", "UTF-8"), (" \n", "ascii", "no text")]
)
def test_what_is_no_text_is_named(text, encoding, cause):
    with pytest.raises(GraftError, match=f"a.txt: .*{cause}"):
        texts(text, encoding=encoding)


def test_all_inputs_follow_from_the_tokens():
    assert inputs_of(model()) == {
        "input_ids": [FOX],
        "attention_mask": [[1] * 5],
        "token_type_ids": [[0] * 5],
        "position_ids": [[0, 1, 2, 3, 4]],
    }


def test_text_is_padded_and_cut_to_a_fixed_size():
    found = inputs_of(model("2,7"))
    assert (found["input_ids"], found["attention_mask"][0]) == ([[*FOX, 3, 3]] * 2, [1] * 5 + [0] * 2)
    save_json("tokenizer_config.json", padding_side="left", pad_token={"content": "[SEP]"})
    found = inputs_of(model("1,7"))
    assert (found["input_ids"], found["position_ids"]) == ([[2, 2, *FOX]], [[0, 0, 0, 1, 2, 3, 4]])
    with pytest.warns(GraftWarning, match="4 tokens at most"):
        assert inputs_of(model("1,4"))["input_ids"] == [[*FOX[:3], 2]]


def test_text_is_cut_to_the_positions_that_the_model_has():
    with pytest.warns(GraftWarning, match="3 tokens at most"):
        inputs_of(model(body="p = Gather(table, position_ids)  y = Identity(input_ids)", table=(3, 8)))
    save_json("tokenizer_config.json", model_max_length=4)
    with pytest.warns(GraftWarning, match="4 tokens at most"):
        inputs_of(model())


def test_caches_start_empty():
    save_language_model("decoder")
    inputs = feeds_for(onnxgraft.load("decoder/model.onnx"), "fox.txt")[0].inputs()
    assert inputs["past_key_values.0.key"].shape == (1, 1, 0, 128)


def test_run_gives_a_row_for_each_line():
    Path("two.TXT").write_text("the quick fox\nfox")
    assert onnxgraft.run(model(), "two.TXT")["y"].tolist() == [FOX, [1, FOX[3], 2, 0, 0]]


def test_a_check_pads_to_the_sizes_that_were_fixed():
    result = onnxgraft.optimize(model(), dims={"T": 9}, feed="fox.txt")
    assert result.graph.inputs[0].shape[1] == 9


def test_notes_in_a_folder_are_no_samples():
    Path("texts").mkdir()
    for name in ("README.txt", "License.txt", "b.txt", ".a.txt"):
        Path("texts", name).write_text("the fox")
    assert [feed.label for feed in feeds_for(model(), "texts")] == [f"{Path('texts/b.txt')}, line 1"]


def test_a_tokenizer_that_is_missing_or_damaged_is_named():
    with pytest.raises(GraftError, match=r"fox\.txt: .*onnxgraft\.load"):
        onnxgraft.run(model().to_proto(), "fox.txt")
    Path("tokenizer.json").write_text("{")
    with pytest.raises(GraftError, match=r"tokenizer\.json: this cannot be read"):
        feeds_for(model(), "fox.txt")
    Path("tokenizer.json").unlink()
    with pytest.raises(GraftError, match=r"there is no tokenizer\.json in .*onnx or the folder above"):
        feeds_for(model(), "fox.txt")


def test_of_thousands_of_samples_some_are_used(cli):
    save_language_model("decoder")
    Path("many.txt").write_text("\n".join(sentences(3000)))
    done = cli("quantize", "decoder/model.onnx", "-o", "decoder/small.onnx", "--feed", "many.txt")
    assert re.search(r"Used \d\d of the 3,000 samples", done.out)
    before, after = (
        onnxgraft.run(path, "many.txt")["logits"][::100] for path in ("decoder/model.onnx", "decoder/small.onnx")
    )
    assert 0 < np.linalg.norm(before - after) / np.linalg.norm(before) < 0.1


@pytest.mark.parametrize("count", [8, 3000])
def test_a_stray_blank_line_does_not_join_unpunctuated_lines(count):
    lines = [line.removesuffix(" .") for line in sentences(count, length=9)]
    assert texts("\n".join([*lines[:4], "", *lines[4:]])) == lines


def test_the_settings_say_which_marks_a_llama_tokenizer_adds():
    save_json("tokenizer_config.json", tokenizer_class="LlamaTokenizerFast", add_bos_token=True, bos_token="[PAD]")
    assert inputs_of(model())["input_ids"] == [[3, *FOX[1:-1]]]


@pytest.mark.parametrize(("stored", "length"), [([0, 1, 2, 3], 4), ([0, 0, 0, 0], 5)])
@pytest.mark.filterwarnings("ignore:.*tokens at most")
def test_only_a_table_that_is_read_by_counting_limits_the_length(stored, length):
    body = "n = Shape<start=1>(input_ids)  s = Slice(stored, zero, n)  p = Gather(table, s)  y = Identity(input_ids)"
    limited = model(body=body, stored=np.int64(stored), zero=np.int64([0]), table=(4, 8))
    assert len(inputs_of(limited)["input_ids"][0]) == length
