"""Where a model spends its time, its arithmetic and its bytes."""

import dataclasses
import functools
import itertools
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from onnxgraft.feeds.feed import AnyFeed, Feed, sampled_feeds
from onnxgraft.feeds.generated import generated_feed, generated_runs
from onnxgraft.ir import Node, Tensor
from onnxgraft.measuring.executions import Execution, executions_in, is_predictable, replay
from onnxgraft.measuring.values import peak_bytes, typed
from onnxgraft.measuring.workload import multiply_adds
from onnxgraft.model import Model
from onnxgraft.outlining import Outliner, outline_blocks
from onnxgraft.passes.interface import fix_sizes
from onnxgraft.rewrite.dead import prune_model
from onnxgraft.rewrite.inline import inline_functions
from onnxgraft.runtime.session import Session, has_runtime

_LEAST_SECONDS, _LEAST_ROUNDS, _MOST_ROUNDS = 0.5, 3, 30
_MOST_TIMED_FEEDS = 32
_MOST_PROFILED_FEEDS = 8
# The runtime names a fused node after one of its parts or their results. These marks let us tell which.
_MARK = re.compile(r"@(\d+)@")
_BETWEEN_LAYERS = "(other nodes)"


@dataclasses.dataclass(frozen=True)
class Share:
    """What an operator, a kind of layer or a node takes in one run. `seconds` is None without ONNX Runtime."""

    name: str
    count: int
    seconds: float | None
    multiply_adds: int
    weight_bytes: int


@dataclasses.dataclass(frozen=True)
class Profile:
    """What `profile` found. The shares are sorted, the slowest first."""

    # The seconds of one run, measured without the profiler.
    latency: float | None
    multiply_adds: int
    weight_bytes: int
    # The most bytes of results that are needed at once.
    peak_bytes: int
    input_shapes: dict[str, tuple[int, ...]]
    operators: tuple[Share, ...]
    layers: tuple[Share, ...]
    nodes: tuple[Share, ...]


class _Kernel(NamedTuple):
    """A node as the runtime runs it: its operator, the number of one of the model's nodes in it, and its own name."""

    op: str
    number: int
    name: str


def profiled(
    model: Model, feed: AnyFeed | None, dims: Mapping[str, int], threads: int | None, providers: Sequence[str] | None
) -> Profile:
    """Uses up the model. Times are means over the feeds, and counts are for the first."""
    inline_functions(model)
    prune_model(model)
    fix_sizes(model, {}, dims)
    for graph in model.graphs():
        graph.sort()
    feeds = [] if feed is None else sampled_feeds(model, feed, _MOST_TIMED_FEEDS, may_guess_rate=True).feeds
    if not has_runtime():
        inputs = feeds[0].inputs() if feeds else generated_feed(model, model, 1, 224)
        return _summed(typed(model, inputs), inputs, None, None, None)
    load = functools.partial(Session, threads=threads, providers=providers)
    plain = load(model, optimized=True)
    feeds = feeds or [next(generated_runs(plain.run_interruptibly, model, model, usual=True))[0]]
    latency = statistics.fmean(_latency(plain, item.inputs()) for item in feeds)
    del plain
    marked = _marked(model)
    times = _kernel_times(load(marked, optimized=True, profile=True), feeds, latency)
    sized = typed(model, inputs := feeds[0].inputs())
    # Without optimisations, the runtime runs the model's own nodes.
    ran = None if is_predictable(sized.graph) else _executions(load(marked, profile=True), inputs, sized)
    return _summed(sized, inputs, latency, times, ran)


def _executions(session: Session, inputs: Mapping[str, Any], model: Model) -> dict[Node, Counter[Execution]]:
    session.run_interruptibly(inputs)
    found = executions_in(session.end_profile())
    return {node: found[mark] for number, node in enumerate(model.graph.walk()) if (mark := f"@{number}@") in found}


def _latency(session: Session, inputs: Mapping[str, Any]) -> float:
    session.run_interruptibly(inputs)
    seconds: list[float] = []
    while len(seconds) < _LEAST_ROUNDS or (sum(seconds) < _LEAST_SECONDS and len(seconds) < _MOST_ROUNDS):
        seconds.append(session.seconds(inputs))
    return statistics.median(seconds)


def _marked(model: Model) -> Model:
    copy = model.copy()
    for number, node in enumerate(copy.graph.walk()):
        node.name = f"@{number}@"
        for index, value in enumerate(node.outputs):
            if not value.is_output and not value.omitted:
                value.name = f"@{number}@{index}"
    return copy


