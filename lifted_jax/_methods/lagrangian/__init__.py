"""The Lagrangian relaxation of counts, which leaves a model that every method takes at full strength."""
