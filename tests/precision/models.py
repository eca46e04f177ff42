"""Small models with the traits that make quantising hard."""

import numpy as np
import onnx

from tests.support.oracle import noise, parse, session

WIDTH = 256


def with_weights(text, opset=17, dtype=np.float32, **weights):
    """A weight is an array, or the shape of seeded ones that keep a product's size."""
    model = parse(text, opset, 10)
    for name, data in weights.items():
        if isinstance(data, tuple):
            inputs = data[0] if len(data) == 2 else np.prod(data[1:])
            data = (noise(name, data, np.float32) / (2 * inputs**0.5)).astype(dtype)  # noqa: PLW2901
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(data), name))
    return model


def perceptron(opset=17, dtype=np.float32):
    kind = {np.float32: "float", np.float16: "float16", np.float64: "double"}[dtype]
    text = f"""({kind}[N,T,{WIDTH}] x) => ({kind}[N,T,{WIDTH}] y) {{
        [first] m = MatMul(x, w0)  a = Add(m, b)  r = Relu(a)  [second] y = MatMul(r, w1) }}"""
    return with_weights(text, opset, dtype, w0=(WIDTH, WIDTH), w1=(WIDTH, WIDTH), b=(WIDTH,))


def tied_language_model():
    """A few channels of the normalisation are far larger than the rest, as in trained transformers."""
    gain, shift = np.ones(WIDTH, np.float32), np.zeros(WIDTH, np.float32)
    gain[:3], shift[3:6] = 30, 40
    text = """(int64[N,T] ids) => (float[N,T,512] y) { e = Gather(table, ids)  n = LayerNormalization(e, gain, shift)
        q = MatMul(n, wq)  k = MatMul(n, wk)  h = Add(q, k)  y = MatMul(h, head) }"""
    table = noise("table", (512, WIDTH), np.float32)
    wq, wk = (noise(name, (WIDTH, WIDTH), np.float32) / np.maximum(gain, shift)[:, None] for name in "qk")
    return with_weights(text, table=table, head=table.T.copy(), gain=gain, shift=shift, wq=wq, wk=wk)


def residual_network():
    text = """(float[N,32,H,W] x) => (float[N,32,H,W] y) {
        a = Conv<pads=[1,1,1,1]>(x, w0, b)  r = Relu(a)  c = Conv<pads=[1,1,1,1]>(r, w1)  s = Add(c, r)  t = Relu(s)
        y = Conv<pads=[1,1,1,1]>(t, w2) }"""
    return with_weights(text, 11, b=(32,), **{f"w{i}": (32, 32, 3, 3) for i in range(3)})


def feeds(name="x", shape=(1, 64, WIDTH), dtype=np.float32, count=4, seed=""):
    if dtype is np.int64:
        return [{name: np.abs(noise(f"{seed}{i}", shape, np.float32) * 1000).astype(dtype) % 512} for i in range(count)]
    return [{name: noise(f"{seed}{i}", shape, dtype)} for i in range(count)]


def error_of(result, model, samples):
    """The relative L2 error of the first output, with the runtime's optimisations off."""
    a, b = (np.stack([run(feed)[0] for feed in samples]).astype(float) for run in map(session, (model, result)))
    return np.linalg.norm(a - b) / np.linalg.norm(a)
