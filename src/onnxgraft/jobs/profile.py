"""`profile`."""

from collections.abc import Mapping, Sequence

from onnx import ModelProto

from onnxgraft.errors.arguments import check_arguments
from onnxgraft.feeds.feed import AnyFeed
from onnxgraft.measuring.profiling import Profile, profiled
from onnxgraft.model import Model
from onnxgraft.working_copies import named_copy


def profile(
    model: Model | ModelProto,
    *,
    feed: AnyFeed | None = None,
    dims: Mapping[str, int] | None = None,
    threads: int | None = None,
    providers: Sequence[str] | None = None,
) -> Profile:
    """Measures where ONNX Runtime spends its time, with its optimisations on. Without it, only counts.

    Args:
        model: A `Model` or an `onnx.ModelProto`.
        feed: Arrays by input name, or an iterable of such. By default, seeded inputs.
        dims: The sizes of those seeded inputs, by dimension name.
        threads: How many ONNX Runtime may use. By default, all cores.
        providers: Its execution providers. By default, the CPU.
    """
    check_arguments(profile, locals() | {"feed": None})
    return profiled(named_copy(model), feed, dims or {}, threads, providers)
