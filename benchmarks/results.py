"""Counts the nodes of variants of one model, and times them in ONNX Runtime. `optimizers` calls it."""

import contextlib
import json
import statistics
import sys
import time

import onnx
import onnxruntime as ort

from benchmarks.corpus import models

SECONDS, LEAST_ROUNDS = 8, 5


def count_nodes(path):
    """With subgraphs, with each call counted as its function's body, and without Constants."""
    model = onnx.load(path, load_external_data=False)
    functions = {(function.domain, function.name): function for function in model.functions}

    def count(body):
        total = 0
        for node in body.node:
            called = functions.get((node.domain, node.op_type))
            total += count(called) if called else node.op_type != "Constant"
            total += sum(count(graph) for a in node.attribute for graph in (a.g, *a.graphs))
        return total

    return count(model.graph)


def latencies(name, paths):
    """Default optimisations, one thread. Variants take turns; the figure is the median ratio over the rounds."""
    options, feed, sessions = ort.SessionOptions(), models.feeds(name, 0), {}
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    for label, path in paths.items():
        with contextlib.suppress(Exception):  # a peer's result that does not run gets no figure
            session = ort.InferenceSession(path, options)
            session.run(None, feed)
            sessions[label] = session
    rounds, end = [], time.perf_counter() + SECONDS
    while len(rounds) < LEAST_ROUNDS or time.perf_counter() < end:
        rounds.append({})
        for label, session in sessions.items():
            start = time.process_time()
            session.run(None, feed)
            rounds[-1][label] = time.process_time() - start
    return {label: statistics.median(times[label] / times["original"] for times in rounds) for label in sessions}


if __name__ == "__main__":
    name, paths = sys.argv[1], json.loads(sys.argv[2])
    ratios = latencies(name, paths) if name in models.ALL else {}
    print(
        json.dumps({label: {"nodes": count_nodes(path), "latency": ratios.get(label)} for label, path in paths.items()})
    )
