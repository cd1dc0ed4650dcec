"""Samples that keep the marginals and no correlation, for a model that is too large to ground."""

import numpy as np

from lifted_jax._arrays import Ints
from lifted_jax._choosers import Random
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._solve.beliefs import Beliefs
from lifted_jax._solve.problem import Workspace
from lifted_jax._worlds.reading import Worlds, state_type


def independent_samples(work: Workspace, marginals: Beliefs, count: int) -> Worlds:
    """Draws each variable from its own marginal."""
    chooser = Random((work.problem.seed,))

    def worlds(name: str | None, keys: Ints) -> Ints:
        if isinstance(work.model, FactorGraph):
            sizes = work.model.domain_sizes[keys]
        else:
            assert work.atoms and name
            sizes = np.full(len(keys), work.atoms.families[name].states)
        states = np.arange(sizes.max(initial=1))
        places = marginals.layout.first_state(name, keys)[:, None] + np.minimum(states, sizes[:, None] - 1)
        probabilities = marginals.probabilities[places.ravel()].reshape(places.shape) * (
            states < sizes[:, None]
        )
        scores = np.log(probabilities, where=probabilities > 0, out=np.full(places.shape, -np.inf))
        return np.stack(
            [chooser.pick(world, keys, scores).astype(state_type(sizes)) for world in range(count)]
        )

    return worlds
