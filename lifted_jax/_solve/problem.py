"""What is to be solved, and the forms of the model that solvers share."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, Sparse, find
from lifted_jax._buckets.ordering import KnownOrder, Order, best_orders
from lifted_jax._buckets.plans import Plan
from lifted_jax._buckets.simplified import Simplified
from lifted_jax._buckets.simplifying import simplify
from lifted_jax._buckets.small_graphs import small_plan
from lifted_jax._errors import LimitError, Refusal, within_limits
from lifted_jax._ground.graph import CLAUSAL, Graph, Kind
from lifted_jax._ground.grounding import ground, variables_of
from lifted_jax._ground.narrowing import narrow
from lifted_jax._ground.pairwise import Pairwise
from lifted_jax._lift.folding import fold
from lifted_jax._lift.lifting import Lifted
from lifted_jax._lift.population import Population, first_order
from lifted_jax._lift.selection import Selection, Wanted
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model, model_values, value_count
from lifted_jax._models.queried import is_whole, pin
from lifted_jax._numerics import potentials_of
from lifted_jax._rules.model import RuleModel, rule_model
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Beliefs, Layout, Trust, one_hot

if TYPE_CHECKING:
    from jax.sharding import Mesh

TASKS = ("sum", "map", "mmap")
GOALS = ("gap", "marginals")
DEFAULT_ENTRIES = 4_000_000  # in a bound's tables, unless the user gives a limit
# By default. An entry of a dense array takes far less memory than one of a circuit.
_PAIRWISE_ENTRIES = 100_000_000
_PADDING = 4  # at most, as a multiple of the true entries
_MOST_TABLES = 300_000  # that are simplified, one at a time in Python
# Nats by which dropping axes may move the value: too few to cost exactness, unless elimination is out of reach.
_SLACK, _LOOSE_SLACK, _OUT_OF_REACH = 1e-7, 2e-4, 1e9
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Problem:
    """A task on a model, with the user's limits.

    Attributes:
        ties: With "value", equal numbers in a factor graph share parameters, which holds for this model
            alone. With "identity" they do not. With "none" the model's numbers are not even looked at.
        stacked: Whether its bounds will be padded to share one program with those of other models.
        until: What the time is spent on: closing the "gap", or the "marginals".
    """

    model: Model
    task: str = "sum"
    max_entries: int | None = None
    seed: int = 0
    ties: Literal["value", "identity", "none"] = "value"
    mesh: "Mesh | None" = None
    stacked: bool = False
    until: str = "gap"


@dataclass(frozen=True, eq=False)
class GroundModel:
    """The ground graph, with the way to its variables from the model's names."""

    graph: Graph
    atoms: Atoms | None

    def variables(self, name: str | None, keys: Ints) -> Ints:
        if self.atoms is None or name is None:
            return find(self.graph.keys, keys)
        return variables_of(self.graph, self.atoms, name, keys)

    def select(self, name: str, is_wanted: Wanted) -> Selection | None:
        return self.atoms and Selection.of_graph(self.graph, self.atoms, name, is_wanted)


