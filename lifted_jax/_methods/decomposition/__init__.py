"""Upper bounds by dual decomposition and weighted mini-buckets, from coarse to fine (thesis chapters 4 and 5)."""
