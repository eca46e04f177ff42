"""Running a model in OpenVINO and in onnxruntime-web, for tests that are marked `download`.

    pip install openvino && npm install --prefix FOLDER onnxruntime-web
    NODE_PATH=FOLDER/node_modules pytest -m download

Each function takes a proto and a list of feeds, and returns the list of outputs for each feed.
"""

import base64
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

_WEB_SCRIPT = """
const fs = require("fs"), ort = require("onnxruntime-web"), [model, feeds, results] = process.argv.slice(1);
const views = {float32: Float32Array, float64: Float64Array, float16: Uint16Array, int64: BigInt64Array,
               int32: Int32Array, int8: Int8Array, uint8: Uint8Array, bool: Uint8Array};
const decoded = ({type, dims, data}) =>
    new ort.Tensor(type, new views[type](new Uint8Array(Buffer.from(data, "base64")).buffer), dims);
const encoded = ({type, dims, data}) =>
    ({type, dims, data: Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString("base64")});
ort.env.wasm.numThreads = 1;
ort.InferenceSession.create(fs.readFileSync(model)).then(async session => {
    const all = [];
    for (const feed of JSON.parse(fs.readFileSync(feeds))) {
        const outputs = await session.run(Object.fromEntries(feed.map(([name, x]) => [name, decoded(x)])));
        all.push(session.outputNames.map(name => encoded(outputs[name])));
    }
    fs.writeFileSync(results, JSON.stringify(all));
}).catch(error => { console.error(error.message); process.exit(1); });
"""


def in_openvino(model, feeds):
    sys.modules["openvino_telemetry"] = None  # else importing OpenVINO reports to Intel
    import openvino

    # By default it computes in bfloat16 or float16 where the processor can.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    core = openvino.Core()
    compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings)
    # ONNX Runtime's int64 is numpy's `longlong`, which OpenVINO takes only by its other name.
    feeds = ({name: x.view(x.dtype.name) for name, x in feed.items()} for feed in feeds)
    return [list(compiled(feed).to_tuple()) for feed in feeds]


def in_web(model, feeds):
    """WebAssembly, under Node.js."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("model.onnx", "feeds.json", "results.json")]
        paths[0].write_bytes(model.SerializeToString())
        paths[1].write_text(json.dumps([[(name, _encoded(x)) for name, x in feed.items()] for feed in feeds]))
        # The baseline compiler alone starts several times sooner.
        command = ["node", "--liftoff-only", "-e", _WEB_SCRIPT, *paths]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr[-2000:]
        return [[_decoded(**x) for x in outputs] for outputs in json.loads(paths[2].read_text())]


OTHER_RUNTIMES = [in_openvino, in_web]


def _encoded(array):
    return {"type": array.dtype.name, "dims": array.shape, "data": base64.b64encode(array.tobytes()).decode()}


def _decoded(type, dims, data):
    return np.frombuffer(base64.b64decode(data), type).reshape(dims)
