"""Upper bounds from hierarchies of state-space partitions (thesis chapter 6)."""
