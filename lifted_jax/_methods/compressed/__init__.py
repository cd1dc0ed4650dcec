"""Compressed contraction: an estimate of ln Z from a matrix product state that sweeps across a flat model."""
