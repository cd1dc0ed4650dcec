"""What is cheap or slow for a model, as far as that can be told before a solver runs."""

import math

from lifted_jax._buckets.ordering import bandwidth, is_as_wide_as
from lifted_jax._errors import Refusal, within_limits
from lifted_jax._ground.grounding import unknown_variables
from lifted_jax._methods.counts.choosing import only_counts_serve
from lifted_jax._methods.exact.cardinality import has_wide_counts, states_counts
from lifted_jax._methods.exact.counting import Counting
from lifted_jax._methods.exact.diagram import has_small_diagram
from lifted_jax._methods.exact.elimination import is_quick, seconds_needed, worth_ordering
from lifted_jax._methods.exact.forest import is_large_forest
from lifted_jax._methods.messages.tables import is_large
from lifted_jax._methods.rules import stage as rules
from lifted_jax._methods.search.gibbs import sweep_entries
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import table_seconds
from lifted_jax._solve import tuning
from lifted_jax._solve.problem import Workspace


def is_quick_to_ground(work: Workspace, clock: Clock) -> bool:
    """Whether grounding and solving exactly is quicker than compiling a lifted plan."""
    if work.atoms is None:
        return True
    theory = work.atoms.theory
    if sum(theory.assignments(formula) for formula in theory.formulas) > tuning.FEW_GROUNDINGS:
        return False
    # If either way is closed, their order does not matter.
    seconds = within_limits(seconds_needed, work, clock)
    if isinstance(seconds, Refusal) or seconds < tuning.LOADING_SECONDS or has_small_diagram(work, clock):
        return True
    lifted = Counting().init(work, clock)
    return isinstance(lifted, Refusal) or seconds < lifted.seconds(clock)


def grounds_first(work: Workspace, clock: Clock) -> bool:
    """Whether the ground engines, which need no JAX, are quick to try before counts of groups."""
    return is_quick_to_ground(work, clock) and not only_counts_serve(work, clock)


def has_many_atoms(work: Workspace) -> bool:
    """Whether a network has so many unknown atoms that learning should not look for a ground plan."""
    atoms = work.atoms
    names = atoms.theory.predicates if atoms else ()
    return sum(unknown_variables(atoms, name) for name in names if atoms) > tuning.LEARNING_VARIABLES


def may_eliminate_within(work: Workspace, entries: float, clock: Clock) -> bool:
    """Whether elimination keeps to these entries. The tests that need no grounding and no order come first."""
    if entries == math.inf:
        return True
    population = work.population(clock)
    if (population and population.cost(None) > entries) or work.graph(clock).cost > entries:
        return False
    is_dense = is_as_wide_as(work.narrow(clock), int(entries).bit_length())
    return not is_dense and work.order(clock).entries <= entries


def is_wide_and_loopy(work: Workspace, clock: Clock) -> bool:
    """Whether the model is a large pairwise one, with nothing but an order to show if elimination fits."""
    if not is_large(work, clock) or is_large_forest(work, clock):
        return False
    return work.once("band", lambda: bandwidth(work.folded(clock)[0])) > tuning.NARROW_BAND


def is_dense_sum(work: Workspace, clock: Clock) -> bool:
    """Whether ln Z is asked of a large pairwise model so dense that messages bound it far sooner than a beam."""
    return (
        work.task == "sum" and is_large(work, clock) and is_as_wide_as(work.narrow(clock), tuning.DENSE_WIDTH)
    )


def needs_no_first_beam(work: Workspace, clock: Clock) -> bool:
    """Whether no exact engine will keep the bounds waiting. Only a sum can be contracted past the widest order."""
    return is_dense_sum(work, clock) or (work.task != "sum" and work.order(clock).entries == math.inf)


def is_slow_to_order(work: Workspace, clock: Clock) -> bool:
    """Whether messages will give their bounds before an order could show if elimination fits."""
    # With counts, the Lagrangian bound passes those messages.
    if work.problem.until == "gap" and states_counts(work, clock):
        return len(work.stated(clock).sizes) > tuning.MANY_VARIABLES
    if not is_large(work, clock) or not worth_ordering(work, clock):
        return False
    return len(work.folded(clock)[0].sizes) > tuning.MANY_VARIABLES and is_wide_and_loopy(work, clock)


def is_slow_to_try(work: Workspace, clock: Clock) -> bool:
    """Whether even the quick exact engines may take long over the ground model."""
    return not work.known_order and work.graph(clock).tables > tuning.MOVES_TABLES


def suits_moves(work: Workspace, clock: Clock) -> bool:
    """Whether local moves can give a first answer. Counts have their own, and a forest is solved as soon."""
    if not work.groundable(clock) or only_counts_serve(work, clock) or has_wide_counts(work, clock):
        return False
    return not is_large_forest(work, clock)


def has_many_facts(work: Workspace, clock: Clock) -> bool:
    """Whether a network lists so many facts that it should have a world before any engine is tried."""
    facts = work.atoms.theory.facts.values() if work.atoms else ()
    return sum(len(each.atoms) for each in facts) > tuning.MANY_FACTS


def needs_rule_moves(work: Workspace, clock: Clock) -> bool:
    """Whether the first answer must come from a network's rules, since grounding them is slow."""
    if work.task == "sum" and rules.are_exclusions(work, clock):  # their cliques are often exact as soon
        return False
    return work.atoms is not None and (rules.suits(work, clock) or not work.groundable(clock))


def is_quick_to_search(work: Workspace, clock: Clock) -> bool:
    """Whether the ground model can be listed, and the time limit allows several passes over its tables."""
    if not work.groundable(clock) or isinstance(graph := within_limits(work.narrow, clock), Refusal):
        return False
    return graph.tables * table_seconds(clock) <= tuning.SEARCH_PASS_SHARE * clock.limit


def is_quick_to_temper(work: Workspace, clock: Clock) -> bool:
    """Whether chains can be cooled afresh many times, and so need not carry on from a guess."""
    return sweep_entries(work, clock) <= tuning.TEMPERED_ENTRIES


def is_slow_to_eliminate(work: Workspace, clock: Clock) -> bool:
    """Whether exact engines are worth trying although they need long, so that quicker methods should go first."""

    def decide() -> bool:
        if is_large_forest(work, clock) or is_slow_to_order(work, clock):
            return False
        return worth_ordering(work, clock) and not is_quick(work, clock) and is_quick_to_search(work, clock)

    return work.once("slow to eliminate", decide, shared=False)


def is_far_from_exact(work: Workspace, clock: Clock) -> bool:
    """Whether the model has been ordered, and is so wide that an estimate need not wait for the slow exact engines."""
    return work.has("orders") and work.once(
        "far from exact", lambda: work.order(clock).entries > tuning.FAR_FROM_EXACT
    )
