"""Protobuf in and out. Weights stay on disk."""
