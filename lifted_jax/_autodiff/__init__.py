"""ln Z and marginals as differentiable functions of a model."""
