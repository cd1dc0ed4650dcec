"""The mean-field polynomial of a population, with one distribution for each orbit.

A lower bound must score the true model, so here the observed atoms of a tied relation are counted
exactly, by inclusion and exclusion over its exceptions.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lifted_jax._arrays import Floats, Ints, classes, find, find_rows, runs, starts, totals
from lifted_jax._ground.conditioning import Bindings, Conditioner, Join
from lifted_jax._ground.graph import Block
from lifted_jax._lift.orbits import Orbits
from lifted_jax._lift.partition import distinct
from lifted_jax._lift.population import Dense, Population
from lifted_jax._methods.mean_field.monomials import Monomials, expand, unary_blocks
from lifted_jax._models.atoms import OWN_STATE
from lifted_jax._runtime.clock import Clock

Correction = tuple[tuple[int, ...], Bindings]  # a state or OWN_STATE for each slot, and signed groundings


def corrections(population: Population, dense: Dense, clock: Clock) -> list[Correction]:
    """Terms that add up to a parfactor's groundings by the states of its tied slots. The first binds nothing."""
    checker, offsets = Conditioner({}, {}, "", clock), population.constants.offsets(dense.types)

    def walk(rows: Bindings, states: tuple[int, ...]) -> Iterator[Correction]:
        if len(states) == len(dense.slots):
            yield states, rows
            return
        slot = dense.slots[len(states)]
        if slot[0] not in population.tied:
            yield from walk(rows, (*states, OWN_STATE))
            return
        observed = population.observed[slot[0]]
        yield from walk(rows, (*states, observed.default))
        join = Join.of(rows, population.slot_atom(slot), observed)
        checker.check(join.lengths.sum())
        clock.check()
        joined, status = join.apply(rows)
        kept = distinct(joined.table(joined.values) + offsets[[int(name) for name in joined.values]])
        if len(kept):
            yield from walk(-joined.take(kept), (*states, observed.default))
        for state in np.unique(status[kept]).tolist():
            yield from walk(joined.take(kept[status[kept] == state]), (*states, state))

    return list(walk(Bindings({}, np.ones(1, np.int64)), ()))


def _merged(block: Block) -> Block:
    first, label = classes(np.column_stack([block.template, block.scopes]))
    multiplicity = totals(label, block.multiplicity, len(first))
    kept = first[multiplicity > 0]
    changes = {"template": block.template[kept], "scopes": block.scopes[kept]}
    return replace(block, multiplicity=multiplicity[multiplicity > 0], **changes)


def tied_monomials(
    orbits: Orbits, terms: list[list[Correction]], potentials: Floats
) -> tuple[Monomials, Ints]:
    """The polynomial, and each variable's node. Observed variables go to nodes that are then fixed."""
    population, graph, partition = orbits.population, orbits.graph, orbits.partition
    nodes = int(orbits.node.max(initial=-1)) + 1
    node, node_sizes = orbits.node.copy(), np.zeros(nodes, np.int64)
    node_sizes[node] = graph.sizes
    tied = sorted(population.tied)
    states = np.array([population.atoms.families[name].states for name in tied], np.int64)
    first_fixed = dict(zip(tied, (nodes + starts(states)).tolist(), strict=False))
    for name in tied:
        own, observed = np.flatnonzero(graph.kinds == orbits.names.index(name)), population.observed[name]
        at = find(observed.flat, graph.keys[own] - population.atoms.families[name].first_key)
        state = np.append(observed.status, observed.default)[at]
        node[own] = np.where(state == OWN_STATE, node[own], first_fixed[name] + state)
    blocks = [_merged(replace(block, scopes=node[block.scopes])) for block in graph.blocks]
    for dense, uniform, found in zip(population.dense, orbits.uniforms, terms, strict=True):
        (row, constants), block = orbits.instances(dense), uniform.block
        offsets, count = population.constants.offsets(dense.types), len(row)
        removed = np.where(uniform.removed < 0, block.scopes[count:], node[uniform.removed])
        parts = [(block.template[count:], removed, block.multiplicity[count:])]
        for pattern, rows in found:
            bound = [int(name) for name in rows.values]
            clusters = partition.cluster[rows.table(rows.values) + offsets[bound]]
            first, label = classes(clusters)
            at = find_rows(clusters[first], partition.cluster[constants[:, bound]])
            kept = np.flatnonzero(at >= 0)
            amount = totals(label, rows.count, len(first))[at[kept]] * partition.count(constants[kept], bound)
            fixed = [
                -1 if s == OWN_STATE else first_fixed[n] + s
                for (n, _), s in zip(dense.slots, pattern, strict=True)
            ]
            fixed = np.array(fixed)[dense.block.scopes[row[kept]]]
            parts.append((block.template[kept], np.where(fixed < 0, block.scopes[kept], fixed), amount))
        template, scopes, multiplicity = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        blocks.append(_merged(replace(block, template=template, scopes=scopes, multiplicity=multiplicity)))
    blocks += unary_blocks(node, graph.sizes, graph.copies, graph.unary)
    sizes, copies = (
        np.append(node_sizes, np.repeat(states, states)),
        totals(node, graph.copies, nodes + states.sum()),
    )
    copies[nodes:] = 0
    state = np.append(np.full(nodes, OWN_STATE), runs(0, states)[1])
    return expand(sizes, copies, graph.constant, blocks, potentials).given(state), node
