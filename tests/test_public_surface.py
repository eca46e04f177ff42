"""A program that follows the user docs of the last release keeps working.

A line of public_surface.txt changes or goes only where users gain, with the upgrade step in CHANGELOG.md.
"""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import typer

import onnxgraft
from onnxgraft.cli import build_app

REFERENCE = (Path(__file__).parents[1] / "docs" / "reference.md").read_text("utf-8")
MODULES = (onnxgraft, onnxgraft.audio, onnxgraft.kaldi)
PUBLIC = {f"{module.__name__}.{name}": getattr(module, name) for module in MODULES for name in module.__all__}


def instances():
    graph = onnxgraft.Graph()
    return {
        "Model": onnxgraft.Model(graph),
        "Graph": graph,
        "Function": onnxgraft.Function("f", {}, "local"),
        "Node": onnxgraft.Node("Relu"),
        "Value": onnxgraft.Value(),
        "Tensor": onnxgraft.Tensor([1]),
        "DType": onnxgraft.DType.FLOAT,
        "Builder": onnxgraft.Builder(graph),
    }


def parameters(function):
    """As source code would show them, without annotations."""
    signature = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def surface():
    for name, item in PUBLIC.items():
        made_by_users = inspect.isfunction(item) or item.__name__ in ("Node", "Tensor", "Stream", "Recognizer")
        yield name + (parameters(item) if made_by_users else "")
    for kind in (onnxgraft.kaldi.Stream, onnxgraft.kaldi.Recognizer):
        yield from (f"{kind.__name__}.{name}{parameters(item)}" for name, item in vars(kind).items() if name[0] != "_")
    for kind, instance in instances().items():
        section = REFERENCE.partition(f"\n## {kind}\n")[2].partition("\n## ")[0]
        for name in re.findall(r"`(\w+)[^`]*`", " ".join(re.findall(r"(?m)^\| (`.*?) \|", section))):
            member = inspect.getattr_static(instance, name)
            is_method = inspect.isfunction(member) or isinstance(member, classmethod)
            yield f"{kind}.{name}{parameters(getattr(instance, name)) if is_method else ''}"
    for name, command in typer.main.get_command(build_app()).commands.items():
        for parameter in command.params:
            yield f"onnxgraft {name} {' '.join(parameter.opts + parameter.secondary_opts)}"


def test_the_surface_is_the_pinned_one():
    pinned = Path(__file__).with_name("public_surface.txt").read_text("utf-8").splitlines()
    assert sorted(surface()) == pinned


def test_the_reference_gives_each_function_with_its_arguments():
    for name, item in PUBLIC.items():
        if inspect.isfunction(item):
            arguments = re.sub(r"=(\(\)|[^,)]+)", "", parameters(item))
            assert f"`{name.rpartition('.')[2]}{arguments}`" in REFERENCE.replace("†", "")


def test_threads_may_be_the_first_to_ask_for_names():
    program = """import threading, onnxgraft
for name in ("load", "rule"):
    threading.Thread(target=getattr, args=(onnxgraft, name)).start()"""
    for _ in range(3):
        assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stderr == b""
