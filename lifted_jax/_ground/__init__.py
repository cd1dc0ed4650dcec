"""Grounding turns a model and its evidence into a ground graph."""
