"""float16, int8 and int4: how a layer is stored and computed, what that costs, and the search under a budget."""
