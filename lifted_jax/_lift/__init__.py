"""Symmetry: colourings of a graph, first-order populations, and the splits that refine them."""
