"""Upper bounds on binary pairwise models, from a semidefinite relaxation."""
