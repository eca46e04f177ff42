"""The feeds of a decoder, made by generating with the original."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onnxgraft.errors import GraftError, about
from onnxgraft.feeds.feed import Feed
from onnxgraft.feeds.intake import Intake
from onnxgraft.feeds.shelf import Shelf
from onnxgraft.interface.inputs import required_inputs
from onnxgraft.interface.state import Carried, first_state
from onnxgraft.interface.tokens import STATES, STATES_MASK, TokenInputs, ids_input
from onnxgraft.ir import Array
from onnxgraft.model import Model
from onnxgraft.runtime.session import Session

# So many tokens are generated after an encoder, or after a prompt. The last of them are fed one at a time.
_AFTER_ENCODER, _AFTER_PROMPT, _SINGLE_STEPS = 48, 3, 8
_LONGEST_PROMPT = 256

# Reads what an encoder has given for one feed.
Context: TypeAlias = Callable[[], dict[str, Any]]


class Decoder:
    """A model that gives the scores of the next token, for each text and place."""

    def __init__(self, model: Model, tokens: TokenInputs) -> None:
        self.model, self.tokens = model, tokens
        self.outputs = [value.name for value in model.graph.outputs]
        self.checked = Intake(model).checked
        self._inputs = {value.name: value for value in model.graph.inputs}
        # What it has of the encoder's states is computed once, with the first tokens.
        self._fixed = {value.name for value in tokens.caches if ".encoder." in value.name}
        self.needs_encoder = STATES in tokens.others or bool(self._fixed)
        # If not, it follows another, whose caches it takes.
        self.can_start = all(name in self.outputs for name in tokens.caches.values())

    @classmethod
    def of(cls, model: Model) -> "Decoder | None":
        if not (ids := ids_input(model)) or not model.graph.outputs or model.graph.outputs[0].name != "logits":
            return None
        if (shape := model.graph.outputs[0].shape) and len(shape) != 3:
            return None
        tokens = TokenInputs(model, ids)
        is_open = tokens.batch == 1 and (tokens.length is None or (tokens.length == 1 and bool(tokens.caches)))
        if any(x.shape is not None and x.rank != 2 for x in (ids, *tokens.masks)):  # we fill them with rows
            return None
        decoder = cls(model, tokens)
        decoder.can_start &= tokens.length is None
        return decoder if is_open and {STATES, STATES_MASK}.issuperset(tokens.others) else None

    @classmethod
    def writing_alone(cls, model: Model) -> "Decoder | None":
        """That of a language model: it has caches that grow, and needs no other model."""
        if not ((found := cls.of(model)) and found.tokens.caches and found.can_start and not found.needs_encoder):
            return None
        return found if any(x is None or not x.size for x in map(first_state, found.tokens.caches)) else None

    def inputs(self, ids: Sequence[int], past: int, context: Mapping[str, Any]) -> dict[str, Any]:
        """Of the `context`, it gets what it takes."""
        return self.tokens.filled(ids, past) | self.taken(context)

    @property
    def takes_batches(self) -> bool:
        shapes = (value.shape or () for value in required_inputs(self.model))
        return not any(len(shape) > 1 and isinstance(shape[0], int) for shape in shapes)

    def batch(self, ids: Array, past: int = 0, caches: Mapping[str, Array] | None = None) -> dict[str, Any]:
        """The checked inputs for texts of one length, a row each. Without `caches`, they start here."""
        tokens, count = self.tokens, len(ids)
        filled = {
            key: np.repeat(x, count, 0) if x.ndim == 2 else x for key, x in tokens.filled(ids[0].tolist(), past).items()
        }
        caches = caches or {key: np.repeat(empty, count, 0) for key, empty in tokens.empty_caches().items()}
        return self.checked({**filled, tokens.ids.name: ids, **caches})

    def taken(self, context: Mapping[str, Any]) -> dict[str, Any]:
        return {name: data for name, data in context.items() if name in self._inputs}

    def caches_from(self, outputs: Mapping[str, Any]) -> dict[str, Any]:
        return {value.name: outputs[name] for value, name in self.tokens.caches.items()}

    def carried(self, step: int) -> dict[str, Carried]:
        """For the one after this step."""
        pairs = ((value.name, name) for value, name in self.tokens.caches.items() if name in self.outputs)
        return {cache: Carried(0 if cache in self._fixed else step, name) for cache, name in pairs}


class _Rules(NamedTuple):
    """As much of transformers' greedy search as decides what a decoder sees."""

    start: list[int]
    # By position.
    forced: dict[int, int]
    ends: list[int]
    suppressed: list[int]
    suppressed_first: list[int]
    longest: int

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "_Rules":
        def listed(key: str) -> list[int]:
            found = settings.get(key)
            numbers = found if isinstance(found, list) else [] if found is None else [found]
            if not all(type(number) is int for number in numbers):
                raise GraftError(f"the setting {key} cannot be {found!r:.60}")
            return numbers

        pairs = settings.get("forced_decoder_ids") or []
        if not isinstance(pairs, list) or not all(type(x) is list and len(x) == 2 and type(x[0]) is int for x in pairs):
            raise GraftError(f"the setting forced_decoder_ids cannot be {pairs!r:.60}")
        forced = dict(enumerate(listed("forced_bos_token_id"), 1)) | {at: x for at, x in pairs if type(x) is int}
        # Whisper's last, unless it is asked for times.
        for token in (token for token in listed("no_timestamps_token_id") if token not in forced.values()):
            forced[max([0, *(at for at, _ in pairs)]) + 1] = token
        start = listed("decoder_start_token_id") or listed("bos_token_id")
        lengths = (listed(key) for key in ("max_target_positions", "max_position_embeddings", "n_positions"))
        lists = map(listed, ("eos_token_id", "suppress_tokens", "begin_suppress_tokens"))
        return cls(start, forced, next(lists), next(lists), next(lists), next(filter(None, lengths), [10**9])[0])

    def choice(self, scores: Array, position: int) -> int:
        first = max(self.forced, default=0) + 1
        banned = self.suppressed + self.suppressed_first * (position == first) if position >= first else []
        return self.forced.get(
            position, int(np.where(np.isin(np.arange(len(scores)), banned), -np.inf, scores).argmax())
        )


