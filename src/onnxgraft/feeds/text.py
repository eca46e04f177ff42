"""Text: the samples in a file, and their tokens."""

import itertools
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.interface.tokens import TokenInputs, ids_input
from onnxgraft.io.settings import file_near, settings_in, where_sought
from onnxgraft.ir import Array
from onnxgraft.model import Model
from onnxgraft.runtime.session import optional_module

TOKENIZER = "tokenizer.json"
_LINES_THAT_TELL, _LONGEST_PARAGRAPH, _MOSTLY = 2000, 20, 0.9
_WITHOUT_SPACES = "\u0e00"
# These tokenizers of transformers put the marks around a text as their settings say, whatever the file has.
_MARKING = ("Llama", "CodeLlama", "Gemma", "GPTNeoX", "Cohere")
_END_OF_SENTENCE = re.compile(r"[.!?:\u2026\u3002\uff01\uff1f\u0964\u061f]\W*$")
# transformers writes a far larger number where there is no limit.
_NO_LIMIT = 10**8


def texts_in(path: Path) -> Iterator[tuple[int, str]]:
    """Each sample, after the number of its first line."""
    is_wrapped, is_empty = _is_wrapped([line for _, line in itertools.islice(_lines(path), _LINES_THAT_TELL)]), True
    for is_text, block in itertools.groupby(_lines(path), lambda line: bool(line[1])):
        if is_text and is_wrapped:
            numbers, lines = zip(*block, strict=True)
            yield numbers[0], " ".join(lines)
        elif is_text:
            yield from block
        is_empty = is_empty and not is_text
    if is_empty:
        raise GraftError(f"{path}: the file holds no text")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if "\0" in line:
                    raise UnicodeError
                yield number, line.strip()
    except UnicodeError:
        raise GraftError(f"{path}: this is not text in UTF-8; save it as that") from None
    except OSError as error:
        raise GraftError(f"{path}: {error.strerror}") from None


