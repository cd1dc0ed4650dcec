"""Runs a method phase by phase until it should stop, and gives a result after each."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from lifted_jax._errors import (
    Contradiction,
    LimitError,
    argument,
    combined,
    is_out_of_memory,
    unsatisfiable,
)
from lifted_jax._ground.fields import at_its_weights
from lifted_jax._models.mln import MLN
from lifted_jax._runtime.clock import INTERRUPTED, Clock, OutOfTime
from lifted_jax._solve.beliefs import Trust
from lifted_jax._solve.bounds import FAIRLY_SETTLED, SETTLED, BoundsCrossed, merge, warn_of
from lifted_jax._solve.first_interval import FIRST_ANSWERS, opening
from lifted_jax._solve.marginals import Assignment, Marginals
from lifted_jax._solve.pooling import pooled
from lifted_jax._solve.portfolio import CutShort, Failure, Portfolio, advance
from lifted_jax._solve.problem import Problem, Workspace
from lifted_jax._solve.result import Result
from lifted_jax._solve.run import Phase, Run
from lifted_jax._solve.solver import Method, Saved, Stage
from lifted_jax._solve.warm import warm_up

AnyResult = TypeVar("AnyResult", bound=Result)


def start(
    problem: Problem,
    method: Method,
    past: Run | None,
    saved: Saved,
    like: Run | None = None,
    clock: Clock | None = None,
) -> Run:
    """A run before its first phase. It keeps the interval and the answers of a `past` one.

    From one that is only `like` it, it takes a warm start.
    """
    hardened = at_its_weights(problem.model, clock or Clock(math.inf))
    work = _workspace(replace(problem, model=hardened.model) if hardened else problem, method)
    saved = warm_up(work, method, like) if like else saved
    opens = method.gives_bounds and (past is None or past.bounds.upper_from is None)
    portfolio = Portfolio(_stages(method, problem, opens), saved=saved)
    if past is None:
        return Run(problem, method, work, hardened, portfolio)
    # A new run draws its samples afresh, and the chances that two runs' intervals miss would add up.
    bounds = replace(past.bounds, probable=None, rivals=())
    bounds = bounds if past.method.name == method.name else replace(bounds, estimate=None)
    if bounds.marginals and bounds.marginals.trust == Trust.GUESS:  # a stored checkpoint may hold such
        bounds = replace(bounds, marginals=None)
    if bounds.marginals and bounds.marginals.trust < Trust.EXACT:
        # They stand until a new upper bound has nearly caught up with the old one.
        near = bounds.upper + 0.1 * bounds.width - (hardened.offset if hardened else 0.0)
        demoted = replace(bounds.marginals, trust=Trust.UPPER_BOUND, merit=-near, error=0.0)
        bounds = replace(bounds, marginals=demoted)
    return Run(problem, method, work, hardened, portfolio, bounds, past.trace)


def _workspace(problem: Problem, method: Method) -> Workspace:
    """Marginal MAP with nothing to sum is MAP, for which `auto` has solvers that do not ground long rules."""
    work, model = Workspace(problem), problem.model
    formulas = model._theory.formulas if isinstance(model, MLN) else ()
    if problem.task == "mmap" and method.name == "auto" and any(len(each.types) > 2 for each in formulas):
        with contextlib.suppress(Contradiction, LimitError):  # the first phase meets them again
            atoms = work.atoms
            if atoms and not any(map(atoms.unknown_count, atoms.families.keys() - work.maximised_predicates)):
                return Workspace(replace(problem, task="map"))
    return work


def _stages(method: Method, problem: Problem, opens: bool) -> list[Stage]:
    own = method.stages_for_marginals() if problem.until == "marginals" else method.stages()
    return [*method.warm_stages(), *[opening] * opens, *own]


def results(run: Run, clock: Clock, gap: float, keep: Callable[[Result], None]) -> Iterator[Result]:
    """A result after each phase, each of which is first handed to `keep`. The last one has a `stop`."""
    earlier = run.trace[-1].seconds if run.trace else 0.0
    stop = _reason_to_stop(run, clock, gap) if run.trace else None
    while True:
        # A phase that fails leaves the run as it was.
        try:
            if stop is None:
                phases, run = len(run.trace), _phase(run, clock, earlier)
                is_cut_short = len(run.trace) == phases and not run.portfolio.finished
                stop = "time_limit" if is_cut_short else _reason_to_stop(run, clock, gap)
        except OutOfTime:
            stop = "time_limit"
        except KeyboardInterrupt:
            stop = "interrupted"
        except BoundsCrossed as crossing:
            warn_of(crossing)
            stop = "bounds_crossed"
        except (MemoryError, RuntimeError, ValueError) as error:
            if not is_out_of_memory(error):
                raise
            stop = "out_of_memory"
        if stop == "time_limit" and INTERRUPTED.is_set():
            stop = "interrupted"
        if stop == "out_of_memory" and not run.trace:
            raise LimitError(f"the memory ran out before the first bound; lower {argument('max_entries')}")
        result = result_of(run, clock, stop)
        if run.trace:
            keep(result)
        yield result
        if stop:
            return


def last(found: Iterator[AnyResult], show: Callable[[AnyResult], None] = lambda _: None) -> AnyResult:
    """The final result or, after an interrupt, the latest."""
    result = None
    while result is None or result.stop is None:
        try:
            result = next(found)
            show(result)
        except KeyboardInterrupt:
            if result is None:
                raise
            return replace(result, stop=result.stop or "interrupted")
    return result


def _phase(run: Run, clock: Clock, earlier: float) -> Run:
    begin = clock.busy
    try:
        portfolio, event = advance(run.portfolio, run.work, clock)
        found = portfolio.progress.bounds
        if run.hardened and found.upper < run.hardened.least_score:
            raise unsatisfiable()
    except CutShort as cut:
        return replace(run, portfolio=cut.portfolio)
    except Contradiction:
        if run.hardened is None:
            raise
        # Every world meets a mask, so the masks are numbers after all.
        plain = replace(run, work=_workspace(run.problem, run.method), hardened=None)
        stages = _stages(run.method, run.problem, run.method.gives_bounds)
        return _phase(replace(plain, portfolio=Portfolio(stages)), clock, earlier)
    bounds = merge(run.bounds, found.shifted(run.hardened.offset) if run.hardened else found)
    if portfolio.finished and found.marginals and not bounds.exact:
        bounds = replace(bounds, marginals=found.marginals)
    if event is None:
        _check_refusals(portfolio, run.method)
        return replace(run, portfolio=portfolio, bounds=bounds)
    seconds = earlier + clock.elapsed
    phase = Phase(seconds=seconds, upper=bounds.upper, lower=bounds.lower, cost=portfolio.cost, event=event)
    run = replace(run, portfolio=portfolio, bounds=bounds, trace=(*run.trace, phase))
    if run.problem.until == "marginals" and not portfolio.stages:  # a later stage may have better ones
        run = replace(run, watch=run.watch.after(found.marginals, clock.busy - begin, run.work))
    return run


def _check_refusals(portfolio: Portfolio, method: Method) -> None:
    """A method refuses a model if all its own solvers do."""
    own = [member for member in portfolio.members if member.solver.name not in FIRST_ANSWERS]
    has_run = any(member.last or isinstance(member.refusal, Failure) for member in own)
    if portfolio.refusals and not has_run:
        raise combined([each.refusal for each in portfolio.refusals], method.name).error()


def _has_settled(run: Run) -> bool:
    marginals, portfolio = run.bounds.marginals, run.portfolio
    if marginals is None:
        return False
    if marginals.trust == Trust.EXACT or portfolio.progress.settled:
        return True
    if marginals.source == run.bounds.lower_from and run.bounds.width < SETTLED and not marginals.error:
        return True  # they are those of a bound that is all but exact
    is_final = portfolio.finished and marginals.error <= FAIRLY_SETTLED and not portfolio.out_of_memory
    # Messages that are damped more and more stand still with no fixed point.
    return (is_final or run.watch.is_still) and not portfolio.unsettled


def _reason_to_stop(run: Run, clock: Clock, gap: float) -> str | None:
    portfolio = run.portfolio
    # A huge offset would hide the width.
    bounds = portfolio.progress.bounds if run.hardened and run.hardened.offset else run.bounds
    if run.problem.until == "marginals":
        if _has_settled(run):
            return "settled"
    elif bounds.within(gap, needs_marginals=run.problem.task == "sum"):
        return "gap"
    if portfolio.out_of_memory and (portfolio.finished or clock.remaining <= 0):
        return "out_of_memory"
    if portfolio.finished:
        return "not_converged" if portfolio.unsettled else "converged"
    return "time_limit" if clock.remaining <= 0 else None


def result_of(run: Run, clock: Clock, stop: str | None) -> Result:
    bounds = run.bounds
    model = run.problem.model
    marginals = bounds.marginals and Marginals(model, run.work.atoms, pooled(bounds.marginals, run.work))
    witness = None if run.problem.task == "sum" else bounds.witness
    estimate = bounds.best_guess if run.method.guesses and run.problem.task == "sum" else bounds.estimate
    return Result(
        task=run.problem.task,
        method=run.method.name,
        upper=bounds.upper,
        lower=bounds.lower,
        upper_from=bounds.upper_from,
        lower_from=bounds.lower_from,
        estimate=estimate and estimate.value,
        estimate_from=estimate and estimate.source,
        estimate_error=estimate.error if estimate and estimate.is_measured else None,
        confidence_interval=bounds.probable and list(bounds.likely),
        exact=bounds.exact and stop != "bounds_crossed",
        stop=stop,
        device=clock.device,
        marginals=marginals,
        marginals_from=bounds.marginals and bounds.marginals.source,
        marginals_error=bounds.marginals and bounds.marginals.measured_error,
        assignment=witness and Assignment(model, run.work.atoms, witness),
        trace=list(run.trace),
        seconds={**clock.seconds, "total": clock.elapsed},
        compilations=clock.compilations,
        _run=run,
        passed_over=run.portfolio.passed_over,
    )
