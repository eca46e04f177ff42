"""Running models in ONNX Runtime, which is optional: sessions, feeds, and comparing results."""
