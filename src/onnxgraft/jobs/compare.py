"""`compare`."""

from collections.abc import Sequence

from onnx import ModelProto

from onnxgraft.errors import GraftError
from onnxgraft.errors.arguments import check_arguments
from onnxgraft.feeds.feed import AnyFeed
from onnxgraft.jobs.tolerances import require_tolerances
from onnxgraft.measuring.comparison import Comparison, Judge
from onnxgraft.measuring.measures.measure import AnyMeasure
from onnxgraft.measuring.reference import Reference, Terms, require_budget
from onnxgraft.measuring.tracing import compare_values
from onnxgraft.model import Model
from onnxgraft.working_copies import named_copy


def compare(
    a: Model | ModelProto,
    b: Model | ModelProto,
    *,
    feed: AnyFeed | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    max_error: float | None = None,
    measure: AnyMeasure | None = None,
    values: bool = False,
    threads: int | None = None,
    providers: Sequence[str] | None = None,
) -> Comparison:
    """Runs two models in ONNX Runtime, with its optimisations off, and compares their outputs.

    Args:
        a: The model to trust.
        b: The model to judge.
        feed: Arrays by input name, a file or a folder, or an iterable of such. By default, seeded inputs.
        atol: An element agrees if `|b - a| <= atol + rtol * |a|`.
        rtol: Both defaults suit the narrowest float type that `a` computes in.
        max_error: Judge each output by its measure, as `quantize` does, with the runtime's optimisations on.
        measure: The name of a measure, or a function of expected and got; or a mapping from outputs to such.
        values: Also compare the inner values that have the same name, and find where the difference begins.
        threads: How many ONNX Runtime may use. By default, all cores.
        providers: Its execution providers. By default, the CPU.
    """
    check_arguments(compare, locals() | {"feed": None, "measure": ""})
    require_tolerances(atol, rtol)
    if max_error is not None:
        require_budget(max_error)
        if (atol, rtol) != (None, None):
            raise GraftError("--max-error (max_error=) takes the place of --atol and --rtol: give one or the others")
    first, second = named_copy(a), named_copy(b)
    terms = Terms(feed, atol, rtol, threads, providers, max_error, measure)
    judge = Judge(Reference(first, second, ("the first model", "the second model"), terms, measured=True))
    return compare_values(judge, second) if values else judge.compare(second)
