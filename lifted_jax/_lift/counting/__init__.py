"""Exact lifted inference, without JAX: `program.plan` records a tape, and `evaluation.evaluate` runs it."""
