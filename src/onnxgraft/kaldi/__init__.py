"""Kaldi's networks and Vosk's folders as standard ONNX."""
