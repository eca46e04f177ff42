"""The operators of `ai.onnx.ml` for which onnx infers no shape."""

from onnxgraft.ir import Dim, Node, Unknown, well_formed
from onnxgraft.ops.elementwise import like_first_input
from onnxgraft.ops.facts import Facts
from onnxgraft.ops.registry import Sizes, shape

shape("ai.onnx.ml.Scaler", "ai.onnx.ml.Normalizer", "ai.onnx.ml.Imputer")(like_first_input)


def _rows(node: Node) -> Dim:
    """A vector is one row."""
    well_formed(node.inputs[0].rank in (1, 2), "it takes a vector or a matrix")
    return node.inputs[0].dims[0] if node.inputs[0].rank == 2 else 1


@shape("ai.onnx.ml.LinearRegressor", "ai.onnx.ml.SVMRegressor")
def regressor_shape(node: Node, facts: Facts) -> Sizes:
    return _rows(node), node["targets"] or 1


@shape("ai.onnx.ml.FeatureVectorizer")
def vectorizer_shape(node: Node, facts: Facts) -> Sizes:
    if not node["inputdimensions"]:
        raise Unknown("it does not say how wide its inputs are")
    return _rows(node), sum(node["inputdimensions"])
