"""Partly labelled databases as one ground network, on which any of the labels can be hidden and inferred."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jax import Array, lax
from scipy import sparse

from lifted_jax._arrays import Bools, Floats, Ints, Sparse, join, runs, starts
from lifted_jax._errors import Refusal
from lifted_jax._ground.graph import Graph, stack_tables
from lifted_jax._learn.problem import Training
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN
from lifted_jax._objectives import propagation
from lifted_jax._objectives.factor_tables import DenseTable
from lifted_jax._objectives.propagation import RATE, MessageBlock, MessageGraph, Messages, Port
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.problem import Problem, Workspace

HARD = -50.0  # the weight that stands for a hard formula's
_RULED_OUT = -1e9  # the field on a state that the evidence denies


class Links(NamedTuple):
    """Factors of one shape: the distinct tables of forms, and each factor's table and variables."""

    tables: Ints
    table: Ints
    scopes: Ints


class Inferred(NamedTuple):
    """What belief propagation found: the probability of each state, and the messages by block and axis."""

    probabilities: Floats
    log_beliefs: Floats
    messages: list[list[Floats]]


def _sweeps(
    messages: Messages, forms: MessageGraph, potentials: Array, fields: Array
) -> tuple[Messages, Array]:
    """The messages after some sweeps, and the log beliefs."""
    graph = forms.filled(potentials, fields)
    messages = lax.fori_loop(
        0, tuning.HELD_OUT_PHASE, lambda _, own: propagation.sweep(own, graph, RATE), messages
    )
    return messages, graph.normalised(graph.beliefs(messages))


