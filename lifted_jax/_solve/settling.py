"""Whether a run's marginals have stopped moving, judged on a fixed sample of the atoms or variables."""

import math
from dataclasses import dataclass, replace

import numpy as np

from lifted_jax._arrays import Floats, Ints, join, unravel
from lifted_jax._models.atoms import Relation
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._models.theory import UNKNOWN
from lifted_jax._solve.beliefs import Beliefs
from lifted_jax._solve.marginals import Index
from lifted_jax._solve.problem import Workspace

_WATCHED = 5000  # variables, or atoms of each predicate
_MOVED = 3e-3  # in any one probability
_STILL_PHASES = 5


@dataclass(frozen=True, eq=False)
class Watch:
    """The watched probabilities when they last moved, and how long ago that was.

    Attributes:
        phases: Since then.
        until_then, in_all: The run's seconds of work.
    """

    probabilities: Floats | None = None
    phases: int = 0
    until_then: float = 0.0
    in_all: float = 0.0

    @property
    def is_still(self) -> bool:
        """Whether the marginals have stopped moving.

        Phases grow longer, so their count alone would not show that more time is no use.
        """
        return self.phases >= _STILL_PHASES and self.in_all >= 2 * self.until_then

    def after(self, marginals: Beliefs | None, seconds: float, work: Workspace) -> "Watch":
        """The watch after a phase of this many seconds. Samples are judged by their own error."""
        in_all = self.in_all + seconds
        if marginals is None or marginals.error:
            return Watch(None, 0, in_all, in_all)
        now = _watched(marginals, work)
        if self.probabilities is None or np.abs(now - self.probabilities).max(initial=0.0) > _MOVED:
            return Watch(now, 0, in_all, in_all)
        return replace(self, phases=self.phases + 1, in_all=in_all)


def _watched(marginals: Beliefs, work: Workspace) -> Floats:
    index, rng = Index(work.model, work.atoms, marginals.layout), work.rng()
    if isinstance(work.model, FactorGraph):
        places = index.of_variables(_some(len(work.model.domain_sizes), rng))
    else:
        assert work.atoms is not None
        relations = {name: work.atoms.relations[name] for name in work.atoms.theory.predicates}
        places = join(index.of_atoms(name, _some_atoms(each, rng)) for name, each in relations.items())
    return marginals.probabilities[places[places >= 0]]


def _some(count: int, rng: np.random.Generator) -> Ints:
    return np.arange(count) if count <= _WATCHED else rng.integers(count, size=_WATCHED)


def _some_atoms(relation: Relation, rng: np.random.Generator) -> Ints:
    """A sample of a relation's atoms. Most of them are unknown, if any atom is."""
    if relation.default == UNKNOWN:
        return unravel(_some(math.prod(relation.shape), rng), relation.shape)
    unknown = relation.flat[relation.status == UNKNOWN]
    return unravel(unknown[_some(len(unknown), rng)], relation.shape)
