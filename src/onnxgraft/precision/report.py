"""What quantising has done."""

from collections import Counter
from typing import NamedTuple

from onnxgraft.model import Model
from onnxgraft.precision.forms import Form
from onnxgraft.precision.judging import Measure


class Outcome(NamedTuple):
    """Without a feed, nothing is measured."""

    model: Model
    # How many layers have each form.
    forms: Counter[Form]
    measure: Measure | None = None
    # The layers that add most to the error: the name, the form, and about what error each gives alone.
    costliest: tuple[tuple[str, Form, float], ...] = ()
    # The seconds of one run, before and after.
    latencies: tuple[float, float] | None = None
