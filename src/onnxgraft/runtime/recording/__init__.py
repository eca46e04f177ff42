"""Saving the inputs that a program gives to ONNX Runtime."""
