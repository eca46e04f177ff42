"""A small language model with the graph that optimum exports for Llama."""

import numpy as np

from tests.precision.models import with_weights
from tests.support.oracle import noise

VOCABULARY, WIDTH, HEAD, INNER = 4096, 128, 32, 256

_START = """x0 = Gather(table, input_ids)
    places = Cast<to=1>(position_ids)  column = Unsqueeze(places, last)  half = Mul(column, rates)
    angles = Concat<axis=-1>(half, half)  cos3 = Cos(angles)  sin3 = Sin(angles)
    cos = Unsqueeze(cos3, one)  sin = Unsqueeze(sin3, one)
    total = Shape<start=1>(attention_mask)  length = Shape<start=1>(input_ids)  before = Sub(total, length)
    end = Squeeze(total)  start = Squeeze(before)  keys = Range(zero, end, step)  own = Range(start, end, step)
    queries = Unsqueeze(own, last)  causal = LessOrEqual(keys, queries)  read = Cast<to=9>(attention_mask)
    wide = Unsqueeze(read, inner)  seen = And(causal, wide)  mask = Where(seen, none, lowest)
"""
_LAYER = """
    q# = MatMul(n#, wq#)  k# = MatMul(n#, wk#)  v# = MatMul(n#, wv#)
    q4# = Reshape(q#, heads)  k4# = Reshape(k#, heads)  v4# = Reshape(v#, heads)
    qt# = Transpose<perm=[0,2,1,3]>(q4#)  kt# = Transpose<perm=[0,2,1,3]>(k4#)  vt# = Transpose<perm=[0,2,1,3]>(v4#)
    qa#, qb# = Split<axis=-1>(qt#)  qn# = Neg(qb#)  qh# = Concat<axis=-1>(qn#, qa#)
    qc# = Mul(qt#, cos)  qs# = Mul(qh#, sin)  qr# = Add(qc#, qs#)
    ka#, kb# = Split<axis=-1>(kt#)  kn# = Neg(kb#)  kh# = Concat<axis=-1>(kn#, ka#)
    kc# = Mul(kt#, cos)  ks# = Mul(kh#, sin)  kr# = Add(kc#, ks#)
    "present.#.key" = Concat<axis=2>("past_key_values.#.key", kr#)
    "present.#.value" = Concat<axis=2>("past_key_values.#.value", vt#)
    turned# = Transpose<perm=[0,1,3,2]>("present.#.key")  s# = MatMul(qr#, turned#)  scaled# = Mul(s#, scale)
    masked# = Add(scaled#, mask)  weights# = Softmax(masked#)  a# = MatMul(weights#, "present.#.value")
    at# = Transpose<perm=[0,2,1,3]>(a#)  merged# = Reshape(at#, whole)  o# = MatMul(merged#, wo#)  h# = Add(x#, o#)
    NORM
    g# = MatMul(f#, wg#)  u# = MatMul(f#, wu#)  sg# = Sigmoid(g#)  silu# = Mul(g#, sg#)  opened# = Mul(silu#, u#)
    down# = MatMul(opened#, wd#)  NEXT = Add(h#, down#)
"""


def _norm(x, y):
    return f"""p_{y} = Pow({x}, two)  m_{y} = ReduceMean<axes=[-1]>(p_{y})  e_{y} = Add(m_{y}, tiny)
        r_{y} = Sqrt(e_{y})  d_{y} = Div({x}, r_{y})  {y} = Mul(gain, d_{y})"""


def llama(layers=2):
    """Its table is tied, and its common tokens are the first."""
    body, caches, weights = _START, [], {}
    for n in range(layers):
        layer = _LAYER.replace("NORM", _norm("h#", "f#")).replace("NEXT", f"x{n + 1}")
        body += (_norm("x#", "n#") + layer).replace("#", str(n))
        caches += [f"{n}.key", f"{n}.value"]
        weights |= {f"w{name}{n}": (WIDTH, WIDTH) for name in "qkvo"}
        weights |= {f"wg{n}": (WIDTH, INNER), f"wu{n}": (WIDTH, INNER), f"wd{n}": (INNER, WIDTH)}
    body += f"{_norm(f'x{layers}', 'final')}  head = Transpose(table)  logits = MatMul(final, head)"
    inputs = "int64[batch,length] input_ids, int64[batch,total] attention_mask, int64[batch,length] position_ids"
    inputs += "".join(f', float[batch,{WIDTH // HEAD},past,{HEAD}] "past_key_values.{name}"' for name in caches)
    outputs = f"float[batch,length,{VOCABULARY}] logits"
    outputs += "".join(f', float[batch,{WIDTH // HEAD},total,{HEAD}] "present.{name}"' for name in caches)
    sizes = np.linspace(1, 0.2, VOCABULARY, dtype=np.float32)[:, None] ** 2
    integers = {"last": [-1], "one": [1], "inner": [1, 2], "zero": 0, "step": 1}
    integers |= {"heads": [0, 0, WIDTH // HEAD, HEAD], "whole": [0, 0, WIDTH]}
    floats = {"none": 0, "lowest": -3e38, "two": 2, "tiny": 1e-5, "scale": HEAD**-0.5}
    floats |= {"rates": np.logspace(0, -3, HEAD // 2), "gain": np.linspace(0.5, 1.5, WIDTH)}
    return with_weights(
        f"({inputs}) => ({outputs}) {{ {body} }}",
        table=noise("table", (VOCABULARY, WIDTH), np.float32) * sizes / 12,
        **weights,
        **{name: np.array(x, np.int64) for name, x in integers.items()},
        **{name: np.array(x, np.float32) for name, x in floats.items()},
    )


def probabilities(session, ids, singly=3):
    """The last tokens go through the cache, one at a time."""
    caches = {x.name: np.zeros((len(ids), WIDTH // HEAD, 0, HEAD), "f4") for x in session.get_inputs()[3:]}
    rows, count = [], ids.shape[1]
    for places in np.split(np.arange(count), range(count - singly, count)):
        feed = {"input_ids": ids[:, places], "attention_mask": np.ones((len(ids), places[-1] + 1), np.int64)}
        logits, *presents = session.run(None, feed | {"position_ids": places[None]} | caches)
        caches, rows = dict(zip(caches, presents, strict=True)), [*rows, logits]
    powers = np.exp(np.concatenate(rows, 1))
    return powers / powers.sum(-1, keepdims=True)
