"""The public functions, one module each: they check their arguments, copy the model, and call a pass."""