class Generation:
    """What a pipeline generates from each feed of its first model: the encoder, or else the `starter`."""

    def __init__(
        self, encoder: Model | None, starter: Decoder, feeds: Sequence[Feed], settings: Mapping[str, Any]
    ) -> None:
        self._starter, self._feeds, self._shelf = starter, feeds, Shelf()
        self._contexts = self.contexts(encoder)
        rules, session = _Rules.of(settings), _loaded(starter.model)
        if encoder and not rules.start:
            raise GraftError("neither generation_config.json nor config.json has a decoder_start_token_id")
        longest = min(rules.longest, starter.tokens.positions_in_table() or rules.longest)
        self._sequences = []
        for feed, context in zip(feeds, self._contexts, strict=True):
            prompt = (
                rules.start if encoder else self._prompt(feed)[: max(min(_LONGEST_PROMPT, longest - _AFTER_PROMPT), 1)]
            )
            length = min(len(prompt) + (_AFTER_ENCODER if encoder else _AFTER_PROMPT), longest)
            with about(feed.label):
                self._sequences.append(self._generated(session, rules, list(prompt), length, context()))

    def contexts(self, encoder: Model | None) -> list[Context]:
        """For each feed, what this encoder hands to a decoder. Of a batch, the first item is taken."""
        if encoder is None:
            return [dict] * len(self._feeds)
        session, found = _loaded(encoder), []
        for feed in self._feeds:
            with about(feed.label):
                states = next(iter(session.run(inputs := feed.inputs()).values()))[:1]
            mask = np.asarray(inputs.get("attention_mask", ()))[:1]
            # That of a model of speech counts samples or frames, and not states.
            mask = mask if mask.shape == states.shape[:2] else np.ones(states.shape[:2], np.int64)
            found.append(self._shelf.put({STATES: states, STATES_MASK: mask}))
        return found

    def _prompt(self, feed: Feed) -> list[int]:
        inputs, tokens = feed.inputs(), self._starter.tokens
        prompt: list[int] = inputs[tokens.ids.name][0][tokens.are_read(inputs)[0]].tolist()
        return prompt

    def _generated(
        self, session: Session, rules: _Rules, ids: list[int], length: int, context: dict[str, Any]
    ) -> list[int]:
        """The tokens that the decoder reads, of which there are two at least."""
        decoder, past, firsts = self._starter, 0, None
        caches = decoder.tokens.empty_caches()
        while len(ids) < length:
            outputs = session.run(decoder.checked(decoder.inputs(ids[past:], past, context | caches)))
            firsts = firsts or outputs
            caches = {name: (firsts, outputs)[x.step][x.output] for name, x in decoder.carried(1).items()}
            past, token = len(ids) * bool(caches), rules.choice(outputs["logits"][0, -1], len(ids))
            if token in rules.ends and len(ids) > 1:
                break
            ids.append(token)
        return ids

    def feeds(self, decoder: Decoder, contexts: Sequence[Context] = (), starter: Model | None = None) -> list[Feed]:
        """`contexts` come from the quantised encoder, and `starter` is the quantised one, if there are such."""
        feeds, original = [], functools.cache(lambda: _loaded(self._starter.model))
        shipped = functools.cache(lambda: _loaded(starter) if starter else original())

        def given(session: Callable[[], Session], context: dict[str, Any], prefix: list[int]) -> dict[str, Any]:
            if decoder.can_start:
                return decoder.taken(context)
            inputs = self._starter.inputs(prefix, 0, context | self._starter.tokens.empty_caches())
            return decoder.taken(context) | decoder.caches_from(session().run(self._starter.checked(inputs)))

        for feed, ids, ours, theirs in zip(
            self._feeds, self._sequences, self._contexts, contexts or self._contexts, strict=True
        ):
            cut = (
                max(len(ids) - (_SINGLE_STEPS if decoder.needs_encoder else _AFTER_PROMPT), 1)
                if decoder.tokens.caches
                else len(ids)
            )
            with about(feed.label):
                steps = list(map(decoder.checked, steps_of(decoder, ids, cut, given(original, ours(), ids[:cut]))))
                handed_on = {
                    name: x.astype(steps[0][name].dtype) for name, x in given(shipped, theirs(), ids[:cut]).items()
                }
            feeds.append(Feed(feed.label, self._shelf.put(steps), handed_on=self._shelf.put(handed_on)))
        return feeds


def steps_of(decoder: Decoder, ids: list[int], cut: int, given: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The tokens before the cut at once, unless another decoder has taken them, and the others one by one."""
    if decoder.can_start:
        yield decoder.inputs(ids[:cut], 0, given | decoder.tokens.empty_caches())
    for step, position in enumerate(range(cut, len(ids)), decoder.can_start):
        yield decoder.inputs([ids[position]], position, given | (decoder.carried(step - 1) if step else {}))


def _loaded(model: Model) -> Session:
    return Session(model, optimized=True, isolated=True)
