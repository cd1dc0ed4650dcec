"""The solver for nearly equal tables. It takes a few steps and leaves the rest of the time to the other methods."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.special import softmax

from lifted_jax._arrays import Floats, Ints
from lifted_jax._errors import Refusal
from lifted_jax._ground.scoring import ground_terms, total
from lifted_jax._methods.averaged import above, below
from lifted_jax._methods.averaged.classes import ever_finer
from lifted_jax._methods.averaged.model import Averaged, Solved, Value
from lifted_jax._methods.averaged.quadratic import Quadratic
from lifted_jax._methods.averaged.suits import dense_source, is_long_listing
from lifted_jax._numerics import precision
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import host_pace
from lifted_jax._solve import tuning
from lifted_jax._solve.beliefs import Beliefs, Trust, one_hot
from lifted_jax._solve.bounds import FAIRLY_SETTLED, Bounds, Estimate, merge
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step


@dataclass(frozen=True, eq=False)
class Centred:
    """One mode's averaged model, solved about a centre near its own means, with the best upper bound so far."""

    model: Averaged
    centre: Floats
    solved: Solved
    marginals: Floats
    upper: Value

    @staticmethod
    def of(model: Averaged, clock: Clock) -> "Centred":
        centre = np.zeros((model.form.count, model.form.states - 1))
        solved = model.solve(*model.about(centre), clock)
        for _ in range(tuning.CENTRING_ROUNDS):
            centre = solved.marginals(clock) @ model.form.corners
            solved = model.solve(*model.about(centre), clock)
        return Centred(model, centre, solved, solved.marginals(clock), Value(math.inf, 0.0))


@dataclass(frozen=True, eq=False)
class State:
    """The model on each mode, and what the steps so far have found."""

    modes: list[Averaged]
    steps: int = 0
    centred: tuple[Centred, ...] = ()
    parts: tuple[above.Parts, above.Parts] | None = None


def _whole(values: list[Value], form: Quadratic, maximised: bool = False) -> Value:
    """The model's value from those of its modes."""
    found = [each.value for each in values]
    value = max(found) if maximised else float(np.logaddexp.reduce(found))
    rounding = max(each.allowance for each in values)
    return Value(value, rounding + form.source.allowance)


