"""A program run by JAX, so that it can be compiled, batched and differentiated."""
