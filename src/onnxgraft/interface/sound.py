"""The sound that a model takes, as its metadata records it."""

import contextlib
import json
import math
import re
import warnings
from typing import NamedTuple

import numpy as np

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.ir import Array
from onnxgraft.model import Model

MAX_SAMPLE_RATE = 10**7
# The plain key is the one that other speech tools read and write.
_RATE_KEY = "sample_rate"
DETAILS_KEY, _VERSION = "onnxgraft.audio", 1
# Filters and gain can take samples a little beyond 1, but not this far.
_LOUDEST = 16
USUAL_FRAME_SHIFT = 0.01


class Sound(NamedTuple):
    """The sound that a model takes. Fewer than `min_samples` give no frame, and it hears `max_samples` at most."""

    sample_rate: float
    min_samples: int = 0
    max_samples: int | None = None
    # The seconds between Kaldi's frames of features. It is recorded only if it is unusual.
    frame_shift: float = USUAL_FRAME_SHIFT

    def record(self, model: Model) -> None:
        details: dict[str, float] = {"version": _VERSION, "min_samples": int(self.min_samples)}
        if self.max_samples:
            details["max_samples"] = int(self.max_samples)
        if self.frame_shift != USUAL_FRAME_SHIFT:
            details["frame_shift"] = self.frame_shift
        model.metadata[_RATE_KEY] = f"{self.sample_rate:.10g}"
        model.metadata[DETAILS_KEY] = json.dumps(details)

    @classmethod
    def of(cls, model: Model) -> "Sound | None":
        """None unless the model records a rate that we can use. Other tools may write anything there."""
        text = model.metadata.get(_RATE_KEY, "").strip()
        if not re.fullmatch(r"[0-9]+(\.[0-9]*)?", text) or not 1 <= float(text) <= MAX_SAMPLE_RATE:
            return None
        if DETAILS_KEY not in model.metadata:
            return cls(float(text))
        with contextlib.suppress(ValueError, TypeError, KeyError, OverflowError, RecursionError):
            details = json.loads(model.metadata[DETAILS_KEY])
            shift = float(details["frame_shift"]) if "frame_shift" in details else USUAL_FRAME_SHIFT
            if details["version"] == _VERSION and 0 < shift < math.inf:
                return cls(float(text), int(details["min_samples"]), int(details.get("max_samples", 0)) or None, shift)
        raise GraftError(f"the metadata {DETAILS_KEY!r} is damaged, or is from a newer onnxgraft")


def require_float_samples(samples: Array) -> None:
    if samples.size and samples.dtype.kind != "f":
        raise GraftError(f"samples are floats from -1 to 1, not {samples.dtype}; divide 16-bit integers by 32768")


def warn_if_unscaled(samples: Array) -> bool:
    """Returns whether it has warned."""
    if (peak := float(np.abs(samples).max(initial=0))) > _LOUDEST:
        message = f"the samples reach {peak:.0f}, but the model takes -1 to 1; divide 16-bit samples by 32768"
        warnings.warn(message, GraftWarning, stacklevel=3)
    return peak > _LOUDEST
