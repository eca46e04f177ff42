"""What three models are used for. Each task takes a function that opens a model by name, and the speech clips."""

import difflib
import re

import numpy as np
import soundfile

import onnxgraft
from benchmarks.corpus import samples
from onnxgraft import audio

# The quantisers have seen the first eight.
TEXTS = range(16, 64)


def similarities(opened, clips):
    """Of each pair of paragraphs."""
    model = opened("minilm")
    states = (model.run(None, samples.sample(None, clips, "minilm", index))[0][0] for index in TEXTS)
    vectors = np.stack([rows.mean(0) for rows in states])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)]


def rank_correlation(expected, got):
    return np.corrcoef(expected.argsort().argsort(), got.argsort().argsort())[0, 1]


def perplexity(opened, clips):
    model, losses = opened("gpt2_kv_ts"), []
    for feed in (samples.sample(None, clips, "gpt2_kv_ts", index) for index in TEXTS):
        logits, following = model.run(["logits"], feed)[0][0, :-1], feed["input_ids"][0, 1:]
        logits -= logits.max(1, keepdims=True)
        losses.extend(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(following)), following])
    return np.exp(np.mean(losses))


def words(opened, clips):
    encoder, decoder, found = opened("whisper_enc_ts"), opened("whisper_dec_dynamo"), []
    for clip in clips:
        features = onnxgraft.run(audio.whisper(), soundfile.read(clip, dtype="float32")[0][None])
        ids = samples.whisper_transcript(decoder, encoder.run(None, features)[0], longest=64)
        found += re.findall(r"[\w']+", samples.tokenizer("openai/whisper-tiny").decode(ids[0].tolist()).lower())
    return found


def words_kept(expected, got):
    return sum(block.size for block in difflib.SequenceMatcher(None, expected, got, False).get_matching_blocks())


TASKS = {
    "MiniLM: rank correlation of similarities with the original's": (similarities, rank_correlation),
    "GPT-2: perplexity": (perplexity, lambda _, got: got),
    "Whisper: the original's words that are kept": (words, words_kept),
}
