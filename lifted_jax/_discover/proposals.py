"""Candidate chains, from paths that are sampled between the ends of atoms."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lifted_jax._discover.graph import Chain, Multigraph
from lifted_jax._discover.records import Target
from lifted_jax._solve import tuning


class Sightings(NamedTuple):
    """The chains that were seen to join some pairs. The last three fields have an entry for each chain and pair."""

    chains: np.ndarray  # rows of three steps, padded with -1
    chain: np.ndarray
    pair: np.ndarray
    paths: np.ndarray  # an estimate of their number

    def best(self, scores: np.ndarray, count: int) -> list[Chain]:
        """Lists the chains with the highest positive scores, best first."""
        order = np.argsort(-scores, kind="stable")[:count]
        rows = self.chains[order[scores[order] > 0]].tolist()
        return [tuple(step for step in row if step >= 0) for row in rows]


def may_read(target: Target, first: np.ndarray | int, last: np.ndarray | int) -> np.ndarray:
    """Whether rules for a target may use chains with these first and last steps."""
    own = 2 * target.relation
    return np.logical_not((target.exclusive == 0) & (first == own) | (target.exclusive == 1) & (last == own))


def _draw_edges(
    graph: Multigraph, constants: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draws an edge from each constant, and gives its step, its far end and one over its probability.

    A step is drawn first, so that the edges of a hub's commonest relation do not hide its others.
    """
    degrees = graph.degrees
    starts = degrees.indptr[constants]
    kinds = graph.kinds[constants]
    where, rest = np.divmod(rng.random(len(constants)) * kinds, 1)
    group = starts + where.astype(np.int64)
    sizes = degrees.data[group]
    far = graph.neighbours[graph.starts[group] + (rest * sizes).astype(np.int64)]
    return degrees.indices[group].astype(np.int64), far, kinds * sizes


def sight_chains(
    graph: Multigraph,
    target: Target,
    x: np.ndarray,
    z: np.ndarray,
    trials: int,
    longest: int,
    rng: np.random.Generator,
) -> Sightings:
    """Takes a random step from either end of the pairs, or from both, and looks for edges that close the path."""
    steps = len(graph.supports) + 1
    live = np.flatnonzero(graph.kinds[x] * graph.kinds[z] * (x != z))
    found = []

    def note(pairs: np.ndarray, paths: np.ndarray, *chain: np.ndarray) -> None:
        kept = may_read(target, chain[0], chain[-1]) & ((len(chain) > 1) | (chain[0] != 2 * target.relation))
        codes = sum((step + 1) * steps ** (2 - k) for k, step in enumerate(chain))
        found.append((np.asarray(codes)[kept], pairs[kept], paths[kept]))

    hits, closing = graph.links(x[live], z[live])
    note(live[hits], np.ones(len(hits)), closing)
    if longest > 1 and len(live):
        each = int(np.clip(trials // len(live), 1, tuning.MOST_TRIALS_A_PAIR))
        pairs = np.repeat(live, each)
        x, z = x[pairs], z[pairs]
        (first, y, left), (last, w, right) = _draw_edges(graph, x, rng), _draw_edges(graph, z, rng)
        good_y, good_w = (y != x) & (y != z), (w != x) & (w != z)
        hits, closing = graph.links(y, z)
        note(pairs[hits], (left * good_y)[hits] / (2 * each), first[hits], closing)
        hits, closing = graph.links(x, w)
        note(pairs[hits], (right * good_w)[hits] / (2 * each), closing, last[hits] ^ 1)
        if longest > 2:
            hits, closing = graph.links(y, w)
            paths = (left * right * (good_y & good_w & (y != w)))[hits] / each
            note(pairs[hits], paths, first[hits], closing, last[hits] ^ 1)
    codes, pairs, paths = map(np.concatenate, zip(*found, strict=True))
    codes, chain = np.unique(codes[paths > 0], return_inverse=True)
    width = int(pairs.max(initial=0)) + 1
    entries, places = np.unique(chain * width + pairs[paths > 0], return_inverse=True)
    chains = np.stack(np.unravel_index(codes, (steps,) * 3), axis=1) - 1
    return Sightings(chains, *np.divmod(entries, width), np.bincount(places, paths[paths > 0]))
