"""The forms that a layer can take."""

import enum


class Form(enum.Enum):
    """Each value is what the summary calls it."""

    # Integer convolutions, whose inputs and results have scales that were fixed from the feed.
    CALIBRATED = "int8, calibrated"
    # Integer products, whose input gets its scale on each run.
    BY_TENSOR = "int8, dynamic by tensor"
    # As by tensor, but a few channels of the input get a float product.
    SPLIT = "int8, outliers in float"
    BY_ROW = "int8, dynamic by row"
    # Stored small, and computed in float.
    INT4_WEIGHTS = "int4 weights"
    INT8_WEIGHTS = "int8 weights"
    HALF_WEIGHTS = "float16 weights"
    HALF = "float16"
    AS_IT_WAS = "as it was"


DYNAMIC = (Form.BY_TENSOR, Form.SPLIT, Form.BY_ROW)
ON_INTEGERS = (Form.CALIBRATED, *DYNAMIC)
