import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxgraft
from onnxgraft import GraftError, GraftWarning
from tests.support.exports import WORDS, save_language_model, save_translator, sentences
from tests.support.oracle import noise, run


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text("\n".join(sentences(8)))


def listing(folder):
    return {
        file.relative_to(folder).as_posix(): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()
    }


def translation(folder, text, merged, tokens=None):
    """The probabilities of each step, and the tokens that were read: those given, or else the best."""
    ids = np.int64([[1, *(WORDS.index(word) for word in text.split()[:-1]), 0, 2]])
    [states] = run(f"{folder}/encoder_model.onnx", {"input_ids": ids, "attention_mask": np.ones_like(ids)})
    names = [f"past_key_values.0.{part}.key" for part in ("decoder", "encoder")]
    caches, read, rows = dict.fromkeys(names, np.zeros((1, 1, 0, 128), "f4")), [1], []
    for step in range(8):
        feed, context = {"input_ids": np.int64([read[-1:]])}, {"encoder_hidden_states": states}
        if merged:
            file, feed = "decoder_model_merged", feed | context | caches | {"use_cache_branch": np.array([step > 0])}
        else:
            file, feed = ("decoder_with_past_model", feed | caches) if step else ("decoder_model", feed | context)
        logits, *presents = run(f"{folder}/{file}.onnx", feed)
        caches |= dict(zip(names[: 1 if step else 2], presents, strict=False))
        rows.append(np.exp(logits[0, -1]) / np.exp(logits[0, -1]).sum())
        read.append(tokens[step + 1] if tokens else int(logits.argmax()))
    return np.array(rows), read


@pytest.mark.parametrize(("within", "budget"), [(".", 0.05), ("onnx", 0.01)])
def test_the_budget_holds_from_the_text_to_the_tokens(cli, within, budget):
    save_translator("export", within)
    done = cli("quantize", "export/", "-o", "small/", "--feed", "text.txt", "--json", "--max-error", budget)
    assert (json.loads(done.out)["end_to_end"], "never ran" in done.err) == (True, False)
    before, after = listing("export"), listing("small")
    assert before.keys() == after.keys()
    assert all(
        len(after[name]) < 0.7 * len(data) if ".onnx" in name else after[name] == data for name, data in before.items()
    )
    for merged in (False, True):
        moved = []
        for text in sentences(6, seed=1):
            expected, tokens = translation(f"export/{within}", text, merged)
            moved.append(np.abs(expected - translation(f"small/{within}", text, merged, tokens)[0]).sum(1) / 2)
        assert 0 < np.mean(moved) < budget


def test_a_decoder_alone_continues_the_text(cli):
    save_language_model("export")
    done = cli("quantize", "export", "-o", "export/small", "--feed", "text.txt")
    assert "Used 8 samples." in done.out
    assert sorted(listing("export/small")) == ["model.onnx", "tokenizer.json"]


def test_a_folder_is_optimised_and_checked(cli):
    save_translator("export")
    done = cli("optimize", "export", "-o", "lean", "--feed", "text.txt", "--dim", "batch=1")
    assert (done.status, "match the originals" in done.out) == (0, True)
    text = sentences(1)[0]
    np.testing.assert_allclose(translation("lean", text, True)[0], translation("export", text, True)[0], atol=1e-5)
    assert "a dimension 'bach'" in cli("optimize", "export", "-o", "lean", "--dim", "bach=1").err


def test_variants_are_copied_and_weights_keep_their_name():
    save_language_model("export")
    shutil.copy("export/model.onnx", "export/model_q4.onnx")
    onnx.save(
        onnx.load("export/model.onnx"), "export/model.onnx", save_as_external_data=True, location="model.onnx_data"
    )
    for _ in range(2):
        onnxgraft.quantize_folder("export", "small")
    before, after = listing("export"), listing("small")
    assert (before.keys() == after.keys(), after["model_q4.onnx"] == before["model_q4.onnx"]) == (True, True)
    assert len(after["model.onnx_data"]) < len(before["model.onnx_data"]) / 3


