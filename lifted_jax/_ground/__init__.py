"""From a model and its evidence to a ground graph."""
