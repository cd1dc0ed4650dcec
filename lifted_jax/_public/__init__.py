"""The classes and functions that users hold: Equinox modules and the like, over plain records that need no JAX."""
