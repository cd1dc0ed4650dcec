"""Exact inference: by counting, by counting trees, and by bucket elimination."""
