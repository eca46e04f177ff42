"""onnxgraft beside other ONNX optimisers: nodes, time, memory and the latency of the result.

    pip install ".[run,benchmark]"
    python -m benchmarks.optimizers FOLDER [--models NAME ...] [--tools TOOL ...]

Models that FOLDER lacks are downloaded or exported into it. Each tool runs file to file with its
default settings in a new process, so start-up, loading and saving count. The tools take turns, and each
one's fastest round counts. Needs Linux.
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# This process imports nothing large: a child's peak memory is never reported below its parent's.
REAL = """minilm minilm_int8 piper kokoro silero_vad ppocr_rec resnet18_bn resnet18_fp16 gpt2_kv_ts whisper_enc_ts
whisper_dec_dynamo minilm_functions""".split()
SYNTHETIC = ["chain10k", "chain", "big"]
OURS = "-m onnxgraft optimize {source} -o {target} --quiet"
TOOLS = {
    "onnxgraft": OURS,
    "opset 23": OURS + " --opset {opset} --enable attention",
    "onnxslim": "import onnxslim; onnxslim.slim(source, target)",
    "onnxsim": "import onnxsim; onnxsim.simplify(source, output_path=target)",
    "onnxscript": "import onnx_ir as ir, onnxscript.optimizer as o; ir.save(o.optimize(ir.load(source)), target)",
    "onnxoptimizer": "import onnx, onnxoptimizer as o; onnx.save(o.optimize(onnx.load(source)), target)",
    "ORT basic": """import onnxruntime as ort; o = ort.SessionOptions(); o.optimized_model_filepath = target
o.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
o.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights") if external else None
ort.InferenceSession(source, o, providers=["CPUExecutionProvider"])""",
}
PREAMBLE = "import os, sys; source, target = sys.argv[1:]; external = os.path.exists(source + '.data')\n"
TIME_LIMIT = 300


def module(name, *arguments):
    command = [sys.executable, "-m", f"benchmarks.{name}", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def measure(tool, source, target):
    """Seconds and peak megabytes, or None if the tool failed."""
    if TOOLS[tool].startswith("-m"):
        # ONNX Runtime has no random operators from opset 22 on, and piper uses one.
        fields = {"source": source, "target": target, "opset": 21 if source.stem == "piper" else 23}
        arguments = [word.format(**fields) for word in TOOLS[tool].split()]
    else:
        arguments = ["-c", PREAMBLE + TOOLS[tool], source, target]
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    child = subprocess.Popen(["timeout", str(TIME_LIMIT), sys.executable, *arguments], **quiet)
    _, child.returncode, usage = os.wait4(child.pid, 0)
    return None if child.returncode else {"seconds": time.perf_counter() - start, "memory": usage.ru_maxrss / 1024}


def benchmark(name, folder, tools, rounds):
    source = folder / f"{name}.onnx"
    if not source.exists():
        module("corpus.synthetic" if name in SYNTHETIC else "corpus.models", folder, name)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        rows, paths = {"original": {}}, {"original": str(source)}
        for _, (index, tool) in itertools.product(range(rounds), enumerate(tools)):
            target = Path(scratch, str(index), "model.onnx")
            shutil.rmtree(target.parent, ignore_errors=True)
            target.parent.mkdir()
            if figures := measure(tool, source, target):
                rows[tool] = min(rows.get(tool, figures), figures, key=lambda one: one["seconds"])
                paths[tool] = str(target)
            else:
                rows.pop(tool, None)
                paths.pop(tool, None)
        for tool, figures in json.loads(module("results", name, json.dumps(paths))).items():
            rows[tool] |= figures
    return rows


def table(title, results, key, tools, form, total=None):
    def line(label, cells):
        print("|", " | ".join([label, *("-" if cell is None else form.format(cell) for cell in cells)]), "|")

    print(f"\n{title}\n\n| model | {' | '.join(tools)} |\n| --- |{' ---: |' * len(tools)}")
    cells = {name: [rows.get(tool, {}).get(key) for tool in tools] for name, rows in results.items()}
    real = [row for name, row in cells.items() if name in REAL]
    for name in (name for name in cells if name in REAL):
        line(name, cells[name])
    if total and real:
        line(f"**{total.__name__}**", [None if None in column else total(column) for column in zip(*real, strict=True)])
    for name in (name for name in cells if name in SYNTHETIC and any(cells[name])):
        line(name, cells[name])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=REAL, choices=REAL + SYNTHETIC, metavar="NAME")
    parser.add_argument("--tools", nargs="+", default=list(TOOLS), choices=TOOLS, metavar="TOOL")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    results, tools = {}, arguments.tools
    for name in arguments.models:
        print(name, file=sys.stderr)
        results[name] = benchmark(name, arguments.folder, tools, arguments.rounds)
    table("Nodes", results, "nodes", ["original", *tools], "{:,}", sum)
    table("Seconds", results, "seconds", tools, "{:.1f}", sum)
    table("Peak memory in MB", results, "memory", tools, "{:,.0f}", max)
    table("Latency, as a share of the original's", results, "latency", tools, "{:.2f}")


if __name__ == "__main__":
    main()
