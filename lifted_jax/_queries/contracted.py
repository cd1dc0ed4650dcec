"""The score of a world by contraction, for the networks whose groundings far outnumber their atoms."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from lifted_jax._arrays import Floats
from lifted_jax._errors import Refusal, within_limits
from lifted_jax._methods.rules import stage
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import value_count
from lifted_jax._rules.field import RuleField, plan_field
from lifted_jax._rules.model import RuleModel
from lifted_jax._rules.tying import dense_tyings
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Problem, Workspace


def _counts(field: RuleField, ones: Array, truths: dict[str, Array]) -> Array:
    """The expected score is linear in the values, and a world is a product distribution."""
    zeros = field.zeros(ones.dtype)
    chances = {name: zeros[name]._replace(tied=own.astype(ones.dtype)) for name, own in truths.items()}
    broken = field.broken(ones, chances)
    for name, own in truths.items():
        if field.predicates[name].mirror is not None:
            broken += (own != own.T).sum()
    return jax.grad(field.expected)(ones, chances).at[-2].add(1).at[-1].set(broken)


@dataclass(frozen=True, eq=False)
class Contracted:
    """A network's rules, which are all its formulas but for the `others` of that model."""

    rules: RuleModel
    field: RuleField
    values: int

    @staticmethod
    def of(model: MLN) -> "Contracted | None":
        """The contraction of a network that gains by one. It never reads the weights, so they may be traced."""
        work, clock = Workspace(Problem(model, ties="none")), Clock(math.inf)
        if not stage.suits(work, clock):
            return None
        rules = work.rules(clock)
        if isinstance(rules, Refusal) or not stage.fits_densely(rules):
            return None
        if rules.symmetric - set(rules.unknown):  # the mirrored evidence would then go unchecked
            return None
        planned = within_limits(plan_field, replace(rules, others=()), dense_tyings(rules), clock)
        return None if isinstance(planned, Refusal) else Contracted(rules, planned.field, value_count(model))

    def counts(self, truths: Mapping[str, Any]) -> Floats:
        """How often the rules score each value in a world that keeps the evidence. The last is 0 unless one breaks."""
        own = {name: np.asarray(truths[name], bool) for name in self.rules.unknown}
        return np.array(engine.run(Clock(math.inf), _counts, self.field, np.ones(self.values), own))

    def traced_counts(self, truths: Mapping[str, Array]) -> Array:
        """The same, in the precision of the caller's trace."""
        with jax.default_matmul_precision("highest"):
            return _counts(
                self.field, jnp.ones(self.values), {name: truths[name] for name in self.rules.unknown}
            )
