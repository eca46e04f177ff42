"""The sizes that a front end may have."""

import math
import numbers

from onnxgraft.errors import GraftError

MAX_FRAME = 2**16
MAX_FILTERS = 1024


def require_count(name: str, value: object, most: int, least: int = 1) -> None:
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise GraftError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")


def require_positive(name: str, value: object) -> None:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise GraftError(f"{name} must be a number above 0, not {value!r}")
