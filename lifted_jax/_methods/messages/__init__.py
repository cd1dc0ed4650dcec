"""Large pairwise models as dense arrays: message passing, the Bethe bound, and graph cuts."""
