"""All that we know of ONNX Runtime beyond the specification: what it can run, what it fuses, where it differs.

It is kept as data, so that results are the same whether or not the runtime is installed.
"""
