"""Text that a language model writes itself. It is more varied than most of what users have at hand."""

import functools

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.feeds.feed import Feed
from onnxgraft.feeds.generation import Decoder, steps_of
from onnxgraft.ir import Array
from onnxgraft.runtime.session import RefusalError, Session

_LENGTH, _LEAST_LENGTH = 128, 8
# Each text starts with one of the first tokens, which are common ones. The very first are marks and single bytes.
_FIRST_TOKENS = (0.01, 0.1)


def sampled_texts(decoder: Decoder, count: int) -> list[list[int]]:
    """The same on every call. They are shorter if the model takes no more."""
    session, generator = Session(decoder.model, optimized=True, rests=True), np.random.default_rng(0)

    def written(rows: int) -> Array:
        caches = None
        low, high = (int(share * vocabulary) for share in _FIRST_TOKENS)
        columns = [generator.integers(low, high + 1, rows)]
        for past in range(min(_LENGTH, decoder.tokens.positions_in_table() or _LENGTH)):
            try:
                outputs = session.run(decoder.batch(columns[-1][:, None], past, caches))
            except RefusalError:
                if past < _LEAST_LENGTH:
                    raise
                break
            caches = decoder.caches_from(outputs)
            columns.append(_drawn(outputs["logits"][:, -1].astype(np.float32), generator))
        return np.stack(columns[:-1], 1)

    vocabulary = session.run(decoder.batch(np.zeros((1, 1), int)))["logits"].shape[-1]
    texts = [written(count)] if decoder.takes_batches else [written(1) for _ in range(count)]
    return [row.tolist() for rows in texts for row in rows]


def _drawn(scores: Array, generator: np.random.Generator) -> Array:
    if not np.isfinite(best := scores.max(1, keepdims=True)).all():
        raise GraftError("the model gives NaN or infinity")
    sums = np.exp(scores - best).cumsum(1, np.float64)
    return np.asarray((sums < generator.random((len(scores), 1)) * sums[:, -1:]).sum(1))


def feeds_of(decoder: Decoder, texts: list[list[int]], single_steps: int) -> list[Feed]:
    """So many of each text's last tokens go through the cache."""

    def steps(ids: list[int]) -> list[dict[str, Array]]:
        return list(map(decoder.checked, steps_of(decoder, ids, len(ids) - single_steps, {})))

    return [Feed("its own text", functools.partial(steps, ids)) for ids in texts]
