"""The ways to plan a lifted elimination, in the order that they are tried."""

import math

from lifted_jax._errors import LimitError, Refusal, within_limits
from lifted_jax._lift.counting.definitions import Definitions
from lifted_jax._lift.counting.orders.axioms import find_order
from lifted_jax._lift.counting.planner import MOST_FACTORS
from lifted_jax._lift.counting.program import CountingProgram
from lifted_jax._lift.counting.recursion import TooLong
from lifted_jax._lift.counting.rewriting import rewritings
from lifted_jax._lift.counting.tape import Tape
from lifted_jax._models.theory import Theory
from lifted_jax._runtime.clock import Clock

_TABLE_ENTRIES = 30_000_000  # by default, in one table
_TOTAL_ENTRIES = 8 * _TABLE_ENTRIES
_QUICK_ENTRIES = 20_000_000  # a longer recursion waits until Skolemisation has been tried
_MOST_FORMULAS = 5000  # each takes about a millisecond to lift


class LongRecursion(Refusal):
    """The refusal of a domain recursion, which more patience may overcome."""


def plan(
    theory: Theory,
    value_count: int,
    task: str,
    max_entries: int | None,
    clock: Clock,
    *,
    signed: bool = True,
    patience: float = math.inf,
    exhaustive: bool = False,
) -> CountingProgram | Refusal:
    """A lifted elimination of the theory, with only positive terms if there is a quick plan of that kind.

    Args:
        theory: The model without its numbers.
        value_count: The length of the model's values, whose last is -inf.
        task: `sum`, `map` or `mmap`.
        max_entries: A limit on the entries of all tables, in place of the default ones.
        clock: Its deadline ends the planning.
        signed: Whether to fall back on Skolemisation, whose negative terms may cancel.
        patience: A further limit on the entries of a domain recursion, which are slow even to plan.
        exhaustive: Whether every world must be decodable, as for samples.
    """
    if theory.recursive:
        return Refusal("counting takes no recursive definition")
    if theory.is_multiplied:
        return Refusal("counting takes no formula that is multiplied by a real predicate")
    if len(theory.formulas) > _MOST_FORMULAS or len(theory.predicates) > MOST_FACTORS:
        return Refusal(f"counting takes at most {_MOST_FORMULAS:,} formulas and {MOST_FACTORS} predicates")

    order = find_order(theory)
    if order and (task != "sum" or exhaustive):
        return Refusal("counting along an order gives ln Z and marginals, but no worlds")

    def program(rewritten: Theory, skolemise: bool, patience: float) -> CountingProgram | Refusal:
        tape = Tape(max_entries or _TABLE_ENTRIES, max_entries or _TOTAL_ENTRIES, clock)
        try:  # A limit shows only when the tape, deep in the planning, reaches it.
            return CountingProgram(
                theory,
                Definitions(rewritten, skolemise),
                value_count,
                task,
                tape,
                patience,
                exhaustive,
                order,
            )
        except LimitError as error:
            return (LongRecursion if isinstance(error, TooLong) else Refusal)(str(error))

    def positive(patience: float) -> CountingProgram | Refusal:
        for rewritten in rewritings(theory):
            found = program(rewritten, False, patience)
            if isinstance(
                found, CountingProgram | LongRecursion
            ):  # a rewriting would only come to the same recursion
                break
        return found  # pyright: ignore

    if order:
        return program(order.rest, False, patience)
    skolemised = within_limits(Definitions, theory, skolemise=True)
    if isinstance(skolemised, Refusal):
        return skolemised
    if not (signed and task == "sum" and skolemised.negative):
        return positive(patience)
    quick = positive(min(patience, _QUICK_ENTRIES))
    if isinstance(quick, CountingProgram):
        return quick
    if isinstance(with_signs := program(theory, True, 0), CountingProgram):
        return with_signs
    return positive(patience) if isinstance(quick, LongRecursion) and patience > _QUICK_ENTRIES else quick