@pytest.mark.parametrize("output", ["export", ".", "sibling", "small", "text.txt", "missing/small"])
def test_nothing_else_is_replaced(output):
    save_language_model("export")
    shutil.copytree("export", "sibling")
    onnxgraft.quantize_folder("export", "small")
    Path("small/.notes").write_text("mine")
    before = listing(".")
    with pytest.raises(GraftError, match=r"cannot write|would overwrite"):
        onnxgraft.quantize_folder("export", output, to="int4")
    assert listing(".") == before


def test_a_failure_leaves_the_earlier_result_whole():
    save_translator("export")
    onnxgraft.quantize_folder("export", "small")
    Path("text.txt").write_bytes(b"fox\n\xff")
    before = listing("."), sorted(Path().iterdir())
    with pytest.raises(GraftError, match=r"text\.txt"):
        onnxgraft.quantize_folder("export", "small", feed="text.txt")
    assert (listing("."), sorted(Path().iterdir())) == before


def test_what_a_killed_run_left_is_cleared_away():
    save_language_model("export")
    Path(".small.onnxgraft.tmp").mkdir()
    Path(".small.onnxgraft.tmp/half.onnx").touch()
    onnxgraft.quantize_folder("export", "small")
    assert (sorted(path.name for path in Path().iterdir()), len(listing("small"))) == (
        ["export", "small", "text.txt"],
        2,
    )


def test_names_to_keep_need_to_be_in_one_model_only():
    save_translator("export")
    onnxgraft.quantize_folder("export", "small", keep=["first"])
    assert "first" in [x.name for x in onnx.load("small/encoder_model.onnx").graph.initializer if x.data_type == 1]
    with pytest.raises(GraftError, match="no model in export has a node or operator 'last'"):
        onnxgraft.quantize_folder("export", "small", keep=["last"])


def test_a_decoder_is_charged_with_the_error_of_its_encoder(cli):
    """Its own weights are all kept, so it has no error of its own."""
    save_translator("export")
    done = cli("quantize", "export", "-o", "small", "--feed", "text.txt", "--json", "--keep", "keys,cross,head,table")
    assert all(figures["error"] > 1e-4 for figures in json.loads(done.out)["models"].values())


def test_a_model_that_a_recorded_program_did_not_run_stays():
    save_translator("export")
    with onnxgraft.record("samples"):
        for length in (3, 9):
            onnxruntime.InferenceSession("export/decoder_model.onnx").run(
                None,
                {"input_ids": np.arange(length)[None], "encoder_hidden_states": noise("x", (1, 5, 128), np.float32)},
            )
    with pytest.warns(GraftWarning, match="stays as it is"):
        onnxgraft.quantize_folder("export", "small", feed="samples")
    before, after = listing("export"), listing("small")
    assert [name for name in before if len(after[name]) < 0.9 * len(before[name])] == ["decoder_model.onnx"]


def test_private_files_and_earlier_results_are_not_copied():
    save_language_model("export")
    Path("export/.env").write_text("TOKEN=1")
    Path("text.txt").rename("export/private.txt")
    for output in ("export/a", "export/b", "export/a"):
        onnxgraft.quantize_folder("export", output, feed="export/private.txt")
    assert sorted(listing("export/a")) == ["model.onnx", "tokenizer.json"]


def test_the_models_of_a_folder_share_a_size():
    save_translator("export")
    with pytest.raises(GraftError, match="its models need about") as refusal:
        onnxgraft.quantize_folder("export", "small", feed="text.txt", max_size=100_000)
    needed = int(re.search(r"about (\S+) bytes", str(refusal.value))[1].replace(",", ""))
    onnxgraft.quantize_folder("export", "small", feed="text.txt", max_size=needed)
    assert 0.9 * needed < sum(len(data) for name, data in listing("small").items() if ".onnx" in name) <= needed
