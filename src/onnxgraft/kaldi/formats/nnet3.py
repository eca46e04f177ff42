"""nnet3: a graph of named nodes, and the components that they apply."""

import dataclasses
import re
import warnings
from collections import Counter
from typing import NoReturn

import numpy as np

from onnxgraft.errors import GraftError, GraftWarning, did_you_mean
from onnxgraft.io.kaldi import Reader, quoted
from onnxgraft.ir import Array
from onnxgraft.kaldi.formats import descriptors, nnet3_layers  # noqa: F401 (declares components)
from onnxgraft.kaldi.formats.components import Component, Statistics
from onnxgraft.kaldi.formats.descriptors import Descriptor, Source, Timed
from onnxgraft.kaldi.formats.nnet3_components import NNET3
from onnxgraft.kaldi.options import Options
from onnxgraft.kaldi.signals import algebra, availability
from onnxgraft.kaldi.signals.availability import ALWAYS, FEATURES, IVECTOR, NEVER
from onnxgraft.kaldi.signals.blocks import is_softmax, quotient
from onnxgraft.kaldi.signals.kinds import NO_DELAY, Features, Feedback, IVector, checked_dim, label
from onnxgraft.kaldi.signals.network import Network, Scores
from onnxgraft.kaldi.signals.order import acyclic_order, strong_components

MAX_X = 1000

_KEYS = {
    "input-node": {"name", "dim"},
    "component-node": {"name", "component", "input"},
    "dim-range-node": {"name", "input-node", "dim-offset", "dim"},
    "output-node": {"name", "input"},
}


@dataclasses.dataclass
class Node:
    kind: str
    settings: dict[str, str]
    input: Descriptor | None
    position: int

    def number(self, key: str) -> int:
        if not re.fullmatch("[0-9]{1,10}", self.settings[key]):
            raise GraftError(f"its {key} is {quoted(self.settings[key])}, not a size")
        return int(self.settings[key])


def _parse_node(line: str, position: int) -> Node:
    kind, *pairs = re.split(r"\s+([\w-]+)=", line)
    if kind not in _KEYS:
        raise GraftError(f"expected a node or an empty line, found {quoted(line)}")
    settings = {key: value.strip().strip("\"'") for key, value in zip(pairs[::2], pairs[1::2], strict=True)}
    if missing := _KEYS[kind] - settings.keys():
        raise GraftError(f"the {kind} lacks {min(missing)}=")
    if unknown := settings.keys() - _KEYS[kind] - {"objective"}:
        raise GraftError(f"{quoted(min(unknown))} is not a setting of a {kind}")
    text = settings.get("input", settings.get("input-node"))
    return Node(kind, settings, None if text is None else descriptors.parse(text), position)


def _read_component(reader: Reader, name: str, depth: int = 0) -> Component:
    component = NNET3.start(reader, quoted(name), depth)
    component.read(component.type.fields)
    for index in range(component.get("NumComponents", 0)):
        component.children.append(_read_component(reader, f"{name}[{index}]", depth + 1))
    component.close()
    return component


class Nnet3:
    generation = NNET3.name
    options = ("frame_subsampling_factor", "output_node", "use_priors", "xvector", "min_chunk_size")

    def __init__(self, reader: Reader, *, acoustic: bool) -> None:
        """Reads what follows the token <Nnet3>. An `acoustic` model has priors after the network."""
        self._reader = reader
        self.nodes: dict[str, Node] = {}
        self.components: dict[str, Component] = {}
        self.priors: Array | None = None
        while reader.peek() != "<NumComponents>":
            position = reader.position
            if line := reader.line().partition("#")[0].strip():
                self._add_node(line, position)
        reader.expect("<NumComponents>")
        for _ in range(reader.count()):
            reader.expect("<ComponentName>")
            if (name := reader.token()) in self.components:
                reader.fail(f"there are two components {quoted(name)}")
            self.components[name] = _read_component(reader, name)
            reader.subject = ""
        reader.expect("</Nnet3>")
        if acoustic:
            for tag in ("<LeftContext>", "<RightContext>"):
                reader.expect(tag)
                reader.integer()
            reader.expect("<Priors>")
            self.priors = reader.vector()

    def _add_node(self, line: str, position: int) -> None:
        try:
            node = _parse_node(line, position)
        except GraftError as error:
            self._reader.fail(str(error), position)
        if self.nodes.setdefault(node.settings["name"], node) is not node:
            self._reader.fail(f"there are two nodes {quoted(node.settings['name'])}", position)

    def refuse(self, name: str, cause: object) -> NoReturn:
        self._reader.subject = f"node {quoted(name)}"
        self._reader.fail(str(cause), self.nodes[name].position)

    def outputs(self) -> list[str]:
        return [name for name, node in self.nodes.items() if node.kind == "output-node"]

    def inputs(self) -> dict[str, int]:
        return {name: self.declared_dim(name) for name, node in self.nodes.items() if node.kind == "input-node"}

    def declared_dim(self, name: str) -> int:
        if self.nodes[name].kind == "output-node":
            self.refuse(name, "an output-node cannot be read by another")
        try:
            return checked_dim(self.nodes[name].number("dim"))
        except GraftError as error:
            self.refuse(name, error)

    @property
    def looks_like_chain(self) -> bool:
        """Chain training adds a second output, and estimates no priors."""
        return "output-xent" in self.nodes or (self.priors is not None and not self.priors.size)

    def network(self, options: Options) -> Network:
        name = options.output_node or "output"
        if name not in self.nodes:
            hint = (
                did_you_mean(name, self.nodes)
                or f"; its outputs are {', '.join(map(quoted, self.outputs())) or 'none'}"
            )
            raise GraftError(f"--output-node: the network has no node {name!r}{hint}")
        if "input" not in (inputs := self.inputs()):
            raise GraftError("the network has no input-node named 'input'")
        output, when = _Wiring(self).evaluate(Source(name))
        context = availability.context(when)
        scores = Scores.of(
            logarithms=not is_softmax(output), less_log_priors=bool(options.use_priors and np.any(self.priors))
        )
        if options.use_priors:
            output = label(algebra.scaled(output, offset=-self._log_priors(output.dim)), "priors")
        periods = (p for node in self.nodes.values() if node.input for p in descriptors.periods(node.input))
        return Network(
            generation=self.generation,
            output=output,
            output_name=name,
            scores=Scores.OTHER if options.xvector else scores,
            input_dim=inputs["input"],
            ivector_dim=inputs.get("ivector"),
            context=context,
            padding=(0, 0) if options.xvector else context,
            modulus=availability.common_period(periods),
        )

    def _log_priors(self, dim: int) -> Array:
        if self.priors is None:
            raise GraftError("--use-priors: this is a raw network, which has no priors; give the .mdl file")
        if not self.priors.size:
            warnings.warn("--use-priors changes nothing, as the model has no priors", GraftWarning, stacklevel=2)
            return np.zeros(dim)
        if len(self.priors) != dim:
            raise GraftError(f"--use-priors: the model has {len(self.priors)} priors for {dim} outputs")
        return np.log(self.priors.astype(np.float64))


