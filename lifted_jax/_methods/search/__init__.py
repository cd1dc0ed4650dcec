"""Local search and sampling on the ground model."""
