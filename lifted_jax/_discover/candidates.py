"""The candidate rules of one target, and their values at its examples."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import scipy.sparse as sp

from lifted_jax._discover.examples import Effort, Examples
from lifted_jax._discover.graph import Chain, step_of
from lifted_jax._discover.proposals import may_read, sight_chains
from lifted_jax._discover.records import Body, Degree, Holds, Paths, Same, Target
from lifted_jax._solve import tuning


class Candidates:
    """A growing list of rule bodies. The traits of x come first, then those of z, then the bodies that need both.

    Attributes:
        families: A number for each candidate, which the thresholds of one count share.
    """

    def __init__(self, target: Target, examples: Examples, effort: Effort, rng: np.random.Generator) -> None:
        self._target, self._effort, self._rng = target, effort, rng
        self._pairs, self._graph = pairs, graph = examples.pairs, examples.pairs.graph
        self._traits = len(graph.trait_steps) + len(graph.conditions)
        self._fair = np.array([c.reads != target.relation for c in graph.conditions], bool)
        self.has_conditions = bool(self._fair.any())
        self._usable = np.r_[graph.trait_steps // 2 != target.relation, self._fair]
        families = np.r_[graph.trait_steps, len(graph.supports) + np.arange(len(graph.conditions))]
        self._family = len(graph.supports) + len(graph.conditions)
        self._families = np.r_[families, self._family + families].tolist()
        self._family *= 2
        self._bodies: list[Body] = []
        self._rows: list[tuple[np.ndarray, np.ndarray | None]] = []
        barred = {
            (2 * relation + inverse,) for relation, inverse in {(target.relation, False), *target.barred}
        }
        self._tried: set[Chain | tuple[str, Holds]] = {*barred}
        self._blocks: list[tuple[sp.csr_array, sp.csr_array]] = []
        self._stacked = self._entries = 0
        self._add_count(lambda _: Same(), pairs.x == pairs.z)
        for end, inverse in np.ndindex(2, 2):
            step = 2 * target.relation + inverse
            # A class's size, less x, is one short for just its members.
            if not (target.exclusive == end == inverse or (end and target.rows is not None)):
                others = pairs.degree(end, step) - pairs.edges(step ^ end)
                self._add_count(partial(Degree, end, step_of(step)), others)
        for chain, counts in examples.counts.items():
            if chain not in barred:
                self._add_chain(chain, counts)
        self.add_chains([(step,) for step in pairs.joined if may_read(target, step, step)], lambda: False)

    @property
    def families(self) -> np.ndarray:
        return np.array(self._families, np.int64)

    def _add_row(self, body: Body, places: np.ndarray, values: np.ndarray | None = None) -> None:
        self._entries += len(places)
        self._bodies.append(body)
        self._rows.append((places, values))
        self._families.append(self._family)

    def _add_count(self, body: Callable[[int], Body], counts: np.ndarray, each: bool = False) -> None:
        """Adds thresholds on a count at the powers of two. With `each`, a count that stays small is added too."""
        self._family += 1
        places = np.flatnonzero(counts > 0).astype(np.int32)
        counts, level = counts[places], 1
        if each and 1 < counts.max(initial=0) <= tuning.LARGEST_LINEAR_COUNT:
            self._add_row(body(0), places, counts)
        while len(places) > 1:
            self._add_row(body(level), places)
            level *= 2
            kept = counts >= level
            places, counts = places[kept], counts[kept]

    def _add_chain(self, chain: Chain, counts: np.ndarray | None) -> None:
        self._tried.add(chain)
        if counts is not None:
            self._add_count(partial(Paths, tuple(map(step_of, chain))), counts, each=True)

    def add_chains(self, chains: Iterable[Chain], late: Callable[[], bool]) -> None:
        """Counts the first few of the chains that are new, until it is late or they take too much memory."""
        most = self._entries + tuning.CANDIDATE_ENTRIES
        for chain in [chain for chain in chains if chain not in self._tried][: self._effort.chains]:
            if late() or self._entries > most:
                return
            self._add_chain(chain, self._pairs.paths(chain, self._effort.work))

    def extend(self, residuals: np.ndarray, late: Callable[[], bool]) -> None:
        """Adds the chains, and the pairs of conditions, that are seen more often with one sign of the residual."""
        sizes = np.abs(residuals, dtype=float)
        drawn = self._rng.choice(len(sizes), 2 * tuning.SCREENED_FACTS, p=sizes / sizes.sum())
        drawn, times = np.unique(drawn, return_counts=True)
        x, z, signed = self._pairs.x[drawn], self._pairs.z[drawn], np.sign(residuals[drawn]) * times
        self._add_conditions(x, z, signed)
        if late():
            return
        effort = self._effort
        seen = sight_chains(self._graph, self._target, x, z, effort.trials, effort.longest, self._rng)
        slopes, noise = (np.bincount(seen.chain, signed[seen.pair] ** k, len(seen.chains)) for k in (1, 2))
        scores = slopes**2 / (noise + 2) * np.where(seen.chains[:, 2] < 0, tuning.SHORT_CHAIN_FAVOUR, 1)
        self.add_chains(seen.best(scores, effort.chains + len(self._tried)), late)

    def _add_conditions(self, x: np.ndarray, z: np.ndarray, signed: np.ndarray) -> None:
        members = self._graph.members
        if not self.has_conditions:
            return
        sizes = np.diff(members.indptr).astype(float)
        few = self._rng.random(len(x)) * (sizes[x] @ sizes[z]) < tuning.CONDITION_PAIRS_SEEN
        left, right = (members[ends[few]] * self._fair for ends in (x, z))
        slopes, noise = (sp.csr_array(left.T @ (right * signed[few, None] ** k)) for k in (1, 2))
        noise.eliminate_zeros()
        noise.data = 1 / (noise.data + 2)
        scores = sp.coo_array(slopes * slopes * noise)
        order = np.argsort(np.negative(scores.data), kind="stable")[: self._effort.chains + len(self._tried)]
        bodies = map(Holds, scores.row[order].tolist(), scores.col[order].tolist())
        offset = len(self._graph.trait_steps)
        for body in [body for body in bodies if ("holds", body) not in self._tried][: self._effort.chains]:
            self._tried.add(("holds", body))
            first, last = (self._trait(end, offset + (body[end] or 0)) for end in (0, 1))
            self._add_count(lambda _, body=body: body, first * last)

    def _trait(self, end: int, trait: int) -> np.ndarray:
        traits, holds = self._graph.traits, np.zeros(self._graph.size, bool)
        holds[traits.indices[traits.indptr[trait] : traits.indptr[trait + 1]]] = True
        return holds[self._pairs.z if end else self._pairs.x]

    def _stack(self) -> None:
        """Gathers the newest rows in a sparse matrix, beside one of their squares."""
        rows, self._stacked = self._rows[self._stacked :], len(self._rows)
        if rows:
            starts = np.cumsum([0, *(len(places) for places, _ in rows)], dtype=np.int32)
            data = np.concatenate([np.ones(len(p), np.float32) if v is None else v for p, v in rows])
            places, shape = np.concatenate([places for places, _ in rows]), (len(rows), len(self._pairs))
            self._blocks.append(
                (sp.csr_array((data, places, starts), shape), sp.csr_array((data**2, places, starts), shape))
            )

    def moments(self, residuals: np.ndarray, curvatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Gives the log-likelihood's slope and curvature in the weight of each candidate, from the examples'."""
        self._stack()

        def sums(terms: np.ndarray, power: int) -> np.ndarray:
            ends = [np.bincount(e, terms, self._graph.size) for e in (self._pairs.x, self._pairs.z)]
            traits = [(self._graph.traits.T @ e.astype(np.float32)) * self._usable for e in ends]
            return np.concatenate(traits + [block[power - 1] @ terms for block in self._blocks])

        return sums(residuals, 1), sums(curvatures, 2)

    def values(self, chosen: np.ndarray) -> np.ndarray:
        """Gives a row for each of the chosen candidates, with its value at each example."""
        values = np.zeros((len(chosen), len(self._pairs)), np.float32)
        for row, candidate in zip(values, chosen.tolist(), strict=True):
            if candidate < 2 * self._traits:
                row[:] = self._trait(*divmod(candidate, self._traits))
            else:
                places, counts = self._rows[candidate - 2 * self._traits]
                row[places] = 1 if counts is None else counts
        return values

    def body(self, candidate: int) -> Body:
        if candidate >= 2 * self._traits:
            return self._bodies[candidate - 2 * self._traits]
        graph, (end, trait) = self._graph, divmod(candidate, self._traits)
        if (condition := trait - len(graph.trait_steps)) < 0:
            return Degree(end, step_of(graph.trait_steps[trait]), int(graph.trait_levels[trait]))
        return Holds(None, condition) if end else Holds(condition, None)
