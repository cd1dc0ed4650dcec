"""Elimination orders, and the bucket tree."""
