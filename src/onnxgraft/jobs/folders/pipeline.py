"""The parts of a model that generates, and the feeds of each."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from onnxgraft.errors import about
from onnxgraft.feeds.feed import AnyFeed, Sampled, sampled_feeds
from onnxgraft.feeds.generation import Decoder, Generation
from onnxgraft.feeds.recorded import NotRecordedError
from onnxgraft.jobs.folders.export import Export
from onnxgraft.model import Model

# Each sample gives a decoder many rows.
_MOST_SAMPLES = 16


class Pipeline(NamedTuple):
    """The first decoder can start a text. Any that cannot comes last."""

    encoder: Path | None
    decoders: Mapping[Path, Decoder]
    # The feeds of the first model.
    sampled: Sampled
    generation: Generation

    @classmethod
    def of(cls, export: Export, feed: AnyFeed) -> "Pipeline | None":
        """None unless the folder's models are a decoder in one or several forms, and its encoder."""
        encoder = next((file for file in export.models if file.stem == "encoder_model"), None)
        found = {file: Decoder.of(model) for file, model in export.models.items() if file != encoder}
        decoders = {file: one for file, one in found.items() if one and _generates(file, one, bool(encoder))}
        # The follower's caches come from the decoder that has none.
        order = sorted(decoders, key=lambda file: (not decoders[file].can_start, bool(decoders[file].tokens.caches)))
        if not decoders or len(decoders) < len(found) or not (starter := decoders[order[0]]).can_start:
            return None
        if any(
            name not in starter.outputs
            for one in decoders.values()
            for name in one.tokens.caches.values()
            if not one.can_start
        ):
            return None
        first: Model = export.models[encoder or order[0]]
        with about(export.folder / (encoder or order[0])):
            try:
                sampled = sampled_feeds(first, feed, _MOST_SAMPLES)
            except NotRecordedError:
                return None
            # A recording of a decoder shows how its program really steps it.
            if not encoder and any(_has_past(starter, one.steps()) for one in sampled.feeds):
                return None
        with about(export.folder):
            generation = Generation(first if encoder else None, starter, sampled.feeds, export.settings)
        return cls(encoder, {file: decoders[file] for file in order}, sampled, generation)


def _generates(file: Path, decoder: Decoder, has_encoder: bool) -> bool:
    """A model that fills gaps in a text has logits too."""
    return decoder.needs_encoder == has_encoder and bool(decoder.tokens.caches or file.stem.startswith("decoder"))


def _has_past(decoder: Decoder, steps: Sequence[Mapping[str, Any]]) -> bool:
    return len(steps) > 1 or any(steps[0][cache.name].size for cache in decoder.tokens.caches)
