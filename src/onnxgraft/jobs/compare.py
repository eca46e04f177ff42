"""`compare`."""

from collections.abc import Sequence

from onnx import ModelProto

from onnxgraft.errors.arguments import check_arguments
from onnxgraft.model import Model
from onnxgraft.runtime.comparison import Comparison, Reference, Terms
from onnxgraft.runtime.feeds import AnyFeed
from onnxgraft.runtime.tracing import compare_values
from onnxgraft.working_copies import named_copy


def compare(
    a: Model | ModelProto,
    b: Model | ModelProto,
    *,
    feed: AnyFeed | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    values: bool = False,
    threads: int | None = None,
    providers: Sequence[str] | None = None,
) -> Comparison:
    """Runs two models in ONNX Runtime, with its optimisations off, and compares their outputs.

    Args:
        a: The model to trust.
        b: The model to judge.
        feed: Arrays by input name, or an iterable of such. By default, seeded inputs.
        atol: An element agrees if `|b - a| <= atol + rtol * |a|`.
        rtol: Both defaults suit the narrowest float type that `a` computes in.
        values: Also compare the inner values that have the same name, and find where the difference begins.
        threads: How many ONNX Runtime may use. By default, all cores.
        providers: Its execution providers. By default, the CPU.
    """
    check_arguments(compare, locals() | {"feed": None})
    first, second = named_copy(a), named_copy(b)
    reference = Reference(
        first, second, ("the first model", "the second model"), Terms(feed, atol, rtol, threads, providers)
    )
    return compare_values(reference, second) if values else reference.judge(second)
