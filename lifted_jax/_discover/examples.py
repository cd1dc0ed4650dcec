"""The atoms that a target's rules are fitted to: true facts, and false atoms with importance weights.

False atoms matter where they look like true ones. So they are drawn from a mixture that is fitted to the true facts,
whose components are the ends of each chain's walks, and a background that draws the two ends apart. Each is weighted by
one over its chance of being drawn at all (Horvitz and Thompson), so the fitted weights are log-odds.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lifted_jax._discover.counting import Pairs, draw_paths
from lifted_jax._discover.graph import Chain, Multigraph
from lifted_jax._discover.proposals import sight_chains
from lifted_jax._discover.records import Target
from lifted_jax._solve import tuning


class Effort(NamedTuple):
    """The sizes of one target's search."""

    facts: int
    false_atoms: int
    trials: int  # of paths, in one round of proposals
    chains: int  # that are counted, in one round
    work: float  # in the count of one chain
    longest: int


class Examples(NamedTuple):
    """Weighted atoms, with the chains that are worth counting on them, and the counts that are known."""

    pairs: Pairs
    true: np.ndarray
    weights: np.ndarray
    chains: list[Chain]
    counts: dict[Chain, np.ndarray]


class Atoms:
    """The atoms of a target whose truth is known, as keys."""

    def __init__(self, graph: Multigraph, target: Target, blocks: np.ndarray | None) -> None:
        self.graph, self.target, self._blocks = graph, target, blocks
        relation = graph.relations[target.relation]
        self.rows, self.columns = (graph.constants[type] for type in relation.types)
        self.true = graph.facts[target.relation]
        if target.rows is not None:
            self.rows = self.rows[np.unique(target.rows).astype(np.int64)]
            self.true = self.true[np.isin(self.true // graph.size, self.rows)]
        self._false = None
        if target.false is not None:
            self._false = np.setdiff1d(graph.keys(relation, target.false), self.true)
            self.false_count = len(self._false)
        else:
            atoms = sum(len(rows) * len(columns) for rows, columns in self._rectangles())
            self.false_count = max(0, atoms - len(self.true))

    def _rectangles(self) -> list[tuple[np.ndarray, np.ndarray]]:
        if self._blocks is None:
            return [(self.rows, self.columns)]
        first, second = self._blocks[self.rows], self._blocks[self.columns]
        return [
            (self.rows[first == block], self.columns[(second == block) | (second < 0) | (block < 0)])
            for block in np.unique(first)
        ]

    @property
    def log_odds(self) -> float:
        """The log-odds of an atom about which nothing else is known."""
        return float(np.log((len(self.true) + 0.5) / (self.false_count + 0.5)))

    def listed_false(self, most: int) -> np.ndarray | None:
        """Gives all the false atoms if they were listed or are at most so many, and otherwise None."""
        if self._false is not None or self.false_count > most:
            return self._false
        keys = [(rows[:, None] * self.graph.size + columns).ravel() for rows, columns in self._rectangles()]
        return np.setdiff1d(np.concatenate(keys), self.true)

    def false_among(self, keys: np.ndarray) -> np.ndarray:
        keys = np.setdiff1d(keys, self.true)
        x, z = np.divmod(keys, self.graph.size)
        kept = np.isin(x, self.rows)
        if self._blocks is not None:
            first, second = self._blocks[x], self._blocks[z]
            kept &= (first == second) | (first < 0) | (second < 0)
        return keys[kept]


def _mixture(densities: Any) -> np.ndarray:
    """Fits by EM the shares of a mixture, given the density of each point (a row) under each component."""
    shares = np.ones(densities.shape[1])
    transposed = densities.T
    for _ in range(tuning.MIXTURE_STEPS):
        shares *= transposed @ (1 / (densities @ shares + 1e-300))
    return shares / max(shares.sum(), 1e-300)


def _end_density(graph: Multigraph, own: int, ends: np.ndarray, domain: np.ndarray) -> tuple[np.ndarray, ...]:
    """Gives the background's density of one end, and that at each fact's end if the fact were not listed.

    It mixes the constants' numbers of facts with a guess at newcomers, who resemble those that have only one.
    """
    counts = np.bincount(ends, minlength=graph.size)
    single = np.flatnonzero(counts == 1)
    novelty = np.clip(len(single) / len(ends), *tuning.NEWCOMER_SHARES)
    evenly = 1 / np.maximum(graph.supports, 1) * (np.arange(len(graph.supports)) != own)
    kinds = graph.cache.get("kinds", lambda: sp.csr_array(graph.degrees > 0, dtype=float))
    alike = np.zeros(graph.size)
    shares = _mixture(kinds[single[:: len(single) // 500 + 1]] @ sp.diags_array(evenly))
    alike[domain] = (kinds @ (shares * evenly))[domain]
    alike[domain] += (0.1 * alike.sum() or 1) / len(domain)
    alike *= novelty / alike.sum()
    density = alike + (1 - novelty) * counts / len(ends)
    return density, density - (1 - novelty) * (counts > 0) / len(ends)


def _subsample(keys: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    return keys if len(keys) <= most else np.sort(rng.choice(keys, most, replace=False))


def _screen(
    facts: Pairs,
    target: Target,
    background: np.ndarray,
    effort: Effort,
    rng: np.random.Generator,
    used: Callable[[], float],
) -> tuple[list[Chain], np.ndarray]:
    """Finds chains whose walks end at true facts more often than the background's draws, and their mixture.

    The shares are those of the chains, which come largest first, and last that of the background.
    """
    graph = facts.graph
    seen = sight_chains(graph, target, facts.x, facts.z, effort.trials, effort.longest, rng)
    totals = graph.walks(seen.chains).clip(1)
    lifts = seen.paths / totals[seen.chain] / background[seen.pair]
    scores = np.bincount(seen.chain, np.log1p(lifts / tuning.TELLING_LIFT), len(totals))
    # A chain that was seen at one fact alone is as likely an accident.
    scores = scores * (np.bincount(seen.chain, minlength=len(totals)) > 1)
    scores = scores * np.where(seen.chains[:, 2] < 0, tuning.SHORT_CHAIN_FAVOUR, 1)
    chains, densities = [], []
    order = np.argsort(-scores, kind="stable")
    for chain, total in zip(seen.best(scores, effort.chains), totals[order], strict=False):
        if len(chains) >= tuning.FEWEST_CHAINS and used() > tuning.SCREENING_SHARE:
            break
        counts = facts.paths(chain, effort.work / 2)
        if counts is not None:
            chains.append(chain)
            densities.append(counts / max(total, counts.sum()))
    shares = _mixture(np.stack([*densities, background], axis=1))
    order = np.argsort(-shares[:-1], kind="stable")
    return [chains[k] for k in order], np.r_[shares[order], shares[-1]]


def draw_examples(
    atoms: Atoms, effort: Effort, rng: np.random.Generator, used: Callable[[], float]
) -> Examples:
    """Samples the true and the false atoms. The weights are scaled so that a true one has 1.

    `used` gives the share of the target's time that has passed.
    """
    graph, n = atoms.graph, atoms.graph.size
    true = _subsample(atoms.true, effort.facts, rng)
    kept = len(true) / len(atoms.true)
    (first, first_apart), (last, last_apart) = (
        _end_density(graph, 2 * atoms.target.relation + end, ends, (atoms.rows, atoms.columns)[end])
        for end, ends in enumerate(np.divmod(atoms.true, n))
    )
    facts = Pairs(graph, *np.divmod(_subsample(true, tuning.SCREENED_FACTS, rng), n))
    background = first_apart[facts.x] * last_apart[facts.z]
    chains, shares = _screen(facts, atoms.target, background, effort, rng, used)

    def with_facts(false: np.ndarray) -> tuple[Pairs, np.ndarray]:
        return Pairs(graph, *np.divmod(np.r_[true, false], n)), np.arange(len(true) + len(false)) < len(true)

    if (listed := atoms.listed_false(2 * effort.false_atoms)) is not None:
        false = _subsample(listed, 2 * effort.false_atoms, rng)
        pairs, labels = with_facts(false)
        return Examples(pairs, labels, np.where(labels, 1, kept * len(listed) / len(false)), chains, {})

    # Square roots spread the draws, since a chain with a small share still needs some.
    spread = np.sqrt(shares[:-1][: tuning.MIXTURE_CHAINS])
    spread *= effort.false_atoms * np.clip(1 - shares[-1], 0.3, 0.6) / max(spread.sum(), 1e-300)
    drawn, rates = [], {}
    for chain, draws in zip(chains, spread.astype(int), strict=False):
        if draws >= tuning.FEWEST_PATH_DRAWS:
            keys, rates[chain] = draw_paths(graph, chain, draws, rng)
            drawn.append(keys)
    apart, evenly = effort.false_atoms - int(spread.sum()), effort.false_atoms // 20 + 1
    drawn.append(rng.choice(n, apart, p=first) * n + rng.choice(n, apart, p=last))
    drawn.append(rng.choice(atoms.rows, evenly) * n + rng.choice(atoms.columns, evenly))
    loops = evenly * bool(np.any(facts.x == facts.z))
    drawn.append(rng.choice(n, loops, p=first) * (n + 1))
    pairs, labels = with_facts(atoms.false_among(np.concatenate(drawn)))
    expected = first[pairs.x] * (apart * last[pairs.z] + loops * (pairs.x == pairs.z))
    expected += evenly / len(atoms.rows) / len(atoms.columns)
    counts = {}
    for chain, rate in rates.items():
        counts[chain] = pairs.paths(chain)
        expected += rate * counts[chain]
    return Examples(pairs, labels, np.where(labels, 1, kept / -np.expm1(-expected)), chains, counts)
