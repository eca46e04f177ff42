"""One use of a layer in a copy of the model, and the steps that several forms take there."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from onnxgraft.ir import DType, Graph, Node, Value
from onnxgraft.ops import Builder
from onnxgraft.ops.traits import Kind
from onnxgraft.precision.encoding import Encoder
from onnxgraft.precision.fit import Equalizer, Fit, rotation
from onnxgraft.precision.layers import Use
from onnxgraft.precision.scheme import Scheme
from onnxgraft.precision.stored import Stored, cast, mixed
from onnxgraft.precision.twin import Twin

T = TypeVar("T")


class Workshop:
    """The copy that is being changed, and what has been made in it that layers can share."""

    def __init__(self, twin: Twin, encoder: Encoder) -> None:
        self.twin, self.encoder = twin, encoder
        # The inputs that come out of their normalisation equalised.
        self.absorbed: set[Value] = set()
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._made:
            self._made[key] = make()
        made: T = self._made[key]
        return made

    def home(self, fit: Fit) -> Graph:
        """The innermost graph that all uses of a layer can see."""
        graphs = {use.node.graph for use in fit.layer.uses}
        graph = graphs.pop() if len(graphs) == 1 else fit.layer.weights.graph
        assert graph
        return self.twin.graphs[graph]

    def stored(self, fit: Fit, scheme: Scheme, equalizer: Equalizer) -> Stored:
        encoded, back = self.encoder.encoded(fit, scheme, equalizer), functools.partial(self.rotation, back=True)
        return self.once(id(encoded), lambda: Stored(self.home(fit), fit, self.encoder, encoded, back))

    def rotation(self, size: int, *, back: bool = False) -> Value:
        """The way back is a constant of its own: OpenVINO computes wrongly if products read one both ways round."""

        def make() -> Value:
            op, signs = Builder(self.twin.model.graph), rotation(size).astype(np.int8)
            op.scope = "rotation"
            return op.Cast(signs.T if back else signs, to=int(DType.FLOAT))

        return self.once(("rotation", size, back), make)


class Site(NamedTuple):
    """`use` is that of the typed model, and `node` is its copy."""

    shop: Workshop
    fit: Fit
    use: Use
    node: Node
    op: Builder
    # A constant that the next node adds, and that is to be added here.
    following_bias: Value | None = None

    @property
    def bias(self) -> Value | None:
        """Read when it is needed: it may be the result of another layer, which is replaced too."""
        place = self.use.product.bias
        return self.following_bias if place is None else self.node.input(place)

    @property
    def x(self) -> Value:
        return self.node.inputs[self.use.product.data]

    def with_weights(self, weights: Value, dtype: DType) -> list[Value]:
        """The node's inputs, with these for the weights as they were stored."""
        weights = self.op.Transpose(weights) if self.use.is_transposed else weights
        inputs = list(self.node.inputs)
        inputs[self.use.product.weights] = cast(self.op, weights, dtype, self.use.dtype)
        return inputs

    def equalized(self, equalizer: Equalizer) -> Value:
        """The input in float32, with its channels last."""

        def make() -> Value:
            op, use = self.op, self.use
            x, rank = cast(op, self.x, use.dtype, DType.FLOAT), None if use.x.shape is None else use.x.rank
            if use.kind is Kind.CONVOLUTION:
                x = op.Transpose(x, perm=[0, *range(2, rank := len(use.product.shape)), 1])
            if use.x not in self.shop.absorbed:
                x = x if equalizer.shift is None else op.Sub(x, equalizer.shift)
                x = x if equalizer.scale is None else op.Mul(x, equalizer.factors(use.channels)[0])
            size = equalizer.mixed
            return mixed(op, x, rank, use.channels, self.shop.rotation(size), size) if size else x

        return self.shop.once((self.use.x, self.use.kind, equalizer.key, self.op.graph), make)

    def completed(self, product: Value, stored: Stored, *, is_shifted: bool) -> Value:
        """From a product in float32 with its channels last to what stands for the node's result, with the bias.

        A shift must be made up for. So is the mean error of rounding, where there is a bias or the mean is large.
        """
        op, use, encoded, y = self.op, self.use, stored.encoded, product
        constant = self.bias.numpy() if self.bias and self.bias.const else None
        if constant is not None or encoded.equalizer.shift is not None:
            extra = encoded.exact_mean - (0 if is_shifted else encoded.rounded_mean)
            y = op.Add(y, (extra + (0 if constant is None else constant)).astype(np.float32))
        if (apart := encoded.equalizer.apart) is not None:
            outliers = self.shop.once(
                (use.x, id(apart), op.graph),
                lambda: cast(op, op.Gather(self.x, apart, axis=-1), use.dtype, DType.FLOAT),
            )
            y = op.Add(y, op.MatMul(outliers, stored.apart))
        y = cast(op, y, DType.FLOAT, use.dtype)
        y = op.Add(y, self.bias) if self.bias and constant is None else y
        last = len(use.product.shape) - 1
        return op.Transpose(y, perm=[0, last, *range(1, last)]) if use.kind is Kind.CONVOLUTION else y

    def replace(self, result: Value) -> None:
        """Puts a value in the place of the node's result, or of its sum with the bias that follows."""
        old = self.node.output.readers[0] if self.following_bias else self.node
        self.shop.twin.replace(old, result)
