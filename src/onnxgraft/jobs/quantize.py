"""`quantize`."""

from collections.abc import Iterable

from onnxgraft.errors.arguments import check_arguments, listed
from onnxgraft.precision.quantizing import Request, quantize_model
from onnxgraft.runtime.feeds import AnyFeed
from onnxgraft.working_copies import AnyModel, as_kind_of, named_copy


def quantize(
    model: AnyModel,
    *,
    to: str = "int8",
    feed: AnyFeed | None = None,
    max_error: float | None = None,
    keep: Iterable[str] = (),
    reduce_range: bool = False,
) -> AnyModel:
    """Returns a smaller and faster model with the same interface, within a measured error.

    Args:
        model: A `Model` or an `onnx.ModelProto`.
        to: "int8", "int4" or "float16".
        feed: Real inputs: arrays by name, or an iterable of such. Without them nothing is run or measured.
        max_error: The largest relative L2 error of any output. By default 0.05, 0.2 and 0.01 for the three types.
        keep: Names of nodes, patterns such as "*/lm_head/*", or operators, that stay as they are.
        reduce_range: Give integer products 7-bit weights, for x86 processors without VNNI.
    """
    check_arguments(quantize, locals() | {"feed": None})
    request = Request(to, feed, max_error, listed(keep), reduce_range)
    return as_kind_of(model, quantize_model(named_copy(model), request).model)