def _is_wrapped(lines: list[str]) -> bool:
    """Whether these are paragraphs whose lines break where they are full. A stray blank line does not make them so."""
    breaks = [(line, following) for line, following in itertools.pairwise(lines) if line and following]
    paragraphs = sum(map(bool, lines)) - len(breaks)
    if not breaks or paragraphs == 1 or len(breaks) > _LONGEST_PARAGRAPH * paragraphs:
        return False
    width = sorted(len(line) for line, _ in breaks)[len(breaks) * 9 // 10]
    # Thai and the scripts of East Asia break anywhere.
    words = (following.split()[0] for _, following in breaks)
    full = sum(
        len(line) + (len(word) if max(word) < _WITHOUT_SPACES else 1) >= width
        for (line, _), word in zip(breaks, words, strict=True)
    )
    unfinished = sum(not (_END_OF_SENTENCE.search(line) or following[0].isupper()) for line, following in breaks)
    return full >= _MOSTLY * len(breaks) and 2 * unfinished > len(breaks)


class Tokenizer:
    """From a text to all the inputs of a model, as transformers gives them."""

    def __init__(self, model: Model) -> None:
        ids = ids_input(model)
        assert ids
        self._inputs, self._has_warned = TokenInputs(model, ids), False
        if not (path := file_near(model.origin, TOKENIZER)):
            raise GraftError(f"text needs the model's tokenizer, and {where_sought(model.origin, TOKENIZER)}")
        if not (package := optional_module("tokenizers", "'tokenizers<1'")).__version__.startswith("0."):
            raise GraftError(f"this needs 'tokenizers<1', not {package.__version__}: install onnxgraft's extra [run]")
        try:
            self._tokenizer = package.Tokenizer.from_file(str(path))
        except Exception as error:  # it raises nothing narrower
            raise GraftError(f"{path}: this cannot be read as a tokenizer: {error}") from None
        settings = settings_in(path.parent, "config.json") | settings_in(path.parent, "tokenizer_config.json")
        self._override(package, settings)
        # transformers takes no notice of the padding and the cutting that the file asks for.
        padding, cutting = self._tokenizer.padding or {}, self._tokenizer.truncation or {}
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._most = self._inputs.length or self._longest(settings) or cutting.get("max_length")
        if self._most:
            self._tokenizer.enable_truncation(self._most, direction=_side(settings, "truncation_side", path))
        if self._inputs.length:
            side, pad = _side(settings, "padding_side", path), self._pad(settings, padding)
            self._tokenizer.enable_padding(direction=side, pad_id=pad, length=self._inputs.length)

    def _override(self, package: Any, settings: dict[str, Any]) -> None:
        """Where the settings and the file disagree, transformers follows the settings."""
        tokenizer = self._tokenizer
        for part, name, key in (
            (tokenizer.normalizer, "lowercase", "do_lower_case"),
            (tokenizer.normalizer, "strip_accents", "strip_accents"),
            (tokenizer.pre_tokenizer, "add_prefix_space", "add_prefix_space"),
        ):
            if hasattr(part, name) and type(settings.get(key)) is bool:
                setattr(part, name, settings[key])
        if str(settings.get("tokenizer_class")).startswith(_MARKING) and "add_bos_token" in settings:
            ends = {end: self._named(settings, f"{end}_token") for end in ("bos", "eos")}
            marks = {
                end: number for end, number in ends.items() if settings.get(f"add_{end}_token") and number is not None
            }
            template = [piece for piece in ("bos", "$A", "eos") if piece == "$A" or piece in marks]
            tokenizer.post_processor = package.processors.TemplateProcessing(template, None, list(marks.items()))

    def _named(self, settings: dict[str, Any], key: str) -> int | None:
        token = settings[key].get("content") if isinstance(settings.get(key), dict) else settings.get(key)
        return self._tokenizer.token_to_id(token) if isinstance(token, str) else None

    def _longest(self, settings: dict[str, Any]) -> int | None:
        positions = settings.get("max_position_embeddings", settings.get("n_positions"))
        if type(positions) is int and (positions - 2).bit_count() == 1:  # RoBERTa's start at 2
            positions -= 2
        limits = (settings.get("model_max_length"), positions, self._inputs.positions_in_table())
        return min((limit for limit in limits if type(limit) is int and 0 < limit < _NO_LIMIT), default=None)

    def _pad(self, settings: dict[str, Any], padding: dict[str, Any]) -> int:
        """A model without a token for it pads with the one that ends a text."""
        pad, end = (self._named(settings, key) for key in ("pad_token", "eos_token"))
        usual = map(self._tokenizer.token_to_id, ("[PAD]", "<pad>", "<|endoftext|>"))
        found = (pad, padding.get("pad_id"), settings.get("pad_token_id"), end, *usual)
        return next((number for number in found if type(number) is int and number >= 0), 0)

    def inputs(self, text: str) -> dict[str, Array]:
        try:
            tokens = self._tokenizer.encode(text)
        except Exception as error:
            raise GraftError(f"{TOKENIZER} cannot take this text: {error}") from None
        if not any(tokens.attention_mask):
            raise GraftError("this text gives no tokens")
        if tokens.overflowing and not self._has_warned:
            self._has_warned = True
            message = f"the model takes {self._most:,} tokens at most, so longer texts are cut"
            warnings.warn(message, GraftWarning, stacklevel=1)
        filled = self._inputs.filled(tokens.ids, 0, tokens.attention_mask, tokens.type_ids)
        return filled | self._inputs.empty_caches()


def _side(settings: dict[str, Any], key: str, tokenizer: Path) -> str:
    if (side := settings.get(key) or "right") not in ("left", "right"):
        raise GraftError(f"{tokenizer.with_name('tokenizer_config.json')}: {key} is {side!r:.60}, not left or right")
    return str(side)
