"""Markov logic networks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from lifted_jax._arrays import Ints, grid
from lifted_jax._errors import InputError
from lifted_jax._models.observing import observed
from lifted_jax._models.record import Record
from lifted_jax._models.theory import UNKNOWN, Theory
from lifted_jax._models.values import Values, as_values
from lifted_jax._tables import table


@dataclass(eq=False, repr=False)
class MLN(Record):
    """Weighted first-order formulas over finite domains, with evidence."""

    weights: Values
    _log_odds: dict[str, Values]  # in the order of the theory's `soft_atoms`
    _theory: Theory

    @property
    def formulas(self) -> tuple[str, ...]:
        """A label for each weight."""
        return tuple(formula.text for formula in self._theory.written if not formula.hard)

    @property
    def domains(self) -> Mapping[str, tuple[str, ...]]:
        """Each type's constants, in the order of an array's axis."""
        return dict(self._theory.domains)

    @property
    def closed(self) -> tuple[str, ...]:
        """The predicates whose unlisted atoms are false."""
        return tuple(name for name in self._theory.closed if self._theory.predicates[name].is_logical)

    def with_weights(self, weights: Any) -> Self:
        weights = as_values(weights, "weights")
        if weights.shape != (len(self.formulas),):
            raise InputError(
                f"the model has {len(self.formulas)} soft formulas, but the weights have shape {weights.shape}"
            )
        theory = self._theory
        if any(rule.weight is None for rule in theory.rules):
            rules = tuple(replace(rule, weight=rule.weight or 0.0) for rule in theory.rules)
            theory = replace(theory, rules=rules)
        return self._with(weights=weights, _theory=theory)

    def with_soft_evidence(self, predicate: str, log_odds: Any) -> Self:
        """Replaces a predicate's soft evidence by an array with an axis for each argument."""
        theory = self._theory
        shape = theory.shape(theory.predicate(predicate).name)
        log_odds = as_values(log_odds, "soft evidence")
        if log_odds.shape != shape:
            raise InputError(f"soft evidence on {predicate} needs shape {shape}, not {log_odds.shape}")
        if not np.array_equal(theory.soft_atoms.get(predicate, ()), grid(shape)):
            theory = replace(theory, soft_atoms={**theory.soft_atoms, predicate: grid(shape)})
        if predicate in theory.guesses:
            theory = replace(theory, guesses={n: own for n, own in theory.guesses.items() if n != predicate})
        if any(rule.prior and rule.head.predicate == predicate for rule in theory.derivations):
            theory = _without_priors(theory, predicate)
        if predicate in theory.soft_offsets:
            offsets = {name: value for name, value in theory.soft_offsets.items() if name != predicate}
            theory = replace(theory, soft_offsets=offsets)
        return self._with(_log_odds={**self._log_odds, predicate: log_odds.reshape(-1)}, _theory=theory)

    def _observing(self, predicate: str, atoms: Ints, truth: bool) -> Self:
        """Conditions on rows of positions. Unlike data that are added, they change nothing that a rule derived."""
        return self._with(_theory=observed(self._theory, predicate, atoms, np.full(len(atoms), int(truth))))

    def _parts(self) -> list[Values]:
        """The real numbers that potentials are made of: weights, soft evidence, and one constant."""
        soft = [self._log_odds[name] for name in sorted(self._log_odds)]
        weights = self.weights
        shares = np.array(self._theory.shares, np.int64)
        if len(shares):
            weights = (weights / shares)[np.repeat(np.arange(len(shares)), shares)]
        return [weights, *soft, np.float64(sum(self._theory.soft_offsets.values()))]

    def _repr_html_(self) -> str:
        weights = iter(np.asarray(self.weights).tolist())
        rows = (("hard" if formula.hard else next(weights), formula.text) for formula in self._theory.written)
        return table(repr(self), rows, len(self._theory.written))

    def __repr__(self) -> str:
        theory = self._theory
        domains = ", ".join(f"{len(names)} {kind}" for kind, names in theory.domains.items())
        facts = sum((facts.status != UNKNOWN).sum() for facts in theory.facts.values())
        return f"MLN(formulas: {len(theory.written)}; {domains or 'no types'}; facts: {facts})"


def _without_priors(theory: Theory, name: str) -> Theory:
    """Stops a predicate's scopes from giving soft evidence, now or after more data. A prior of 0 or 1 is a fact."""
    derivations = tuple(
        replace(rule, prior=None) if rule.head.predicate == name and rule.prior not in (0, 1) else rule
        for rule in theory.derivations
    )
    presumed = {other: own for other, own in theory.presumed.items() if other != name}
    return replace(theory, derivations=derivations, presumed=presumed)
