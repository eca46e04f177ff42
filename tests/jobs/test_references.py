import pytest

from onnxgraft import GraftError
from onnxgraft.jobs.running.references import Reference
from onnxgraft.kaldi.decoding.utterances import Utterance, Word

pytestmark = pytest.mark.filterwarnings("error")
WORDS = ["it's", "me"]
HEARD = [Utterance(tuple(Word(word, 0, 0) for word in WORDS))]


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "text").write_text(text, "utf-8")
        return Reference(tmp_path / "text")

    return save


@pytest.mark.parametrize("text", ["It's me.", "“It's, me !”", "rec It's me?"])
def test_punctuation_is_no_error(saved, text):
    reference = saved(text)
    assert reference.errors_and_words(reference.of_one("rec", WORDS), {"rec": HEARD}) == (0, 2)


@pytest.mark.parametrize("text", ["REC me", "rec.wav me", "data/rec.wav me", "rec: me", "rec,me", "rec|me", "me (rec)"])
def test_a_key_in_another_form_is_not_taken_for_a_word(saved, text):
    with pytest.raises(GraftError, match="meant as a key"):
        saved(text).of_one("rec", WORDS)


def test_joined_files_keep_their_keys(saved):
    assert saved("\ufeffa me\n\ufeffb me\n").by_key() == {"a": ["me"], "b": ["me"]}