def _kernel_times(session: Session, feeds: list[Feed], latency: float) -> dict[_Kernel, float]:
    """The profiler holds all its events in memory, so it gets only some feeds, evenly spaced."""
    count = min(len(feeds), _MOST_PROFILED_FEEDS)
    sample = [feeds[(2 * index + 1) * len(feeds) // (2 * count)] for index in range(count)]
    rounds = max(int(min(_LEAST_SECONDS / latency, _MOST_ROUNDS) / count), _LEAST_ROUNDS)
    runs = _profiled_runs(session, sample, 1 + rounds)
    times: dict[_Kernel, float] = defaultdict(float)
    for start in range(0, len(runs), 1 + rounds):
        warm = runs[start + 1 : start + 1 + rounds]
        for kernel in dict.fromkeys(itertools.chain(*warm)):
            times[kernel] += statistics.median(run[kernel] for run in warm) / 1e6 / count
    return times


def _profiled_runs(session: Session, feeds: list[Feed], rounds: int) -> list[Counter[_Kernel]]:
    for inputs in (feed.inputs() for feed in feeds):
        for _ in range(rounds):
            session.run_interruptibly(inputs)
    return list(_runs_in(session.end_profile()))


def _runs_in(events: Iterable[dict[str, Any]]) -> Iterator[Counter[_Kernel]]:
    """The microseconds of each kernel in each run. An event comes when it ends, so after those nested in it."""
    run, number = Counter[_Kernel](), 0
    ended: list[dict[str, Any]] = []
    for event in events:
        if event["name"] == "model_run":
            yield run
            run, ended = Counter(), []
        elif event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            own = event["dur"]
            while ended and ended[-1]["ts"] >= event["ts"] and event["args"]["op_name"] in ("If", "Loop", "Scan"):
                own -= ended.pop()["dur"]
            ended.append(event)
            # A kernel of the runtime's own, such as a change of layout, counts to the one before.
            number = int(mark[1]) if (mark := _MARK.search(event["name"])) else number
            run[_Kernel(event["args"]["op_name"], number, event["name"])] += max(own, 0)


def _summed(
    model: Model,
    inputs: Mapping[str, Any],
    latency: float | None,
    times: dict[_Kernel, float] | None,
    ran: Mapping[Node, Counter[Execution]] | None,
) -> Profile:
    nodes = list(model.graph.walk())
    names = [node.name or next((value.name for value in node.outputs), "") for node in nodes]
    counted = {node: multiply_adds(node) for node in nodes} if ran is None else replay(model.graph, ran)
    work = _work_by_kernel(nodes, times or {}, counted)
    peak, layers = peak_bytes(model.graph), _layers(model, nodes)

    def shares(name_of: Callable[[_Kernel], str], counts: Mapping[str, int] | None = None) -> tuple[Share, ...]:
        groups = defaultdict(list)
        for kernel in work:
            groups[name_of(kernel)].append(kernel)
        found = (
            Share(
                name,
                (counts or {}).get(name, len(kernels)),
                None if times is None else sum(times.get(kernel, 0) for kernel in kernels),
                sum(work[kernel][0] for kernel in kernels),
                sum(work[kernel][1] for kernel in kernels),
            )
            for name, kernels in groups.items()
        )
        return tuple(
            sorted(found, key=lambda share: (-(share.seconds or 0), -share.multiply_adds, -share.weight_bytes))
        )

    return Profile(
        latency,
        sum(count for count, _ in work.values()),
        sum(size for _, size in work.values()),
        peak,
        {name: getattr(array, "shape", ()) for name, array in inputs.items()},
        shares(lambda kernel: kernel.op),
        shares(
            lambda kernel: layers.get(kernel.number, _BETWEEN_LAYERS), Counter(n.op_type for n in model.graph.walk())
        ),
        shares(lambda kernel: f"{names[kernel.number]} ({kernel.op})"),
    )


def _work_by_kernel(
    nodes: list[Node], times: Mapping[_Kernel, float], counted: Mapping[Node, int]
) -> dict[_Kernel, tuple[int, int]]:
    """Multiply-adds and weight bytes. A node that the runtime has fused or folded away counts to the next one."""
    home = {nodes[kernel.number]: kernel for kernel in sorted(times, key=times.__getitem__)}
    for number, node in reversed(list(enumerate(nodes))):
        if node not in home:
            follows = times or node.op == "Constant"
            later = (home[reader] for value in node.outputs for reader in value.readers if follows and reader in home)
            home[node] = next(later, _Kernel(node.op_type, number, ""))
    work, seen = dict.fromkeys(times, (0, 0)), set[Tensor]()
    for node in nodes:
        weights = {data for value in node.inputs if isinstance(data := value.const or value.default, Tensor)} - seen
        seen |= weights
        count, size = work.get(home[node], (0, 0))
        work[home[node]] = count + counted[node], size + sum(data.nbytes for data in weights)
    return work


def _layers(model: Model, nodes: list[Node]) -> dict[int, str]:
    """By the number of a node, the outermost block that `compress` would put it in."""
    numbers = {node: number for number, node in enumerate(nodes)}
    blocks = outline_blocks(Outliner(model, will_run=False))
    return {numbers[node]: call.op_type for call, members in blocks.items() for node in members}
