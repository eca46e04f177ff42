"""Tests of merge, extract and the opset converter."""
