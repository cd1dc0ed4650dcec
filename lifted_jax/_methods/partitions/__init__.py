"""Equivalence relations as partitions of their constants."""
