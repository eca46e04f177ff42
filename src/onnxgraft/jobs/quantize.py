"""`quantize`."""

from collections.abc import Iterable

from onnxgraft.errors.arguments import check_arguments, listed
from onnxgraft.feeds.feed import AnyFeed
from onnxgraft.measuring.measures.measure import AnyMeasure
from onnxgraft.precision.quantizing import quantize_model
from onnxgraft.precision.request import Request, whole_bytes
from onnxgraft.working_copies import AnyModel, as_kind_of, named_copy


def quantize(
    model: AnyModel,
    *,
    to: str = "int8",
    feed: AnyFeed | None = None,
    max_error: float | None = None,
    max_size: float | None = None,
    measure: AnyMeasure | None = None,
    keep: Iterable[str] = (),
    reduce_range: bool = True,
    target: str = "cpu",
) -> AnyModel:
    """Returns a smaller and faster model with the same interface, within a measured error.

    Args:
        model: A `Model` or an `onnx.ModelProto`.
        to: "int8", "int4" or "float16".
        feed: Real inputs: arrays by name, a path, or an iterable of such. Without them, only a language model is run.
        max_error: The largest error of any output, by its measure. By default 0.05, 0.2 and 0.01 for the three types,
            and 0.13 for a language model in int4.
        max_size: The most bytes of the saved model. The error is then the least that they allow.
        measure: The name of a measure, or a function of expected and got; or a mapping from outputs to such.
        keep: Names of nodes, patterns such as "*/lm_head/*", or operators, that stay as they are.
        reduce_range: Keep the sums of integer products exact on x86 without VNNI. It costs a third of a bit.
        target: "cpu", or "npu" for a whole model on integers with fixed sizes and scales, which needs a feed.
    """
    check_arguments(quantize, locals() | {"feed": None, "measure": ""})
    request = Request(
        to, feed, max_error, measure, listed(keep), bool(reduce_range), whole_bytes(max_size), target=target
    )
    return as_kind_of(model, quantize_model(named_copy(model), request).model)