@dataclass(frozen=True, kw_only=True)
class AveragedTables(Solver[State]):
    """Both bounds, with an estimate and marginals or an assignment, for a dense model whose tables are nearly equal."""

    role: ClassVar[Role] = Role.ALONE
    name: str = "averaged"

    def init(self, work: Workspace, clock: Clock) -> State | Refusal:
        maximised, found = work.task == "map", dense_source(work, clock)
        form = found and Quadratic.of(found, maximised, clock)
        if not form:
            return Refusal("the model is not a dense pairwise one without zeros")
        seconds = min(tuning.AVERAGED_SHARE * clock.remaining, tuning.AVERAGED_SECONDS)
        limit, best = min(work.problem.max_entries or math.inf, seconds / host_pace(clock)), None
        for averages, left in ever_finer(form.couplings, form.count, work.rng(), clock):
            if order := averages.order(limit, clock):
                best = averages, order, left
        if best is None:
            return Refusal("the counts of its states are too many to eliminate")
        averages, order, left = best
        remainder = averages.remainder(form.couplings)
        is_faint = not maximised and np.linalg.norm(remainder) < tuning.FAINT_ROW * math.sqrt(len(remainder))
        if left > tuning.REMAINDER_SHARE and not is_faint:
            return Refusal("its tables are not nearly equal over a few classes of variables")
        return State(Averaged(form, averages, order, remainder, maximised).modes())

    def step(self, state: State, work: Workspace, progress: Progress, clock: Clock) -> Step[State]:
        steps = (
            [self._best] if work.task == "map" else [self._estimate, self._above, self._below, self._holder]
        )
        with clock.timing("optimise"):
            state, bounds = steps[state.steps](state, work, clock)
        state = replace(state, steps=state.steps + 1)
        # Samples can miss a far mode of the whole model, so the marginals settle only within a narrow interval.
        marginals, width = progress.bounds.marginals, merge(progress.bounds, bounds).width
        is_sure = marginals and marginals.source == self.name and marginals.error <= FAIRLY_SETTLED
        settled = bool(is_sure) and width < tuning.AVERAGED_SETTLED_WIDTH
        done, cost = state.steps == len(steps), state.modes[0].remainder.size
        return Step(State([]) if done else state, bounds, "average", cost, done, settled=settled)

    def _estimate(self, state: State, work: Workspace, clock: Clock) -> tuple[State, Bounds]:
        centred, form, rng = (
            tuple(Centred.of(mode, clock) for mode in state.modes),
            state.modes[0].form,
            work.rng(),
        )
        found = [below.sampled(each.model, each.centre, each.solved, rng, clock) for each in centred]
        values, errors, marginals, marginal_errors = map(np.array, zip(*found, strict=True))
        shares = softmax(values)
        mixed = np.tensordot(shares, marginals, 1)
        apart = np.square(marginals - mixed).mean((1, 2))
        error = math.sqrt(np.square(shares) @ (np.square(marginal_errors) + np.square(errors) * apart))
        # Two variables of a mode have a covariance of about one over their number.
        error += form.source.leaves.interaction() / form.count if form.source.leaves else 0.0
        vector = shares @ np.array([form.marginals(own) for own in marginals])
        beliefs = Beliefs(form.source.layout, vector, self.name, Trust.EXACT)
        rounding = max(each.solved.value.allowance for each in centred)
        if error + state.modes[0].remainder_size + rounding > precision(0.0):
            error = max(error, 1e-12)
            beliefs = replace(
                beliefs, trust=Trust.ESTIMATE, error=error, worth_pooling=not is_long_listing(work, clock)
            )
        if (
            beliefs.error <= FAIRLY_SETTLED
        ):  # so they outrank messages on a graph where the two cannot be compared
            beliefs = replace(beliefs, weighs_modes=True, merit=1.0)
        estimate = Estimate(
            float(np.logaddexp.reduce(values)), self.name, max(float(np.linalg.norm(shares * errors)), 1e-12)
        )
        return replace(state, centred=centred), Bounds(estimate=estimate, marginals=beliefs)

    def _upper(self, state: State, uppers: list[Value]) -> tuple[State, Bounds]:
        centred = tuple(
            replace(each, upper=min(each.upper, upper, key=sum))
            for each, upper in zip(state.centred, uppers, strict=True)
        )
        whole = _whole([each.upper for each in centred], state.modes[0].form)
        return replace(state, centred=centred), Bounds.above(*whole, self.name)

    def _above(self, state: State, work: Workspace, clock: Clock) -> tuple[State, Bounds]:
        parts = above.parts(state.modes[0])
        diagonal, corners = parts[0].diagonal(clock), state.modes[0].form.corners
        uppers = [
            each.model.solve(*each.model.about(each.marginals @ corners, diagonal), clock).value
            for each in state.centred
        ]
        return self._upper(replace(state, parts=parts), uppers)

    def _holder(self, state: State, work: Workspace, clock: Clock) -> tuple[State, Bounds]:
        assert state.parts is not None
        split = state.parts[1]
        return self._upper(
            state, [above.by_holder(each.model, split, each.marginals, clock) for each in state.centred]
        )

    def _below(self, state: State, work: Workspace, clock: Clock) -> tuple[State, Bounds]:
        values = [below.jensen(each.model, each.centre, each.solved, clock) for each in state.centred]
        return state, Bounds.below(*_whole(values, state.modes[0].form), self.name)

    def _best(self, state: State, work: Workspace, clock: Clock) -> tuple[State, Bounds]:
        form, rng = state.modes[0].form, work.rng()
        diagonal = above.parts(state.modes[0])[0].diagonal(clock)
        uppers, worlds = [], []

        def best(mode: Averaged, centre: Floats, diagonal: Floats) -> Value:
            solved = mode.solve(*mode.about(centre, diagonal), clock)
            worlds.append(solved.twins.worlds(solved.solution.best(clock)[:, None], rng, clock)[:, 0])
            return solved.value

        for mode in state.modes:
            centre = np.zeros((form.count, form.states - 1))
            found = [best(mode, centre, diagonal)]
            # The bound is convex in the centre, and least where that is a mean of the best worlds.
            for round_ in range(tuning.AVERAGED_MAP_ROUNDS):
                centre = centre + (form.corners[worlds[-1]] - centre) / (round_ + 1)
                found.append(best(mode, centre, diagonal))
                if round_ == 0 and (worlds[-1] == worlds[-2]).all():
                    break
            uppers.append(min(found, key=sum))
            # About a world, a negative diagonal makes the averaged model lie about under the true one, so this climbs.
            for _ in range(tuning.AVERAGED_MAP_ROUNDS):
                best(mode, form.corners[worlds[-1]], -diagonal / 4)
                if (worlds[-1] == worlds[-2]).all():
                    break
        points = form.corners[np.array(worlds)].reshape(len(worlds), -1)
        scores = (
            form.unary[np.arange(form.count), worlds].sum(1) + ((points @ form.couplings) * points).sum(1) / 2
        )
        lower = self._attained(form, form.world(worlds[scores.argmax()]))
        return state, merge(Bounds.above(*_whole(uppers, form, True), self.name), lower)

    def _attained(self, form: Quadratic, world: Ints) -> Bounds:
        whole = form.source.leaves or form.source
        witness = Beliefs(form.source.layout, one_hot(whole.graph.sizes, world), self.name)
        return Bounds.below(*total(ground_terms(whole.graph, whole.potentials, world)), self.name, witness)
