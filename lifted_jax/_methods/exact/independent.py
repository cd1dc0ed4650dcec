"""Exact marginals where the rules' bodies read only evidence, so that each unknown atom has log-odds of its own.

Nothing is grounded. A large predicate's marginals are worked out only where they are read.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from lifted_jax._arrays import Floats, Ints, classes, find_rows, groups, unravel
from lifted_jax._ground.grounding import weight_positions
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.mln import MLN
from lifted_jax._rules.effects import BodyFlips, World, is_bound
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.beliefs import Beliefs, Layout, Trust
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step


class _OwnOdds:
    """A vector with two places for each atom's key, and the layout of that vector."""

    def __init__(self, model: MLN, atoms: Atoms) -> None:
        positions = np.array(weight_positions(atoms.theory, -1, multiplied=True), np.int64)
        self.world = World(atoms, list(atoms.theory.formulas), positions)
        self.weights = np.asarray(model._parts()[0], np.float64)
        self.soft = {name: np.asarray(own, np.float64) for name, own in model._log_odds.items()}
        self.flips: dict[tuple[str, int], BodyFlips] = {}
        self.listed: dict[str, Floats] = {}  # the log-odds of whole predicates

    def variables(self, name: str | None, keys: Ints) -> Ints:
        return keys

    def __getitem__(self, places: Ints) -> Floats:
        (keys, states), families = np.divmod(np.ravel(places), 2), self.world.atoms.families
        odds = np.zeros(len(keys))
        for name, family in families.items():
            own = np.flatnonzero((family.first_key <= keys) & (keys < family.first_key + family.count))
            if len(own):
                flat = keys[own] - family.first_key
                odds[own] = self.listed[name][flat] if name in self.listed else self.log_odds(name, flat)
        return expit(odds * (2 * states - 1)).reshape(np.shape(places))

    def log_odds(self, name: str, flat: Ints, clock: Clock | None = None) -> Floats:
        """Those of some atoms, as the patterns along whichever axis makes the fewest."""
        family, theory = self.world.atoms.families[name], self.world.atoms.theory
        atoms, odds = unravel(flat, family.shape), np.zeros(len(flat))
        ways = [classes(np.delete(atoms, axis, 1)) for axis in range(len(family.shape))]
        axis = min(range(len(ways)), key=lambda own: (len(ways[own][0]), -own))
        (first, label), step = ways[axis], max(tuning.ODDS_BATCH_ATOMS // family.shape[axis], 1)
        if (name, axis) not in self.flips:
            self.flips[name, axis] = BodyFlips(self.world, family, (axis,))
        for batch in groups(label // step):
            if clock:
                clock.check()
            begin = label[batch[0]] // step * step
            effects = self.flips[name, axis].effects(
                np.delete(atoms[first[begin : begin + step]], axis, 1), self.weights
            )
            odds[batch] = effects.score[label[batch] - begin, atoms[batch, axis]]
        if name in self.soft:
            odds += np.append(self.soft[name], 0)[find_rows(theory.soft_atoms[name], atoms)]
        return odds


class _Doubled:
    """The first of each variable's two places."""

    def __getitem__(self, variables: Ints) -> Ints:
        return 2 * variables


@dataclass(frozen=True, kw_only=True)
class IndependentAtoms(Solver[None]):
    role: ClassVar[Role] = Role.ALONE
    name: str = "independent"

    def step(self, state: None, work: Workspace, progress: Progress, clock: Clock) -> Step[None]:
        assert isinstance(work.model, MLN) and work.atoms
        with clock.timing("structure"):
            odds, room = _OwnOdds(work.model, work.atoms), tuning.ODDS_BATCH_ATOMS
            for name, family in work.atoms.families.items():
                if work.atoms.unknown_count(name) and family.count <= room:
                    odds.listed[name], room = (
                        odds.log_odds(name, np.arange(family.count), clock),
                        room - family.count,
                    )
        first: Any = _Doubled()
        marginals = Beliefs(Layout(odds, first), odds, self.name, Trust.EXACT)
        return Step(None, Bounds(marginals=marginals), self.name, cost=1, done=True)


def independent_atoms(work: Workspace, clock: Clock) -> list[Solver]:
    """The stage for a model with a `listed` predicate, whose facts leave lifting little to gain."""
    model = work.model
    if work.task != "sum" or not isinstance(model, MLN):
        return []
    theory = model._theory
    if not any(own.lists for own in theory.predicates.values()) or theory.soft_negated or not work.atoms:
        return []
    unknown = {name for name in theory.predicates if work.atoms.unknown_count(name)}
    if any(own.exclusive or not own.types for own in map(theory.predicates.__getitem__, unknown)):
        return []
    for formula in theory.formulas:
        heads = [atom for atom in logic.atoms(formula.tree) if atom.predicate in unknown]
        if formula.hard or len(heads) > 1 or any(is_bound(head, formula.tree) for head in heads):
            return []
    return [IndependentAtoms()] if unknown and work.atoms.end_key < 2**62 else []
