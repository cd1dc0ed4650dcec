"""Solvers that contract a network's formulas as arrays, and never ground them all."""
