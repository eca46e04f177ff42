"""Files that every command must refuse, each with what its message must say."""

import gzip
import io
import lzma
import pickle
import tarfile

import onnx
from onnx import helper

from tests.io.samples import save_external, weighted
from tests.support.oracle import parse

_GOOD = weighted().SerializeToString()


def _text(graph):
    return parse(graph, imports='"local": 1').SerializeToString()


def _function(name, body):
    return f'<domain: "local", opset_import: ["": 18, "local": 1]> {name} (a) => (b) {{ {body} }}'


def _calling(*functions):
    return _text("(float[N] x) => (float[N] y) { y = local.F0(x) }" + "".join(functions))


def multiplying(levels, last=None):
    """Each function calls the next twice."""
    twice = (_function(f"F{i}", f"t = local.F{i + 1}(a)  b = local.F{i + 1}(t)") for i in range(levels))
    return _calling(*twice, last or _function(f"F{levels}", "b = Sin(a)"))


def _multiplying_a_graph(levels):
    """Each function calls the next once, with a graph that holds its own graph twice."""
    both = "c = Constant<value = bool {1}>()  b = If<then_branch: graph = @g, else_branch: graph = @g>(c)"
    bodies = [f"b = local.F{i + 1}<g = g () => (float r) {{ {both.replace('b =', 'r =')} }}>(a)" for i in range(levels)]
    functions = [_function(f"F{i} <g>", body) for i, body in enumerate([*bodies, both])]
    call = "y = local.F0<g = g () => (float k) { k = Constant<value_float = 1.0>() }>(x)"
    return _text(f"(float[N] x) => (float y) {{ {call} }}" + "".join(functions))


def _claiming_terabytes():
    model = weighted()
    model.graph.initializer[0].CopyFrom(onnx.TensorProto(name="w", dims=[10**6, 10**6], data_type=1, float_data=[1]))
    return model.SerializeToString()


def _tarball():
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model/final.mdl"))
    return data.getvalue()


def _with_weights_file(change):
    return lambda path: change(save_external(weighted(), path, "w.bin").with_name("w.bin"))


_CYCLE_THROUGH_BRANCH = """(bool c) => (float y) { y = If(c) <then_branch = t () => (float u) { u = Neg(y) },
    else_branch = e () => (float v) { v = Neg(y) }> }"""

UNREADABLE = {
    "missing": (lambda path: None, "No such file"),
    "folder": (lambda path: path.mkdir(), "is a folder"),
    "empty": (b"", "is empty"),
    "cut": (_GOOD[:2000], "cut short"),
    "cut before the opsets": (_GOOD[:-6], "cut short"),
    "lfs pointer": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
    "web page": (b"\n<!DOCTYPE html><html></html>", "web page"),
    "kaldi binary": (b"\0B<TransitionModel> ", "onnxgraft kaldi"),
    "kaldi text": (b"<Nnet3> \ninput-node name=input dim=40\n", "onnxgraft kaldi"),
    "checkpoint": (b"PK\x03\x04" + bytes(100), "zip archive"),
    "gzip": (gzip.compress(bytes(1 << 20)) * 50, "gzip"),
    "tar": (_tarball(), "tar archive; unpack it"),
    "xz": (lzma.compress(_GOOD), "unpack it"),
    "ort": (b"\x14\0\0\0ORTM" + bytes(100), ".ort format"),
    "tflite": (b"\x08\0\0\0TFL3" + bytes(100), "TFLite"),
    "safetensors": ((0x3A08).to_bytes(8, "little") + b'{"w":{"dtype":"F32"', "safetensors"),
    "gguf": (b"GGUF\x03\0\0\0", "GGUF"),
    "hdf5": (b"\x89HDF\r\n\x1a\n", "HDF5"),
    "pickle": (pickle.dumps({"w": [1.0]}), "pickle"),
    "wav": (b"RIFF\n\0\0\0WAVEfmt ", "sound"),
    "text": (b'<ir_version: 8, opset_import: ["": 17]>', "suffix .onnxtxt"),
    "a tensor": (helper.make_tensor("t", 1, [1], [1]).SerializeToString(), "another format"),
    "header of gigabytes": (b"\x08\x08\x3a\xff\xff\xff\xff\x7f" + bytes(100), "cut short"),
    "shape of terabytes": (_claiming_terabytes(), "lacks its data"),
    "missing weights": (_with_weights_file(lambda file: file.unlink()), "'w.bin' is missing"),
    "short weights": (_with_weights_file(lambda file: file.write_bytes(b"1")), "w.bin is cut short"),
    "cycle": (_text("(float x) => (float b) { a = Add(x, b)  b = Neg(a) }"), "cycle: 'a'"),
    "cycle through a branch": (_text(_CYCLE_THROUGH_BRANCH), "cycle: 'y'"),
    "undefined value": (_text("(float x) => (float y) { y = Neg(ghost) }"), "'ghost', which is never defined"),
    "undefined output": (_text("(float x) => (float y) { t = Neg(x) }"), "'y' of 'g' is never defined"),
    "value twice": (_text("(float x) => (float y) { y = Neg(x)  y = Abs(x) }"), "'y' is defined twice"),
    "function twice": (_calling(*[_function("F0", "b = Neg(a)")] * 2), "'F0' is defined twice"),
    "recursion": (_calling(_function("F0", "b = local.F1(a)"), _function("F1", "b = local.F0(a)")), "calls itself"),
    "deep calls": (multiplying(100), "nest more than 64"),
    "not utf-8": (_GOOD.replace(b"MatMul", b"Mat\xfful"), "not UTF-8"),
}
# These can be inspected, but not inlined.
TOO_LARGE = {
    "multiplying": (multiplying(40), "the limit is 1,000,000"),
    "multiplying a graph": (_multiplying_a_graph(28), "the limit is 1,000,000"),
    "multiplying to nothing": (multiplying(40, '<domain: "local", opset_import: ["": 18]> F40 (a) => (a) {}'), "limit"),
}


def place(content, path):
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        content(path)
