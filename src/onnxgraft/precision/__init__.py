"""float16, int8 and int4: a scheme for numbers, one file for each form of a layer, and one search under a budget."""