class Workspace:
    """Builds each form of a problem's model when it is first needed, and keeps it. No form is ever changed."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.model = problem.model
        self.task = problem.task
        self.limit = problem.max_entries or DEFAULT_ENTRIES
        self._built: dict[str, Any] = {}
        self._numbered: dict[str, Any] = {}
        self._potentials: list[tuple[Sparse, Floats]] = []
        self.known_order: KnownOrder | None = None  # from a run on a like model
        self.starts_warm = False  # whether saved states are from one, and not from this model

    def varied(self, **changes: Any) -> "Workspace":
        """A workspace for another limit, or other weights of an MLN.

        Neither alters a structure, so those are shared.
        """
        varied = Workspace(replace(self.problem, **changes))
        varied._built = self._built
        return varied

    def once(self, name: str, build: Callable[[], T], shared: bool = True) -> T:
        """What `build` returned the first time that this name was asked for.

        What holds the model's numbers must not be `shared` with varied workspaces.
        """
        built = self._built if shared else self._numbered
        if name not in built:
            built[name] = build()
        return built[name]

    def has(self, name: str) -> bool:
        return name in self._built

    def take(self, other: "Workspace", names: Iterable[str]) -> None:
        """Adopts those of the named forms that another workspace has built. They must be this model's too."""
        self._built.update({name: other._built[name] for name in names if other.has(name)})

    def rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.problem.seed, *stream])

    @cached_property
    def values(self) -> Floats:
        """The model's real numbers, and last -inf."""
        if self.problem.ties == "none":
            return np.append(np.zeros(value_count(self.model) - 1), -np.inf)
        return model_values(self.model)

    def potentials(self, graph: Graph | Lifted) -> Floats:
        """The value of each of the graph's forms."""
        for forms, potentials in self._potentials:
            if forms is graph.forms:
                return potentials
        self._potentials.append((graph.forms, potentials_of(graph.forms, self.values)))
        return self._potentials[-1][1]

    @property
    def atoms(self) -> Atoms | None:
        """An MLN's ground atoms."""
        if not isinstance(self.model, MLN):
            return None
        theory = self.model._theory
        single = [atom for atom in theory.reported if self.task == "mmap" and not is_whole(atom)]
        return self.once("atoms", lambda: pin(Atoms(theory), single))

    def stated(self, clock: Clock) -> Graph:
        """The ground graph with every factor of the kind that the model states, and the evidence applied."""
        return self.once(
            "stated", lambda: ground(self.model, self.atoms, clock, self.problem.ties == "value")
        )

    def ground(self, clock: Clock) -> GroundModel:
        """The ground graph of tables and conjunctions, with the model's names."""
        return self.once(
            "ground", lambda: GroundModel(narrow(self.stated(clock), CLAUSAL, clock), self.atoms)
        )

    def graph(self, clock: Clock, kinds: Collection[Kind] = CLAUSAL) -> Graph:
        """The ground graph, for a method that takes tables and blocks of these kinds."""
        if kinds is CLAUSAL:
            return self.ground(clock).graph
        stated = self.stated(clock)
        kept = {block.kind for block in stated.blocks if block.wide and block.kind in kinds}
        if kept == {block.kind for block in stated.blocks} & {Kind.CONJUNCTION}:
            return self.ground(clock).graph
        if not kept:
            return self.narrow(clock)
        return self.once(f"graph {sorted(kind.name for kind in kept)}", lambda: narrow(stated, kept, clock))

    def layout(self, graph: Graph, clock: Clock) -> Layout:
        """The layout of a vector over the states of the ground graph, or of the narrow one."""
        return Layout(self.ground(clock), graph.first_state)

    def population(self, clock: Clock) -> Population | None:
        """The first-order form, if the model gains by one."""
        atoms = self.atoms
        return self.once("population", lambda: first_order(atoms, len(self.values), clock)) if atoms else None

    def rules(self, clock: Clock) -> RuleModel | Refusal:
        """The model as rules to contract."""
        if (atoms := self.atoms) is None:
            return Refusal("a factor graph has no rules")

        def build() -> RuleModel | Refusal:
            return rule_model(atoms, len(self.values), clock, np.flatnonzero(self.values == -np.inf))

        return self.once("rules", build)

    def groundable(self, clock: Clock) -> bool:
        """Whether the ground graph is within the limit on entries."""
        population = self.population(clock)
        return population is None or population.cost(None) <= self.limit

    def pairwise(self, clock: Clock) -> Pairwise | None:
        """The ground graph as dense arrays, if it is pairwise and its groundings follow the size of the input."""

        def build() -> Pairwise | None:
            if self.population(clock) and not self.groundable(clock):
                return None
            if isinstance(graph := within_limits(self.graph, clock), Refusal):
                return None
            limit = self.problem.max_entries or _PAIRWISE_ENTRIES
            states = int(graph.sizes.max(initial=0))
            padded = states * len(graph.sizes) + states**2 * sum(
                len(block.templates) for block in graph.blocks
            )
            if not Pairwise.suits(graph) or padded > min(limit, _PADDING * graph.cost):
                return None
            model = Pairwise.of(graph, self.potentials(graph))
            return model if model.cost <= min(limit, _PADDING * graph.cost) else None

        return self.once("pairwise", build, shared=False)

    def beliefs(self, padded: Floats, source: str, clock: Clock, trust: Trust, merit: float = 0.0) -> Beliefs:
        """Makes beliefs from probabilities by state and by variable of the ground graph."""
        graph = self.graph(clock)
        real = np.arange(len(padded)) < graph.sizes[:, None]
        return Beliefs(self.layout(graph, clock), padded.T[real], source, trust, merit)

    def assignment(self, states: Ints, source: str, clock: Clock) -> Beliefs:
        """Makes one-hot beliefs from a state for each variable of the ground graph."""
        graph = self.graph(clock)
        return Beliefs(self.layout(graph, clock), one_hot(graph.sizes, states), source)

    def narrow(self, clock: Clock) -> Graph:
        """The ground graph with tables alone."""
        return self.once("narrow", lambda: narrow(self.graph(clock)))

    def folded(self, clock: Clock) -> tuple[Graph, Ints]:
        """The narrow graph with one component of each shape, and each variable's stand-in there."""
        graph = self.narrow(clock)
        return self.once("folded", lambda: fold(graph, self.maximised(graph), clock))

    def order(self, clock: Clock, greedy: bool = False) -> Order:
        """The cheapest elimination order found for the folded graph. A `greedy` one suits mini-buckets better."""

        def find_orders() -> tuple[Order, Order]:
            graph = self.folded(clock)[0]
            late, seconds = self.maximised(graph), min(0.05 * clock.limit, 2.0)
            if self.known_order and (order := self.known_order.carried_over(graph, late, clock)):
                return order, order
            return best_orders(graph, late, self.problem.seed, seconds, clock)

        return self.once("orders", find_orders)[greedy]

    def order_by_key(self) -> KnownOrder | None:
        """The cheapest order, if one has been looked for, in a form that outlives this evidence."""
        if not self.has("orders"):
            return self.known_order
        order = self._built["orders"][0]
        return KnownOrder(self._built["narrow"].keys, order.rank[self._built["folded"][1]], order.entries)

    def small_plan(self, clock: Clock) -> Plan | None:
        """A small factor graph's plan, whatever its evidence."""
        model = self.model
        return (
            self.once("small plan", lambda: small_plan(model, clock))
            if isinstance(model, FactorGraph)
            else None
        )

    def simplified(self, clock: Clock, keep_marginals: bool = False) -> Simplified:
        """The narrow graph's core."""

        def build() -> Simplified:
            if not self.groundable(clock):
                raise LimitError("the model is too large to ground")
            graph = self.narrow(clock)
            if graph.tables > _MOST_TABLES:
                raise LimitError(
                    f"the ground model has {graph.tables:,} tables, and search takes {_MOST_TABLES:,}"
                )
            slack = _LOOSE_SLACK if self.order(clock).entries > _OUT_OF_REACH else _SLACK
            given = graph, self.potentials(graph), self.maximised(graph), clock
            return simplify(*given, keep_marginals=keep_marginals, slack=slack)

        return self.once(f"simplified {keep_marginals}", build, shared=False)

    @property
    def maximised_predicates(self) -> set[str]:
        """The predicates that marginal MAP maximises whole."""
        assert self.atoms is not None
        return {pattern.predicate for pattern in self.atoms.theory.reported if is_whole(pattern)}

    def maximised(self, graph: Graph) -> Bools:
        """Which of a graph's variables the task maximises. It sums the others."""
        if self.task != "mmap":
            return np.full(len(graph.sizes), self.task == "map")
        if isinstance(self.model, FactorGraph):
            query = self.model._query
            return np.ones(len(graph.sizes), bool) if query is None else np.isin(graph.keys, query.array)
        assert self.atoms is not None
        kinds = [kind for kind, name in enumerate(self.atoms.families) if name in self.maximised_predicates]
        return np.isin(graph.kinds, kinds) | np.isin(graph.keys, self.atoms.pinned)