class _Wiring:
    """Turns the nodes that an output depends on into signals."""

    def __init__(self, net: Nnet3) -> None:
        self._net = net
        self._reads: dict[Source, list[tuple[Source, bool]]] = {}
        self._done: dict[Source, Timed] = {}
        self._awaited: dict[Source, Timed] = {}

    def evaluate(self, output: Source) -> Timed:
        groups = strong_components([output], lambda key: [source for source, _ in self._sources(key)])
        readers = Counter(source for reads in self._reads.values() for source, _ in reads)
        for group in groups:
            order, cycle = acyclic_order(group, lambda key: [s for s, optional in self._reads[key] if not optional])
            if cycle:
                self._net.refuse(cycle.name, NO_DELAY)
            for key in order:
                result = self._done[key] = self._node(key)
                label(result.signal, key.name)
                if readers[key] > 1:
                    algebra.share(result.signal)
                if awaited := self._awaited.get(key):
                    algebra.share(result.signal)
                    awaited.signal.operands, awaited.when.operands = (result.signal,), [result.when]
        return self._done[output]

    def _component(self, name: str) -> Component | None:
        wanted = self._net.nodes[name].settings.get("component")
        if wanted is not None and wanted not in self._net.components:
            self._net.refuse(name, f"there is no component {quoted(wanted)}")
        return None if wanted is None else self._net.components[wanted]

    def _blocks(self, name: str) -> int:
        """How many values of the index x a node spreads its input over."""
        component = self._component(name)
        if not component or component.type.name != "DistributeComponent":
            return 1
        with component.blamed():
            return quotient(component.InputDim, component.OutputDim)

    def _sources(self, key: Source) -> list[tuple[Source, bool]]:
        if key not in self._reads:
            descriptor, component = self._net.nodes[key.name].input, self._component(key.name)
            if abs(key.x) > MAX_X:
                self._net.refuse(key.name, f"it is read at x = {key.x}; the limit is {MAX_X}")
            if descriptor is None or (component and component.width is None):
                self._reads[key] = []
            else:
                self._reads[key] = list(descriptors.sources(descriptor, key.x // self._blocks(key.name)))
            for source, _ in self._reads[key]:
                if source.name not in self._net.nodes:
                    self._net.refuse(key.name, f"it reads {quoted(source.name)}, which is not a node")
        return self._reads[key]

    def _read(self, key: Source) -> Timed:
        if key in self._done:
            return self._done[key]
        if key not in self._awaited:
            self._awaited[key] = Timed(Feedback(self._dim(key.name), (), name=key.name), availability.pending())
        return self._awaited[key]

    def _dim(self, name: str) -> int:
        """Of a node that is not evaluated yet."""
        if component := self._component(name):
            return component.compute(Features(component.width or 1, ()), FEATURES).dim
        return self._net.declared_dim(name)

    def _node(self, key: Source) -> Timed:
        node, component = self._net.nodes[key.name], self._component(key.name)
        if node.input is None:
            return self._input(key)
        if component and component.width is None:
            return Timed(component.compute(algebra.constant([0])), ALWAYS)
        blocks = self._blocks(key.name)
        try:
            x, when = descriptors.evaluate(node.input, key.x // blocks, self._read)
            if node.kind == "dim-range-node":
                x = algebra.columns(x, node.number("dim-offset"), node.number("dim"))
            x = algebra.columns(x, key.x % blocks * quotient(x.dim, blocks), x.dim // blocks)
        except GraftError as error:
            self._net.refuse(key.name, error)
        if not component:
            return Timed(x, when)
        layer = component.layer
        if isinstance(layer, Statistics):
            return Timed(component.compute(x, when), layer.available(when))
        y = component.compute(algebra.select(when, x) if layer.zero_pads else x)
        return Timed(y, availability.all_of(availability.shifted(when, offset) for offset in layer.required))

    def _input(self, key: Source) -> Timed:
        if key.name not in ("input", "ivector"):
            self._net.refuse(key.name, "Kaldi's programs feed only the inputs 'input' and 'ivector'")
        kind, when = (Features, FEATURES) if key.name == "input" else (IVector, IVECTOR)
        return Timed(kind(self._net.declared_dim(key.name), ()), NEVER if key.x else when)
