"""The mean-field polynomial of a population, with one distribution for each orbit.

A lower bound must score the true model, so here the observed atoms of a tied relation are counted
exactly, by inclusion and exclusion over its exceptions.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lifted_jax._arrays import Floats, Ints, classes, find, find_rows, runs, starts, totals
from lifted_jax._ground.conditioning import Conditioner, exceptions_of
from lifted_jax._ground.graph import Block
from lifted_jax._lift.orbits import Orbits
from lifted_jax._lift.partition import distinct
from lifted_jax._lift.population import Dense, Population
from lifted_jax._methods.mean_field.monomials import Monomials, expand, unary_blocks
from lifted_jax._models.atoms import OWN_STATE
from lifted_jax._models.bindings import UNBOUND, Bindings, Join
from lifted_jax._runtime.clock import Clock

Correction = tuple[tuple[int, ...], Bindings]  # a state or OWN_STATE for each slot, and signed groundings


def corrections(population: Population, dense: Dense, clock: Clock) -> list[Correction]:
    """Terms that add up to a parfactor's groundings by the states of its tied slots. The first binds nothing."""
    checker = Conditioner({}, {}, "", clock)
    offsets = population.constants.offsets(dense.types)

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
        exceptions, status = exceptions_of(population.slot_atom(slot), observed)
        join = Join(rows, exceptions)
        checker.check(join.size)
        clock.check()
        joined, exception = join.listed()
        status = status[exception]
        kept = distinct(joined.table(joined.values) + offsets[[int(name) for name in joined.values]])
        if len(kept):
            yield from walk(-joined.take(kept), (*states, observed.default))
        for state in np.unique(status[kept]).tolist():
            yield from walk(joined.take(kept[status[kept] == state]), (*states, state))

    return list(walk(UNBOUND, ()))


def _merged(block: Block, template: Ints, scopes: Ints, multiplicity: Floats) -> Block:
    """A block of these factors, with equal ones added up and those that cancel left out."""
    first, label = classes(np.column_stack([template, scopes]))
    multiplicity = totals(label, multiplicity, len(first))
    kept, multiplicity = first[multiplicity > 0], multiplicity[multiplicity > 0]
    return replace(block, template=template[kept], scopes=scopes[kept], multiplicity=multiplicity)


def tied_monomials(
    orbits: Orbits, terms: list[list[Correction]], potentials: Floats
) -> tuple[Monomials, Ints]:
    """The polynomial, and each variable's node. Observed variables go to nodes that are then fixed."""
    population, graph, partition = orbits.population, orbits.graph, orbits.partition
    nodes = int(orbits.node.max(initial=-1)) + 1
    node = orbits.node.copy()
    node_sizes = np.zeros(nodes, np.int64)
    node_sizes[node] = graph.sizes
    tied = sorted(population.tied)
    states = np.array([population.atoms.families[name].states for name in tied], np.int64)
    first_fixed = dict(zip(tied, (nodes + starts(states)).tolist(), strict=False))
    for name in tied:
        variables = np.flatnonzero(graph.kinds == orbits.names.index(name))
        observed = population.observed[name]
        listed = find(observed.flat, graph.keys[variables] - population.atoms.families[name].first_key)
        state = np.append(observed.status, observed.default)[listed]
        node[variables] = np.where(state == OWN_STATE, node[variables], first_fixed[name] + state)

    blocks = [_merged(b, b.template, node[b.scopes], b.multiplicity) for b in graph.blocks]
    for dense, uniform, dense_terms in zip(population.dense, orbits.uniforms, terms, strict=True):
        row, constants = orbits.instances(dense)
        block = uniform.block
        offsets = population.constants.offsets(dense.types)
        removed = np.where(uniform.removed < 0, block.scopes[len(row) :], node[uniform.removed])
        factors = [(block.template[len(row) :], removed, block.multiplicity[len(row) :])]
        for pattern, rows in dense_terms:
            bound = [int(name) for name in rows.values]
            clusters = partition.cluster[rows.table(rows.values) + offsets[bound]]
            first, label = classes(clusters)
            match = find_rows(clusters[first], partition.cluster[constants[:, bound]])
            kept = np.flatnonzero(match >= 0)
            count = totals(label, rows.count, len(first))[match[kept]]
            count = count * partition.count(constants[kept], bound)
            slots = zip(dense.slots, pattern, strict=True)
            fixed = [-1 if state == OWN_STATE else first_fixed[name] + state for (name, _), state in slots]
            fixed = np.array(fixed)[dense.block.scopes[row[kept]]]
            factors.append((block.template[kept], np.where(fixed < 0, block.scopes[kept], fixed), count))
        blocks.append(_merged(block, *map(np.concatenate, zip(*factors, strict=True))))
    blocks += unary_blocks(node, graph.sizes, graph.copies, graph.unary)

    sizes = np.append(node_sizes, np.repeat(states, states))
    copies = totals(node, graph.copies, len(sizes))
    copies[nodes:] = 0
    state = np.append(np.full(nodes, OWN_STATE), runs(0, states)[1])
    return expand(sizes, copies, graph.constant, blocks, potentials).given(state), node
