"""A whole model on integers, between pairs of QuantizeLinear and DequantizeLinear, as an NPU takes it."""
