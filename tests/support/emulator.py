"""Qualcomm's compiler and its emulator of the Hexagon NPU, from the wheel `onnxruntime-qnn` (x86-64 Linux)."""

import functools
import importlib

import onnxruntime as ort


@functools.cache
def _provider():
    qnn = importlib.import_module("onnxruntime_qnn")
    ort.register_execution_provider_library(qnn.get_ep_name(), qnn.get_library_path())
    return qnn


def emulated(model, *, is_whole=True):
    """A session on a path or a serialised model. One that `is_whole` fails if anything is left to the CPU."""
    qnn, options = _provider(), ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(is_whole)))
    devices = [device for device in ort.get_ep_devices() if device.ep_name == qnn.get_ep_name()]
    settings = {"backend_path": qnn.get_qnn_htp_path(), "offload_graph_io_quantization": "0"}
    options.add_provider_for_devices(devices, settings)
    # Else a session that fails would run on the CPU.
    return ort.InferenceSession(model, options, enable_fallback=False)
