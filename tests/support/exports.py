"""Small models in folders, as exporters leave them."""

import json
from pathlib import Path

import numpy as np
import onnx
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from tests.precision.models import with_weights

WORDS = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", *"the quick brown fox jumps over a lazy dog and sleeps".split()]
VOCABULARY, WIDTH = 512, 128


def sentences(count, seed=0, length=12):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS[4:], length)) + " ." for _ in range(count)]


def save_tokenizer(folder):
    """As on the hub, it asks for a padding that transformers does not give."""
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", None, [("[CLS]", 1), ("[SEP]", 2)])
    tokenizer.enable_padding(length=40, pad_id=3)
    tokenizer.save(str(Path(folder, "tokenizer.json")))


def save_json(path, **settings):
    Path(path).write_text(json.dumps(settings))


def save_photos(folder, count, size=(40, 30)):
    Path(folder).mkdir()
    for number in range(count):
        pixels = np.random.default_rng(number).integers(0, 256, (6, 8, 3), np.uint8)
        Image.fromarray(pixels).resize(size).save(f"{folder}/{number}.png")


def _save(path, text, **extra):
    sizes = {"table": (VOCABULARY, WIDTH), "head": (WIDTH, VOCABULARY)}
    weights = dict.fromkeys(("first", "second", "keys", "cross"), (WIDTH, WIDTH)) | sizes | extra
    used = {
        name: data for name, data in weights.items() if f"{name})" in text or f"({name}," in text or f" {name}," in text
    }
    onnx.save(with_weights(text, **used), path)


_CACHE = f"float[batch,1,past_sequence_length,{WIDTH}]"
_STATES = f"float[batch,length,{WIDTH}] encoder_hidden_states"
_PAST, _PRESENT = (
    [
        f'float[batch,1,{length},{WIDTH}] "{side}.0.{part}.key"'
        for part, length in (("decoder", own), ("encoder", "encoder_sequence_length"))
    ]
    for side, own in (("past_key_values", "past_sequence_length"), ("present", "total"))
)
_LOGITS = f"float[batch,tokens,{VOCABULARY}] logits"
_NUMBERS = {
    "one": np.int64([1]),
    "two": np.int64(2),
    "end": np.int64([2**30]),
    "axis": np.int64([2]),
    "gain": np.float32(30),
}


def _decoding(past, crossed, suffix=""):
    """Each token hears the sum of those before it, and the mean of the encoder's states."""
    text = f"""e# = Gather(table, input_ids)  g# = Mul(e#, gain)  k# = MatMul(g#, keys)  u# = Unsqueeze(k#, one)
        own# = Concat<axis=2>({f"{past}, " if past else ""}u#)  c# = CumSum(own#, two)
        n# = Shape<start=1>(input_ids)  b# = Neg(n#)  s# = Slice(c#, b#, end, axis)
        {f"m# = ReduceMean<axes=[2]>({crossed})  a# = Add(s#, m#)" if crossed else "a# = Identity(s#)"}
        t# = Tanh(a#)  q# = Squeeze(t#, one)  scores# = MatMul(q#, head)"""
    return text.replace("#", suffix)


def save_language_model(folder):
    Path(folder).mkdir()
    inputs = f'int64[batch,tokens] input_ids, {_CACHE} "past_key_values.0.key"'
    outputs = f'{_LOGITS}, float[batch,1,total,{WIDTH}] "present.0.key"'
    body = _decoding('"past_key_values.0.key"', None)
    text = f'({inputs}) => ({outputs}) {{ {body}  logits = Identity(scores)  "present.0.key" = Identity(own) }}'
    _save(f"{folder}/model.onnx", text, **_NUMBERS)
    save_tokenizer(folder)


def save_translator(folder, within="."):
    """An encoder, a merged decoder, and the two that it was merged from."""
    (place := Path(folder, within)).mkdir(parents=True)
    save_tokenizer(folder)
    save_json(f"{folder}/config.json", decoder_start_token_id=1, eos_token_id=2)
    ids, past = "int64[batch,tokens] input_ids", [f'"past_key_values.0.{part}.key"' for part in ("decoder", "encoder")]
    start = "x = MatMul(encoder_hidden_states, cross)  y = Mul(x, gain)  crossed = Unsqueeze(y, one) "
    start, follow = start + _decoding(None, "crossed"), _decoding(*past, "2")
    results = 'logits, "present.0.decoder.key", "present.0.encoder.key"'
    ends = [f"{name} = Identity({{}})" for name in results.split(", ")]
    whole = ", ".join([_LOGITS, *_PRESENT])
    texts = {
        "encoder_model": f"""({ids}, int64[batch,tokens] attention_mask) => (float[batch,tokens,{WIDTH}] states) {{
            e = Gather(table, input_ids)  g = Mul(e, gain)  h = MatMul(g, first)  t = Tanh(h)
            states = MatMul(t, second) }}""",
        "decoder_model": f"""({ids}, {_STATES}) => ({whole}) {{
            {start} {" ".join(ends).format("scores", "own", "crossed")} }}""",
        "decoder_with_past_model": f"""({ids}, {", ".join(_PAST)}) => ({_LOGITS}, {_PRESENT[0]}) {{
            {follow} {" ".join(ends[:2]).format("scores2", "own2")} }}""",
        "decoder_model_merged": f"""({ids}, {_STATES}, {", ".join(_PAST)}, bool[1] use_cache_branch) => ({whole}) {{
            {results} = If(use_cache_branch) <
                then_branch = later () => (float[b,t,v] scores2, float[b,1,p,w] own2, float[b,1,z,w] none) {{
                    {follow}  none = Slice(own2, end, end, axis) }},
                else_branch = first () => (float[b,t,v] scores, float[b,1,p,w] own, float[b,1,z,w] crossed) {{
                    {start} }} > }}""",
    }
    for name, text in texts.items():
        _save(place / f"{name}.onnx", text, **_NUMBERS)
