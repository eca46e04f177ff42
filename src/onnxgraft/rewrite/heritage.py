"""What new nodes and weights inherit from those that they replace."""

from collections.abc import Collection, Iterable, Mapping

from onnxgraft.ir import Node, Value


def name_new_nodes(replaced: Node, added: Iterable[Node], replacements: Mapping[Value, Value]) -> None:
    """The nodes that give the results take the names of the old ones, and the others are named after `replaced`.

    Those without a doc string or metadata of their own get those of the node that they are named after.
    """
    stem = replaced.name or replaced.output.name
    stands_for = {new.producer: old.producer for old, new in replacements.items()}
    for old, new in replacements.items():
        if not new.name and new.producer:
            new.name = old.name
    for node in added:
        old_node = stands_for.get(node)
        if not node.name:
            node.name = (old_node and old_node.name) or "/".join(filter(None, (stem, node.op_type)))
        if not node.notes and (giver := old_node or replaced).notes:
            node.take_notes(giver)


def name_new_weights(new: Iterable[Value], gone: Collection[Value]) -> None:
    """A changed weight keeps its name, where its type and shape leave no doubt which it was."""
    for value in new:
        alike = [old for old in gone if (old.dtype, old.shape) == (value.dtype, value.shape)]
        if len(alike) == 1 and not value.name:
            value.name = alike[0].name
