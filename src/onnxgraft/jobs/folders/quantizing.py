"""Quantising the models of a folder. In a pipeline, each is judged with the quantised parts before it."""

import functools
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from onnxgraft.errors import GraftError, GraftWarning, about
from onnxgraft.feeds.feed import Feed, Replay, Sampled
from onnxgraft.feeds.generation import Context, Decoder
from onnxgraft.feeds.recorded import NotRecordedError
from onnxgraft.jobs.folders.export import MARK_BYTES, Export
from onnxgraft.jobs.folders.pipeline import Pipeline
from onnxgraft.measuring.measures.measure import Chosen
from onnxgraft.measuring.reference import Reference, Terms
from onnxgraft.model import Model
from onnxgraft.precision import keeping
from onnxgraft.precision.outcome import Outcome
from onnxgraft.precision.quantizing import quantize_model, usual_size
from onnxgraft.precision.request import Request, budget_of
from onnxgraft.precision.search import SizeError

# The shares of the budget that may be spent by the end of the encoder, and of a decoder that another follows.
_AFTER_ENCODER, _AFTER_STARTER = 0.7, 0.9
_TRIES, _HEADROOM = 4, 1.03


class FolderQuantizer:
    def __init__(self, export: Export, request: Request, say: Callable[[str], None]) -> None:
        self._export, self._say, self._budget = export, say, budget_of(request)
        self._request = request._replace(
            feed=Replay(request.feed) if isinstance(request.feed, Iterator) else request.feed
        )
        self.is_end_to_end, self._spent = False, dict[Path, int]()
        models = export.models.values()
        for pattern in (x for x in request.keep if not any(keeping.finds(model, x) for model in models)):
            raise GraftError(f"no model in {export.folder} has a node or operator {pattern!r} to keep")
        outputs = {value.name for model in models for value in model.graph.outputs}
        for name in (name for name in self._named_measures() if name not in outputs):
            raise GraftError(f"no model in {export.folder} has an output {name!r} to measure")

    def outcomes(self) -> Iterator[tuple[Path, Outcome]]:
        feed = self._request.feed
        if feed is not None and (pipeline := Pipeline.of(self._export, feed)):
            self.is_end_to_end = True
            yield from self._in_turn(pipeline)
        else:
            yield from self._each_alone()

    def _each_alone(self) -> Iterator[tuple[Path, Outcome]]:
        unheard = {}
        for file in self._export.models:
            try:
                yield file, self._quantized(file)
            except NotRecordedError as error:
                unheard[file] = error
        for file, refusal in unheard.items():
            if len(unheard) == len(self._export.models):
                raise refusal
            warnings.warn(
                f"{file} stays as it is, since the recorded program did not run it", GraftWarning, stacklevel=1
            )
            yield file, self._counted(file, Outcome(self._export.models[file].copy(), Counter(), ()))

    def _in_turn(self, pipeline: Pipeline) -> Iterator[tuple[Path, Outcome]]:
        first, starter = next(iter(pipeline.decoders.items()))
        shipped: Model | None = None
        contexts: list[Context] = []
        if pipeline.encoder:
            outcome, contexts = self._encoder(pipeline, pipeline.encoder, starter)
            yield pipeline.encoder, outcome
        is_followed = not all(decoder.can_start for decoder in pipeline.decoders.values())
        for file, decoder in pipeline.decoders.items():
            sampled = pipeline.sampled._replace(feeds=pipeline.generation.feeds(decoder, contexts, shipped))
            share = _AFTER_STARTER if is_followed and file == first else 1
            outcome = self._quantized(file, sampled, share, self._decoder_measures(decoder))
            shipped = outcome.model if file == first else shipped
            yield file, outcome

    def _encoder(self, pipeline: Pipeline, file: Path, starter: Decoder) -> tuple[Outcome, list[Context]]:
        """It keeps the budget itself, and a tighter one if the decoder magnifies its error."""
        share, allowed = 1.0, _AFTER_ENCODER * self._budget
        for tries in range(1, _TRIES + 1):
            with warnings.catch_warnings(action="ignore" if tries > 1 else None, category=GraftWarning):
                outcome = self._quantized(file, pipeline.sampled, share, self._named_measures())
            contexts = pipeline.generation.contexts(outcome.model)
            error = self._error_of(starter, pipeline.generation.feeds(starter, contexts))
            if error <= allowed or self._request.max_size:
                break
            own = max((reading.error for reading in outcome.readings), default=0) / (self._budget or 1)
            share = 0 if tries == _TRIES - 1 else min(share * 0.8, own * allowed / error)
        return outcome, contexts

    def _error_of(self, decoder: Decoder, feeds: Sequence[Feed]) -> float:
        """What the parts before it alone do to its outputs."""
        model, terms = decoder.model, Terms(max_error=self._budget, measure=self._decoder_measures(decoder))
        reference = Reference(model, model, ("the decoder", "the decoder"), terms, measured=True, feeds=feeds)
        return reference.watching(model).scores(reference.runs).bound(feeds)

    def _named_measures(self) -> Mapping[str, Chosen]:
        return self._request.measure if isinstance(self._request.measure, Mapping) else {}

    def _decoder_measures(self, decoder: Decoder) -> dict[str, Chosen]:
        """Caches count by what they do to the logits, here and in the decoder that follows."""
        unpaired = set(decoder.outputs[1:]).difference(decoder.tokens.caches.values())
        chosen: dict[str, Chosen] = {name: _harmless for name in unpaired if name.startswith("present")}
        measure = self._request.measure
        given = self._named_measures() if measure is None or isinstance(measure, Mapping) else {"logits": measure}
        return chosen | {name: kind for name, kind in given.items() if name in decoder.outputs}

    def _quantized(
        self, file: Path, sampled: Sampled | None = None, share: float = 1, measures: Mapping[str, Chosen] | None = None
    ) -> Outcome:
        model, most = self._export.models[file], self._request.max_size
        measure, outputs = (
            self._request.measure if measures is None else measures,
            {x.name for x in model.graph.outputs},
        )
        request = self._request._replace(
            keep=self._kept_in(model),
            measure={name: measure[name] for name in measure if name in outputs}
            if isinstance(measure, Mapping)
            else measure,
            max_error=self._request.max_error if share == 1 or self._request.has_only_a_size else self._budget * share,
            max_size=most and self._size_for(file, most),
        )
        try:
            with about(self._export.folder / file):
                outcome = quantize_model(model, request, lambda text: self._say(f"{file}: {text}"), sampled)
        except SizeError as error:
            if most and len(self._export.models) > 1:
                raise self._too_large(most) from None
            with about(self._export.folder):
                raise SizeError.below(error.least + MARK_BYTES) from None
        return self._counted(file, outcome)

    def _counted(self, file: Path, outcome: Outcome) -> Outcome:
        if most := self._request.max_size:
            self._spent[file] = outcome.model.bytes_when_saved(self._request.external_data)
            if sum(self._spent.values()) + MARK_BYTES * len(self._spent) > most:
                raise self._too_large(most)
        return outcome

    @functools.cached_property
    def _least_sizes(self) -> dict[Path, int]:
        if len(self._export.models) == 1:
            return dict.fromkeys(self._export.models, 0)
        requests = {
            file: self._request._replace(keep=self._kept_in(model)) for file, model in self._export.models.items()
        }
        return {file: usual_size(self._export.models[file], request) for file, request in requests.items()}

    def _size_for(self, file: Path, most: int) -> int:
        """Each model gets the least that it needs. What is left is shared in that proportion by those still to come."""
        waiting = [size for other, size in self._least_sizes.items() if other == file or other not in self._spent]
        left = most - MARK_BYTES * len(self._least_sizes) - sum(x for other, x in self._spent.items() if other != file)
        return max(left * self._least_sizes[file] // sum(waiting) if waiting[1:] else left, 1)

    def _too_large(self, most: int) -> GraftError:
        least = max(sum((self._least_sizes | self._spent).values()), most) * _HEADROOM
        return GraftError(f"{self._export.folder}: its models need about {least:,.0f} bytes together; raise --max-size")

    def _kept_in(self, model: Model) -> list[str]:
        return [pattern for pattern in self._request.keep if keeping.finds(model, pattern)]


def _harmless(*_: object) -> float:
    return 0
