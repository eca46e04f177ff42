"""The tolerances that `compare` and `optimize` take."""

import math

from onnxgraft.errors import GraftError


def require_tolerances(atol: float | None, rtol: float | None) -> None:
    for name, number in (("atol", atol), ("rtol", rtol)):
        if number is not None and not math.isfinite(number):
            raise GraftError(
                f"--{name} ({name}=) of {number} would let any difference pass; give a number, such as 1e-4"
            )
