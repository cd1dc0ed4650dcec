"""Lifted loopy belief propagation."""
