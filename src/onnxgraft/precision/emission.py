"""Writing layers in their forms, into a copy of the model."""

from collections.abc import Mapping, Sequence

import numpy as np

from onnxgraft.ir import DType, Value
from onnxgraft.ops import Builder, traits
from onnxgraft.ops.patterns import either_way
from onnxgraft.ops.traits import Kind, Trait
from onnxgraft.precision.absorbing import absorb
from onnxgraft.precision.fit import Fit
from onnxgraft.precision.forms.form import Form
from onnxgraft.precision.keeping import is_kept
from onnxgraft.precision.layers import Use
from onnxgraft.precision.site import Site, Workshop


def _site(shop: Workshop, fit: Fit, use: Use) -> Site:
    return Site(shop, fit, use, shop.twin.nodes[use.node], shop.twin.builder(use.node))


def _with_following_bias(site: Site) -> Site:
    """A bias that follows takes the correction, which then needs no node of its own."""
    node, result = site.node, site.node.output
    if site.use.product.bias is None and result.has_one_reader and (reader := result.readers[0]).graph is node.graph:
        for _, bias in either_way(reader.output, "Add") if not is_kept(reader) else ():
            if bias.const and bias.const.shape == site.fit.layer.shape[:1]:
                return site._replace(following_bias=bias)
    return site


def write_layers(shop: Workshop, forms: Mapping[Fit, Form]) -> None:
    _absorb_equalizers(shop, forms)
    rebuilt: dict[Form, list[Site]] = {}
    for fit, form in forms.items():
        for site in (_site(shop, fit, use) for use in fit.layer.uses):
            if site.use.kind is Kind.LOOKUP:
                site.replace(form.looked_up(site))
            elif form.rebuilds(fit, site.use):
                rebuilt.setdefault(form, []).append(_with_following_bias(site))
            else:
                site.node.inputs = form.inputs(site)
    # A form that chains must see what has become of the layers around it.
    for form in sorted(rebuilt, key=lambda form: form.chains):
        form.write(rebuilt[form])


def write_switches(shop: Workshop, forms: Sequence[tuple[Fit, Form | None]]) -> None:
    """Leaves each layer as it is, and puts its form beside it, behind a switch."""
    pairs = []
    for number, (fit, form) in enumerate(forms):
        if form is None:
            continue
        for site in (_site(shop, fit, use) for use in fit.layer.uses):
            if site.use.kind is Kind.LOOKUP:
                results = [form.looked_up(site)]
            elif form.rebuilds(fit, site.use):
                results = [form.rebuilt(site)]
            else:
                results = list(site.op.like(site.node, *form.inputs(site)).outputs)
            pairs += [(number, old, new) for old, new in zip(site.node.outputs, results, strict=True) if old.is_used]
    for pair in pairs:
        shop.twin.switch(*pair)


def _absorb_equalizers(shop: Workshop, forms: Mapping[Fit, Form]) -> None:
    """Where nothing else reads an input, not even another operand of the same product."""
    readers: dict[Value, list[tuple[Fit, Form, Use]]] = {}
    for fit, form in forms.items():
        for use in fit.layer.uses if form.equalizes else ():
            is_plain = use.kind is Kind.MATRIX and use.dtype == DType.FLOAT and use.node.inputs.count(use.x) == 1
            if is_plain and form.rebuilds(fit, use):
                readers.setdefault(use.x, []).append((fit, form, use))
    for x, found in readers.items():
        equalizers = [form.equalizer(fit)._replace(mixed=None) for fit, form, _ in found]
        is_theirs = x.is_read_only_by({use.node for *_, use in found}) and len({one.key for one in equalizers}) == 1
        if is_theirs and absorb(shop.twin.values[x], equalizers[0], found[0][2].channels):
            shop.absorbed.add(x)


def is_exact_in_half(value: Value) -> bool:
    """Whether a constant can be stored as float16 with no loss, and be widened for all its readers."""
    if value.const is None or value.dtype != DType.FLOAT or value.is_output:
        return False
    if any(
        is_kept(node) or value not in traits.operands(node, Trait.ELEMENTWISE, Trait.MOVED) for node in value.readers
    ):
        return False
    with np.errstate(over="ignore"):
        pieces = (np.frombuffer(data, np.float32) for data in value.const.chunks())
        return all((piece.astype(np.float16) == piece).all() for piece in pieces)


def store_in_half(shop: Workshop, value: Value) -> None:
    copy = shop.twin.values[value]
    assert copy.graph
    assert copy.const
    op = Builder(copy.graph)
    op.scope = copy.name
    copy.replace_with(op.Cast(shop.encoder.halved(copy.const), to=int(DType.FLOAT)))
