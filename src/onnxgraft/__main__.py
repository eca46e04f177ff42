"""`python -m onnxgraft`."""

from onnxgraft.cli import run

run()
