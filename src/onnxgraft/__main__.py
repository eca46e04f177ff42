"""`python -m onnxgraft`."""

from onnxgraft.cli import main

main()
