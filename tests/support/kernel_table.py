"""Writes the table of ONNX Runtime's CPU kernels from its registry: `python -m tests.support.kernel_table`."""

import onnx
import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

from onnxgraft.targets.cpu.kernels import TABLE

# A kernel without a last version serves only its first.
_OPEN_END = 2**31 - 1


def table():
    """A line has an operator, its first and last version, and the element types for each type parameter."""
    kernels = {}
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain and onnx.defs.has(kernel.op_name):
            first, last = kernel.version_range
            last = first if last == _OPEN_END else last
            types = sorted(
                (name, {text[7:-1] for text in allowed if text.startswith("tensor(")})
                for name, allowed in kernel.type_constraints.items()
            )
            (name, own), *others = types or [("", set())]
            rest = tuple((other, frozenset(allowed)) for other, allowed in others)
            kernels.setdefault((kernel.op_name, first, last, name, rest), set()).update(own)
    lines = [
        (op, first, last, *(f"{key}={','.join(sorted(allowed))}" for key, allowed in [(name, own), *rest] if key))
        for (op, first, last, name, rest), own in kernels.items()
    ]
    merged = {}
    for op, first, last, *types in sorted(lines):
        spans = merged.setdefault((op, *types), [])
        if spans and spans[-1][1] == first - 1:
            spans[-1][1] = last
        else:
            spans.append([first, last])
    rows = sorted((op, *span, *types) for (op, *types), spans in merged.items() for span in spans)
    head = f"# ONNX Runtime {ort.__version__}. Written by `python -m tests.support.kernel_table`."
    return "\n".join([head, *(" ".join(map(str, row)) for row in rows), ""])


if __name__ == "__main__":
    TABLE.write_text(table(), "utf-8")
