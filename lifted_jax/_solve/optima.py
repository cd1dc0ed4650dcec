"""Mean field's distinct optima. Each describes one mode, and its bound estimates that mode's share of Z."""

from dataclasses import dataclass, replace

import numpy as np

from lifted_jax._arrays import Floats, Ints
from lifted_jax._solve.beliefs import Beliefs, Vector

_DISTINCT = 0.3  # in some probability. Ascents that were cut short can end nearer than this in one mode
_NEGLIGIBLE = 10.0  # nats below the best
_MOST = 8  # optima that are kept, since each holds a vector of marginals


@dataclass(frozen=True, eq=False)
class _Mixture:
    weights: Floats
    parts: tuple[Vector, ...]

    def __getitem__(self, places: Ints) -> Floats:
        return self.weights @ np.array([part[places] for part in self.parts])


@dataclass(frozen=True, eq=False)
class Optima:
    """Marginals on one layout, whose `merit` is their bound, from the best down.

    Each comes with some probabilities by which it is told from the others.
    """

    found: tuple[tuple[Beliefs, Floats], ...] = ()

    def with_optimum(self, marginals: Beliefs, probabilities: Floats) -> "Optima":
        ranked = sorted([*self.found, (marginals, probabilities)], key=lambda pair: -pair[0].merit)
        kept = ranked[:1]
        for beliefs, own in ranked[1:_MOST]:
            is_new = all(np.abs(own - other).max(initial=0.0) > _DISTINCT for _, other in kept)
            if is_new and beliefs.merit > ranked[0][0].merit - _NEGLIGIBLE:
                kept.append((beliefs, own))
        return Optima(tuple(kept))

    @property
    def marginals(self) -> Beliefs:
        """The mean of the optima's marginals, weighed by their bounds."""
        best, *others = optima = [beliefs for beliefs, _ in self.found]
        if not others:
            return best
        weights = np.exp([beliefs.merit - best.merit for beliefs in optima])
        mixture = _Mixture(weights / weights.sum(), tuple(beliefs.probabilities for beliefs in optima))
        return replace(best, probabilities=mixture, merit=best.merit + float(np.log(weights.sum())))
