"""A large neighbourhood, solved exactly for many worlds at once: some variables are held, and the rest eliminated.

The worlds are the last axis of every table, so the Python of a step is paid for once. Nothing here is a bound.
"""

import heapq
import math
from collections import defaultdict

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, groups
from lifted_jax._choosers import Chooser
from lifted_jax._ground.graph import Graph
from lifted_jax._program.elimination import eliminate
from lifted_jax._program.host import Pass
from lifted_jax._program.network import Group, Network
from lifted_jax._program.semirings import SCORES
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.placement import quicker_side


def neighbourhood(
    graph: Graph, maximised: Bools, remoteness: Floats, largest: float, rng: np.random.Generator, clock: Clock
) -> list[int]:
    """The free variables, in a min-weight order that makes no table of over `largest` entries.

    Where no variable can go next, the most remote of the lightest one's clique is held, a maximised one if any.
    """
    indices, first = graph.adjacency.indices.tolist(), graph.adjacency.indptr.tolist()
    cliques = [
        {variable, *indices[first[variable] : first[variable + 1]]} for variable in range(len(maximised))
    ]
    bits = np.log2(graph.sizes).tolist()
    room = max([math.log2(largest), *bits]) + 1e-9
    dispensable = list(zip(maximised.tolist(), remoteness.tolist(), strict=True))
    # A summed variable goes before any maximised one.
    offsets = (1e6 * maximised + 1.5 * rng.random(len(maximised))).tolist()
    weights = [math.fsum(map(bits.__getitem__, clique)) for clique in cliques]
    queue = [(weight + offsets[variable], variable, weight) for variable, weight in enumerate(weights)]
    heapq.heapify(queue)
    order = []
    while queue:
        _, lightest, weight = heapq.heappop(queue)
        if weights[lightest] != weight:
            continue
        clock.check()
        fits = weight <= room
        leaving = lightest if fits else max(cliques[lightest], key=dispensable.__getitem__)
        order += [leaving] * fits
        weights[leaving] = math.nan
        around = cliques[leaving] - {leaving}
        for other in around:
            cliques[other].discard(leaving)
            weights[other] -= bits[leaving]
            if fits:
                weights[other] += sum(map(bits.__getitem__, around - cliques[other]))
                cliques[other] |= around
            heapq.heappush(queue, (weights[other] + offsets[other], other, weights[other]))
    return order


def _conditioned(
    graph: Graph, potentials: Floats, place: Ints, worlds: Ints, clock: Clock
) -> tuple[Floats, Floats, list[tuple[Ints, Floats]]]:
    """Conditions a graph on each world's held variables.

    It gives their score, each state's field, and the tables on several free places, by shape.
    """
    fields = np.repeat(potentials[graph.unary][:, None], worlds.shape[1], 1)
    held_states = (graph.first_state[:-1, None] + worlds)[place < 0]
    score = potentials[graph.constant] + potentials[graph.unary[held_states]].sum(0)
    tables = defaultdict(list)
    for block in graph.blocks:
        places = place[block.scopes]
        # Factors whose axes come in one order, the held ones first, are sliced together.
        ranked = np.argsort(places, 1, kind="stable")
        for rows in groups(np.column_stack([ranked, (places < 0).sum(1)])):
            clock.check()
            axes, held = ranked[rows[0]], int((places[rows[0]] < 0).sum())
            scopes = block.scopes[rows][:, axes]
            index = block.template[rows, None], *worlds[scopes[:, :held].T]
            values = potentials[np.moveaxis(block.templates.transpose(0, *(axes + 1))[index], 1, -1)]
            if held == len(axes):
                score += values.sum(0)
            elif held == len(axes) - 1:
                np.add.at(fields, graph.first_state[scopes[:, -1:]] + np.arange(values.shape[1]), values)
            else:
                tables[values.shape[1:]].append((place[scopes[:, held:]], values))
    return score, fields, [tuple(map(np.concatenate, zip(*own, strict=True))) for own in tables.values()]  # pyright: ignore


def solve(
    graph: Graph,
    potentials: Floats,
    order: list[int],
    maximised: Bools,
    worlds: Ints,
    clock: Clock,
    noise: Floats | float = 0.0,
) -> tuple[Ints, Floats]:
    """The best worlds that differ from these columns only in the ordered variables, and their values.

    The potentials must be finite. `noise` is added by state and by world. Summed variables take likely states.
    """
    free, place = np.array(order, np.int64), np.full(len(graph.sizes), -1)
    place[free] = np.arange(len(free))
    values, fields, tables = _conditioned(graph, potentials, place, worlds, clock)
    fields += noise
    sizes, members = graph.sizes[free], list(groups(graph.sizes[free]))
    unary = [
        (own[:, None], fields[graph.first_state[free[own], None] + np.arange(int(sizes[own[0]]))])
        for own in members
    ]
    network = Network(sizes, [Group(scopes, np.arange(len(scopes))) for scopes, _ in unary + tables])
    with clock.timing("structure"):
        program = eliminate(network, np.arange(len(free)), clock, maximised=maximised[free])
    assert program is not None
    inputs = [own for _, own in unary + tables]
    work = program.entries * worlds.shape[1]
    # A device gains only on large tables, so the two sides are compared for each size of table.
    with quicker_side(
        clock, f"neighbourhood {(work // max(len(order), 1)).bit_length() // 2}", work
    ) as compiled:
        if compiled and order:
            from lifted_jax._program.traced.device import best_worlds

            states, rest = best_worlds(program, inputs, len(unary), clock)
        else:
            run = Pass(program, inputs, clock, SCORES)
            entries = run.decode(range(len(unary)), np.arange(worlds.shape[1]), Chooser().pick, clock)
            states, rest = [own[0] for own in entries], run.values()
    improved = worlds.copy()
    for own, found in zip(members, states, strict=True):
        improved[free[own]] = found
    return improved, values + rest
