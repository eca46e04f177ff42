"""From signals to ONNX: arrange the products, find the times that each signal is needed at, and emit."""
