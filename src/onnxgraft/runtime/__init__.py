"""ONNX Runtime, which is optional: sessions, and stepping a model that has state."""
