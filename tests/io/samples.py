"""Models for the tests of files."""

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from tests.support.oracle import parse, run

FEED = {"x": np.ones((2, 32), np.float32)}


def weighted(scale=1.0):
    """Its weight is large enough to stay on disk. Each element of its output is 32 * scale."""
    model = parse("(float[N,32] x) => (float[N,32] y) { t = MatMul(x, w)  y = Identity(t) }")
    model.graph.initializer.append(numpy_helper.from_array(np.full((32, 32), scale, np.float32), "w"))
    return model


def save_external(model, path, location=None):
    location = location or f"{path.name}.data"
    (path.parent / location).unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location=location, size_threshold=0, convert_attribute=True)
    return path


def scale_of(path):
    return run(path, FEED)[0][0, 0] / 32


def _noted(message):
    message.doc_string = f"About this {type(message).__name__}."
    if hasattr(message, "metadata_props"):
        message.metadata_props.add(key="key", value="välue")
    return message


def _tensors():
    """Every element type, small and large, in raw bytes and in its own field."""
    for code in helper.get_all_tensor_dtypes():
        for size in (3, 5001):
            words = code == TensorProto.STRING
            array = (
                np.array([f"é{i}" for i in range(size)], object) if words else np.arange(size) % 2 + 0.5 * (code == 24)
            )
            array = array.astype(helper.tensor_dtype_to_np_dtype(code))
            yield numpy_helper.from_array(array, f"raw{code}_{size}")
            yield helper.make_tensor(f"typed{code}_{size}", code, [size], array)


def everything():
    """A model with each kind of thing that the format can hold."""
    large = numpy_helper.from_array(np.arange(600, dtype=np.float32), "large")
    indices = numpy_helper.from_array(np.arange(600), "indices")
    sparse = helper.make_sparse_tensor(numpy_helper.from_array(np.ones(600, np.float32), "sparse"), indices, [1000])
    tensor_type = helper.make_tensor_type_proto(TensorProto.FLOAT, ["n", None, 3, -1], ["DATA_BATCH", "", "", ""])
    types = {
        "x": tensor_type,
        "sequence": helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.STRING, tensor_type)),
        "optional": helper.make_optional_type_proto(tensor_type),
        "thin": helper.make_sparse_tensor_type_proto(TensorProto.FLOAT, [4]),
        "large": helper.make_tensor_type_proto(TensorProto.FLOAT, [600]),
    }
    inputs = [_noted(helper.make_value_info(name, kind)) for name, kind in types.items()]
    branch = parse("() => (float r) { r = Add(x, inner) }").graph
    branch.initializer.append(numpy_helper.from_array(np.ones(600, np.float32), "inner"))
    attributes = {
        "f": -0.0,
        "i": -3,
        "s": b"\xff",
        "t": large,
        "g": _noted(branch),
        "sparse": sparse,
        "tp": tensor_type,
        "fs": [1.5],
        "ints": [1],
        "ss": ["é"],
        "ts": [large, large],
        "gs": [branch, branch],
        "tps": [tensor_type],
    }
    odd = _noted(helper.make_node("Odd", ["x", "", "sparse"], ["t", ""], "twin", domain="private", **attributes))
    odd.attribute.append(_noted(helper.make_attribute("none", [], attr_type=AttributeProto.FLOATS)))
    call = helper.make_node("F", ["t"], ["y"], "twin", domain="local", overload="second")
    outputs, infos = ([_noted(helper.make_value_info(name, tensor_type))] for name in "yt")
    graph = helper.make_graph([odd, call], "all", inputs, outputs, [_noted(large), *_tensors()], None, infos, [sparse])
    graph.quantization_annotation.add(tensor_name="t").quant_parameter_tensor_names.add(
        key="SCALE_TENSOR", value="large"
    )
    opsets = [helper.make_opsetid(*entry) for entry in (("", 21), ("private", 3), ("local", 1))]
    model = helper.make_model(_noted(graph), opset_imports=opsets, producer_name="p", domain="d", model_version=5)
    for overload in ("first", "second"):
        constant = helper.make_node("Constant", [], ["b"])
        constant.attribute.append(helper.make_attribute_ref("value", AttributeProto.TENSOR))
        constant.attribute[0].ref_attr_name = "table"
        default, info = helper.make_attribute("table", large), helper.make_value_info("b", tensor_type)
        function = helper.make_function("local", "F", ["a"], ["b"], [constant], opsets, ["plain"], [default])
        function.overload = overload
        function.value_info.append(info)
        model.functions.append(_noted(function))
    training = model.training_info.add(algorithm=branch)
    training.update_binding.add(key="large", value="r")
    return _noted(model)
