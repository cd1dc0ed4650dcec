"""Questions about a model: its value, a probability, the score of a world."""
