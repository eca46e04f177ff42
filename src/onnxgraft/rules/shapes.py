"""Arithmetic on sizes."""

from onnxgraft.ir import DType, Node, Value
from onnxgraft.ops.registry import SYMBOLIC
from onnxgraft.rewrite import RuleBuilder, simplification, sizes
from onnxgraft.rewrite.cost import freed_by

_FARTHEST = 4


@simplification(*sorted(SYMBOLIC.keys() - {"Split", "Identity"}))
def compute_sizes_directly(op: RuleBuilder, node: Node) -> Value | None:
    """A vector of sizes is computed in the fewest nodes, from the shapes and sizes at hand."""
    value = node.output
    if value.contents is None or value.dtype != DType.INT64 or value.shape == (0,) or value.rank > 1:
        return None
    planner = op.planner(avoiding={gone for gone in freed_by([value]).nodes if gone.op != "Shape"})
    recipe = planner.vector(value.elements()) if value.rank else planner.scalar(value.elements()[0])
    added = len(sizes.planned_nodes(recipe))
    if added == 0:
        return None  # folding and sharing do that
    freed = len(freed_by([value], _ingredients(recipe)).nodes)
    # At equal cost the shorter path wins, as the longer one becomes dead code once all its readers have left it.
    if (added, _distance(recipe)) < (freed, _distance(value)):
        return sizes.build(op, recipe)
    return None


def _ingredients(recipe: sizes.Recipe) -> list[Value]:
    return [item for node in sizes.planned_nodes(recipe) for item in node.inputs if isinstance(item, Value)]


def _distance(recipe: sizes.Recipe, limit: int = _FARTHEST) -> int:
    """The most nodes between a size and a tensor whose shape it is read from."""
    inputs: tuple[sizes.Recipe, ...] = ()
    if isinstance(recipe, sizes.Planned):
        inputs = () if recipe.op == "Shape" else recipe.inputs
    elif isinstance(recipe, Value) and recipe.producer and recipe.contents is not None:
        inputs = () if recipe.op == "Shape" else recipe.operands
    else:
        return 0
    return 1 + max((_distance(item, limit - 1) for item in inputs if limit), default=0)
