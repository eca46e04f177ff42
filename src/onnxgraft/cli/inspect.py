"""`onnxgraft inspect`."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from onnxgraft.cli import console, options, summary
from onnxgraft.io.signatures import is_vosk_folder
from onnxgraft.ir import Tensor, Value
from onnxgraft.kaldi.describe import describe_nnet
from onnxgraft.kaldi.formats.files import is_kaldi_file
from onnxgraft.kaldi.vosk.layout import SPEAKER_NETWORK, Layout
from onnxgraft.model import Model

_LARGEST = 5
_MOST_CHARACTERS = 100


def command(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="An ONNX or a Kaldi file, or a Vosk folder.", show_default=False)
    ],
    as_json: options.Json = False,
) -> None:
    """Describe an ONNX model without reading its weights, or a Kaldi network.

    Example: onnxgraft inspect model.onnx
    """
    if is_vosk_folder(model):
        network = speaker if (speaker := model / SPEAKER_NETWORK).exists() else Layout.find(model).network
        facts, show = describe_nnet(network) | {"vosk_network": str(network)}, _print_kaldi
    elif is_kaldi_file(model):
        facts, show = describe_nnet(model), _print_kaldi
    else:
        facts, show = _describe(model, options.open_model(model)), _print
    (console.result_json if as_json else show)(facts)


def _describe_value(value: Value) -> dict[str, Any]:
    kind = re.split(r"[ \[]", str(value.known))[0]
    return {"name": value.name, "type": kind, "shape": value.known.written_shape}


def _describe(path: Path, model: Model) -> dict[str, Any]:
    stored = [(v.name, v.const or v.default) for graph in model.graphs() for v in graph.values()]
    weights = sorted(((n, t) for n, t in stored if isinstance(t, Tensor)), key=lambda item: -item[1].nbytes)
    sparse = sum(math.prod(t.values.dims) for _, t in stored if t is not None and not isinstance(t, Tensor))
    operators = summary.running_counts(model)
    return {
        "format": "onnx",
        "bytes": summary.bytes_on_disk(path, model),
        "ir_version": model.ir_version,
        "opsets": {str(domain or "ai.onnx"): version for domain, version in model.opsets.items()},
        "producer": f"{model.source.producer_name} {model.source.producer_version}".strip(),
        "metadata": {str(key): str(value) for key, value in model.metadata.items()},
        "inputs": [_describe_value(v) | {"has_default": v.default is not None} for v in model.graph.inputs],
        "outputs": list(map(_describe_value, model.graph.outputs)),
        "nodes": operators.total(),
        "operators": dict(operators.most_common()),
        "functions": [
            {
                "domain": str(f.domain),
                "name": str(f.name),
                "overload": str(f.overload),
                "nodes": summary.stored_count(f.walk()),
            }
            for f in model.functions.values()
        ],
        "parameters": sum(tensor.size for _, tensor in weights) + sparse,
        "largest_weights": [
            {"name": name, "type": str(tensor.dtype), "shape": list(tensor.shape), "bytes": tensor.nbytes}
            for name, tensor in weights[:_LARGEST]
        ],
    }


def _typed(item: dict[str, Any]) -> str:
    sizes = item["shape"]
    shape = "" if sizes is None else f"[{', '.join('?' if size is None else str(size) for size in sizes)}]"
    return f"{item['type']}{shape}" + (" (has a default)" if item.get("has_default") else "")


def _clipped(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[: _MOST_CHARACTERS - 3]}..."


def _print(facts: dict[str, Any]) -> None:
    head = {
        "Size": console.in_bytes(facts["bytes"]),
        "Producer": facts["producer"] or "-",
        "IR version": facts["ir_version"],
        "Opsets": ", ".join(f"{domain} {version}" for domain, version in facts["opsets"].items()),
        "Nodes": facts["nodes"],
        "Parameters": facts["parameters"],
    }
    sections: dict[str, tuple[list[Any], str]] = {
        "Inputs": ([(item["name"], _typed(item)) for item in facts["inputs"]], "<<"),
        "Outputs": ([(item["name"], _typed(item)) for item in facts["outputs"]], "<<"),
        "Metadata": ([(key, _clipped(value)) for key, value in facts["metadata"].items()], "<<"),
        "Operators": (list(facts["operators"].items()), "<>"),
        "Functions": (
            [(f"{f['domain']}.{f['name']} {f['overload']}", f"{f['nodes']} nodes") for f in facts["functions"]],
            "<>",
        ),
        "Largest weights": (
            [(w["name"], _typed(w), console.in_bytes(w["bytes"])) for w in facts["largest_weights"]],
            "<<>",
        ),
    }
    _print_tables(head, sections)


def _print_kaldi(facts: dict[str, Any]) -> None:
    head = {
        "Size": console.in_bytes(facts["bytes"]),
        "Kind": f"Kaldi {facts['generation']}, {'with a transition model' if facts['transition_model'] else 'raw'}",
        "Encoding": facts["encoding"],
        "Priors": facts["priors"] or "none",
        "Parameters": facts["parameters"],
    }
    outputs = [
        (o["name"], o.get("error") or f"{o['dim']}, context {o['left_context']} left and {o['right_context']} right")
        for o in facts["outputs"]
    ]
    sections = {
        "Inputs": ([(item["name"], str(item["dim"])) for item in facts["inputs"]], "<<"),
        "Outputs": (outputs, "<<"),
        "Components": (list(facts["components"].items()), "<>"),
    }
    _print_tables(head, sections)
    if network := facts.get("vosk_network"):
        console.result(f"\nThis is the network of a Vosk folder, {console.plain(network)}.")
        console.result("`onnxgraft kaldi` converts the whole folder, with its front end.")


def _print_tables(head: dict[str, Any], sections: Mapping[str, tuple[Sequence[Any], str]]) -> None:
    console.table(head.items(), "<<")
    for title, (rows, align) in sections.items():
        if rows:
            console.result(f"\n{title}")
            console.table(rows, align, "  ")