@dataclass(frozen=True, eq=False)
class Network:
    """The variables that inference would be asked for, with what the training data say of each.

    Attributes:
        forms, fixed: The potentials are `forms @ weights + fixed`.
        unary: The form of each state. A variable's states are consecutive.
        allowed: Whether the data allow each state. A *labelled* variable has only one.
    """

    forms: Sparse
    fixed: Floats
    sizes: Ints
    unary: Ints
    allowed: Bools
    links: list[Links]

    @cached_property
    def first(self) -> Ints:
        return starts(self.sizes)[:-1]

    @cached_property
    def labelled(self) -> Bools:
        return np.add.reduceat(self.allowed, self.first, dtype=np.int64) == 1

    @cached_property
    def is_link(self) -> Bools:
        """Which weights are in a factor on several variables."""
        used = self.forms[np.unique(join(own.tables for own in self.links))]
        return np.bincount(used.indices[used.data != 0], minlength=used.shape[1]) > 0

    @property
    def entries(self) -> int:
        return sum(len(own.table) * own.tables[0].size for own in self.links)

    def states(self, variables: Ints) -> Ints:
        return runs(self.first[variables], self.sizes[variables])[1]

    def fields(self, held: Ints) -> Floats:
        """The evidence on each state, when the labels of these variables are hidden."""
        fields = np.where(self.allowed, 0, _RULED_OUT).astype(np.float32)
        fields[self.states(held)] = 0
        return fields

    @cached_property
    def _wired(self) -> MessageGraph:
        def block(own: Links) -> MessageBlock:
            tables = own.tables.astype(np.int32)[own.table if len(own.tables) > 1 else [0]]
            firsts = self.first[own.scopes.T].astype(np.int32, order="C")
            table = DenseTable(np.ascontiguousarray(np.moveaxis(tables, 0, -1)))
            return MessageBlock(table, tuple(map(Port, tables.shape[1:], firsts)))

        variable, copies = runs(0, self.sizes)[0].astype(np.int32), np.ones(len(self.sizes), np.float32)
        return engine.upload(MessageGraph(self.unary, variable, copies, tuple(map(block, self.links))))

    def infer(self, weights: Floats, held: Ints, clock: Clock) -> Inferred:
        """Belief propagation from uniform messages, as in `infer`, given all the labels but these.

        Its work does not follow the clock, so neither does its answer.
        """
        given = (self.forms @ weights + self.fixed).astype(np.float32), self.fields(held)
        found = Inferred(np.zeros(()), np.zeros(()), self._wired.uniform_messages(np.float32))
        for _ in range(tuning.HELD_OUT_SWEEPS // tuning.HELD_OUT_PHASE):
            clock.check()
            messages, beliefs = engine.run(clock, _sweeps, found.messages, self._wired, *given)
            before, found = found, Inferred(np.exp(beliefs).astype(float), beliefs, messages)
            if np.abs(found.probabilities - before.probabilities).sum() <= tuning.HELD_OUT_MOVED * len(
                self.sizes
            ):
                break
        return found


class Conditionals:
    """The scores of some variables' states, given what their neighbours offer.

    With `inferred`, a neighbour offers its belief less what it heard through the same factor. Otherwise it offers its
    label, and a factor on a neighbour that has none, or that is `held`, is left out.
    """

    def __init__(self, network: Network, variables: Ints, held: Ints, inferred: Inferred | None) -> None:
        self.network, self.states = network, network.states(variables)
        self.first = starts(network.sizes[variables])[:-1]
        row, is_known = np.full(len(network.sizes), -1), network.labelled.copy()
        row[variables], is_known[held] = self.first, False
        beliefs = inferred.log_beliefs if inferred else network.fields(held)
        self.parts = []  # for each axis of each block: rows of the scores, and the forms and offers of their entries
        for number, (tables, table, scopes) in enumerate(network.links):
            for axis in range(scopes.shape[1]):
                others = [other for other in range(scopes.shape[1]) if other != axis]
                is_kept = row[scopes[:, axis]] >= 0
                factors = np.flatnonzero(
                    is_kept if inferred else is_kept & is_known[scopes[:, others]].all(1)
                )
                offers = np.zeros((len(factors), 1))
                for other in others:
                    own = beliefs[
                        network.first[scopes[factors, other], None] + np.arange(tables.shape[other + 1])
                    ]
                    own = own - inferred.messages[number][other][:, factors].T if inferred else own
                    offers = (offers[:, :, None] + own[:, None]).reshape(-1, offers.shape[1] * own.shape[1])
                turned = np.moveaxis(tables, axis + 1, 1).reshape(len(tables), tables.shape[axis + 1], -1)
                rows = row[scopes[factors, axis], None] + np.arange(turned.shape[1])
                if inferred:
                    self.parts.append((rows, turned[table[factors]], offers[:, None]))
                else:
                    forms = turned[table[factors], :, offers.argmax(1)]
                    self.parts.append((rows, forms[..., None], np.zeros(())))

    def at(self, potentials: Floats) -> tuple[Floats, Sparse]:
        """The scores, and their derivatives in the potentials."""
        unary, count = self.network.unary[self.states], len(self.states)
        scores, rows, columns, shares = potentials[unary], [np.arange(count)], [unary], [np.ones(count)]
        for own, forms, offers in self.parts:
            joined = potentials[forms] + offers
            top = joined.max(2, keepdims=True)
            masses = np.exp(joined - top)
            total = masses.sum(2, keepdims=True)
            scores = scores + np.bincount(own.ravel(), (top + np.log(total)).ravel(), count)
            is_scored = forms > 0
            rows.append(np.broadcast_to(own[..., None], forms.shape)[is_scored])
            columns.append(forms[is_scored])
            shares.append((masses / total)[is_scored])
        entries = join(shares, float), (join(rows), join(columns))
        return scores, sparse.coo_array(entries, shape=(count, len(potentials)))


def _allowed(graph: Graph, world: Atoms, learned: list[str]) -> Bools:
    """Which states the world allows. A variable that stands for several is in no formula, and counts as hidden."""
    allowed = np.ones(len(graph.unary), bool)
    for name in learned:
        family = world.families[name]
        own = np.flatnonzero(
            (graph.keys >= family.first_key) & (graph.keys < family.first_key + family.count)
        )
        owner, states = runs(0, graph.sizes[own])
        status = world.relations[name].lookup(family.atoms(graph.keys[own][owner], states))
        denial = FALSE if family.predicate.exclusive else np.where(states == 1, FALSE, TRUE)
        allowed[graph.first_state[own][owner] + states] = status != denial
    return allowed


def _has_evidence(world: Atoms, name: str) -> bool:
    relation = world.relations[name]
    return relation.default != UNKNOWN or bool(len(relation.flat))


def network_of(training: Training) -> Network | Refusal:
    """The network of all the examples, if its variables are all atoms, and of predicates that are partly known."""
    clock, count, formulas = training.clock, len(training.centre), training.formulas
    worlds = [formulas.atoms(example.worlds[0]) for example in training.examples]
    if not all(
        any(_has_evidence(world, name) for world in worlds) for name in training.model._theory.predicates
    ):
        return Refusal("a predicate is wholly hidden")
    forms, fixed, sizes, unary, allowed, links = [], [], [], [], [], defaultdict(list)
    form = variable = 0
    for example, world in zip(training.examples, worlds, strict=True):
        if len(training.databases) == 1:
            work = training.free[0][0]
        else:
            work = Workspace(Problem(formulas.on(example.database.free)))
        # The first database stands for all, since sizing takes as long as grounding a small one.
        population = None if forms else work.population(clock)
        if population and population.cost(None) * len(worlds) > tuning.HELD_OUT_ENTRIES:
            return Refusal("the network is too large to ground")
        graph = work.narrow(clock)
        if (graph.kinds >= len(world.families)).any():
            return Refusal("a formula needs variables of its own")
        forms.append(graph.forms[:, :count])
        fixed.append(graph.forms[:, count:] @ np.where(work.values > -np.inf, work.values, HARD)[count:])
        sizes.append(graph.sizes)
        unary.append(form + graph.unary)
        allowed.append(_allowed(graph, world, training.learned))
        for block in graph.blocks:
            factors = np.repeat(np.arange(len(block.scopes)), np.rint(block.multiplicity).astype(int))
            tables = np.where(block.templates > 0, form + block.templates, 0)
            links[block.shape].append(
                Links(tables, block.template[factors], variable + block.scopes[factors])
            )
        form, variable = form + graph.forms.shape[0], variable + len(graph.sizes)
    joined = []
    for tables, table, scopes in (zip(*own, strict=True) for own in links.values()):
        joined.append(Links(*stack_tables(tables, table), np.vstack(scopes)))
    given = sparse.vstack(forms, format="csr"), join(fixed, float), join(sizes), join(unary)
    return Network(*given, join(allowed, bool), joined)
