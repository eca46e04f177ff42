"""Padded batches."""

import numpy as np


def padded(items):
    """With NaN, which would show in every result that the padding reaches. Also returns the lengths."""
    lengths = np.array([len(item) for item in items])
    batch = np.full((len(items), lengths.max(), *items[0].shape[1:]), np.nan, np.float32)
    for row, item in zip(batch, items, strict=True):
        row[: len(item)] = item
    return batch, lengths
