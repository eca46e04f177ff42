"""Facts about a Kaldi network, for `onnxgraft inspect`."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.io.kaldi import opened
from onnxgraft.kaldi.formats.files import Nnet, read_nnet
from onnxgraft.kaldi.formats.nnet3 import Nnet3
from onnxgraft.kaldi.options import Options
from onnxgraft.kaldi.signals.order import postorder

# Arrays that training keeps for its own use.
_DIAGNOSTICS = ("Value", "Deriv", "Oderiv", "SelfRepair", "AvgInput", "Entropy", "Posterior", "Stats", "Counts")


def describe_nnet(path: Path) -> dict[str, Any]:
    with opened(path) as reader, np.errstate(all="ignore"):
        has_transitions = reader.peek() == "<TransitionModel>"
        nnet = read_nnet(reader)
        components = postorder(nnet.components.values(), lambda component: component.children)
        arrays = (a for c in components for name, a in c.fields.items() if not name.startswith(_DIAGNOSTICS))
        return {
            "format": "kaldi",
            "bytes": path.stat().st_size,
            "generation": nnet.generation,
            "encoding": "binary" if reader.binary else "text",
            "transition_model": has_transitions,
            "priors": 0 if nnet.priors is None else len(nnet.priors),
            "inputs": [{"name": name, "dim": dim} for name, dim in nnet.inputs().items()],
            "outputs": [
                _describe_output(nnet, name) for name in (nnet.outputs() if isinstance(nnet, Nnet3) else [None])
            ],
            "components": dict(Counter(component.type.name for component in components).most_common()),
            "parameters": sum(a.size for a in arrays if isinstance(a, np.ndarray) and a.dtype.kind == "f"),
        }


def _describe_output(nnet: Nnet, name: str | None) -> dict[str, Any]:
    """One output that cannot be computed is no reason to say nothing of the others."""
    try:
        network = nnet.network(Options(output_node=name))
    except GraftError as error:
        return {"name": name or "output", "error": str(error)}
    left, right = network.context
    return {"name": network.output_name, "dim": network.output.dim, "left_context": left, "right_context": right}
