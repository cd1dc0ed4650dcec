"""Exact lifted inference and counting terms."""

import functools
import itertools
import json
import os
import subprocess
import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from mpmath import mpf
from oracle import random_case
from scipy.special import expit, gammaln, logsumexp
from scipy.stats import binom

import lifted_jax as lj
from lifted_jax._errors import LimitError, accepted
from lifted_jax._lift.counting.evaluation import evaluate
from lifted_jax._lift.counting.histograms import log_multinomial
from lifted_jax._lift.counting.operations import NUMPY, AtLeastOne, Backend, LogSum, Tracked
from lifted_jax._lift.counting.plans import plan
from lifted_jax._methods.exact.counted import Counted, marginals
from lifted_jax._methods.exact.counting import best_world
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.model import model_values
from lifted_jax._numerics import LOG_ZERO, ROUNDING, is_log_zero
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve.marginals import Assignment, Marginals

pytestmark = pytest.mark.usefixtures("unoptimised")

SEEDS = range(int(os.environ.get("LIFTED_JAX_SEEDS", "4")) * 2)
enumerated_case = functools.cache(random_case)  # enumerating takes longer than counting


def people(count):
    return f"person = {{{', '.join(f'P{i}' for i in range(count))}}}\n"


def choose(n):
    k = np.arange(n + 1)
    return k, gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def planned(model, task="sum", **options):
    return accepted(plan(model._theory, len(model_values(model)), task, None, Clock(60), **options))


def evaluated(model, task="sum"):
    return evaluate(planned(model, task), model_values(model), Clock(60))


def marginals_of(model, program):
    beliefs = marginals(program, model_values(model), Clock(60))
    return Marginals(model, Atoms(model._theory), beliefs)


def population(count, rules):
    return lj.MLN.parse(f"p = {{1,...,{count}}}\n{rules}")


def assert_holds(found, truth):
    assert -found.below <= truth - mpf(found.value) <= found.above, (found, truth)


def assert_exact(found, truth):
    assert_holds(found, truth)
    assert max(found.above, found.below) <= 450 * ROUNDING * abs(found.value) + 5e-7, found


def softplus(x):
    return mpmath.log1p(mpmath.exp(x))


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workdps(80):
        yield


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("kind", "task"), [("mln", "sum"), ("mln", "map"), ("counting", "sum")])
def test_lifted_plans_agree_with_enumeration(kind, task, seed):
    for attempt in itertools.count(50 * seed):
        case = enumerated_case(kind, attempt)
        try:
            program = planned(case.model, task)
        except LimitError:
            continue
        if program.steps < 250 and (kind == "mln" or "#" in case.text):
            break
    found = evaluate(program, model_values(case.model), Clock(60))
    assert found.value == pytest.approx(case.value(task), abs=1e-9), case.text
    assert found.above + found.below < 1e-7, case.text
    if task == "map":
        beliefs = best_world(program, found.tables)
        world = Assignment(case.model, Atoms(case.model._theory), beliefs).to_dict()
        assert case.given(world) == pytest.approx([found.value]), case.text
    else:
        assert task == "sum" and found.accurate
        computed = marginals_of(case.model, program)
        expected = {name: case.marginal(name) for name in case.values}
        assert {name: computed[name] for name in expected} == pytest.approx(expected, abs=1e-7), case.text


def test_a_rare_witness():
    n, weight = 10**5, -24
    model = population(n, f"S(p)\nF(p, p)\n{weight} S(x)\n5 F(x, y)\n{1 / n} F(x, y) ^ S(x)\nEXIST x S(x).")
    odds = weight + n * (softplus(5 + mpf(1 / n)) - softplus(5))
    free = n * softplus(odds)
    found = evaluated(model)
    assert_exact(found, n**2 * softplus(5) + mpmath.log(mpmath.expm1(free)))
    probability = float(mpmath.sigmoid(odds) / -mpmath.expm1(-free))
    assert found.accurate and marginals_of(model, planned(model))["S(1)"] == pytest.approx(probability)


@pytest.mark.parametrize("n", [1, 2, 100, 10**6])
def test_quantifiers_are_exact_at_any_weight(n):
    each = population(n, "F(p, p)\n-1 F(x, y)\nEXIST y F(x, y).")
    nested = population(n, "F(p, p)\n-1 F(x, y)\nEXIST x !(EXIST y !F(x, y)).")
    programs = planned(each, signed=False), planned(nested, signed=False)
    for weight in (-1e30, -800.0, -100.0, -40.0, -13.0, 0.0, 0.7, 40.0):
        values = model_values(each.with_weights(np.array([weight])))
        row = n * softplus(weight)
        assert_exact(evaluate(programs[0], values, Clock(60)), n * mpmath.log(mpmath.expm1(row)))
        full = mpmath.exp(-n * softplus(-weight))  # the probability that a row is all true
        some_full = mpmath.log(-mpmath.expm1(n * mpmath.log1p(-full)))
        assert_exact(evaluate(programs[1], values, Clock(60)), n * row + some_full)


def test_a_witness_among_individuals_with_their_own_evidence():
    odds = np.linspace(-50, -40, 35)
    model = population(35, "S(p)\nEXIST x S(x).").with_soft_evidence("S", odds)
    assert planned(model, signed=False).cost < 20_000
    assert_exact(evaluated(model), mpmath.log(mpmath.expm1(sum(map(softplus, odds)))))


def test_a_quantifier_with_no_possible_witness():
    assert evaluated(population(1000, "S(p)\n!S(x).\nEXIST x S(x).")).value == -np.inf


@pytest.mark.parametrize("n", [0, 1, 7, 10**12])
def test_at_least_one_has_finite_derivatives_everywhere(n):
    def function(logs):
        return AtLeastOne().value(Backend(jnp, jax.lax.stop_gradient), logs[0], logs[1], float(n))

    def truth(odds):
        return mpmath.log(mpmath.expm1(n * softplus(odds)))

    odds = [-1e4, -100.5, -100.0, -30.0, 0.0, 2.0, 50.0]
    points = [[0, x] for x in odds] + [[0, LOG_ZERO], [LOG_ZERO, 0], [LOG_ZERO, LOG_ZERO]]
    with jax.enable_x64(True):
        derivatives = jax.vmap(lambda x: (function(x), jax.grad(function)(x), jax.hessian(function)(x)))
        values, slopes, curvatures = map(np.asarray, jax.jit(derivatives)(np.array(points)))
    assert np.isfinite(slopes).all() and np.isfinite(curvatures).all()
    assert list(is_log_zero(values)) == [n == 0] * len(odds) + [True, n == 0, True]
    for i, x in enumerate(odds if n else []):
        expected = [float(mpmath.diff(truth, x, order)) for order in range(3)]
        assert [values[i], slopes[i, 1]] == pytest.approx(expected[:2], rel=1e-12, abs=1e-14)
        assert curvatures[i, 1, 1] == pytest.approx(expected[2], rel=1e-9, abs=1e-14 * n)


def graphs_with_no_isolated_vertex(n, weight):
    """ln Z by inclusion and exclusion."""
    with mpmath.workdps(600):
        edge = 1 + mpmath.exp(2 * weight)
        return mpmath.log(
            sum((-1) ** (n - k) * mpmath.binomial(n, k) * edge ** (k * (k - 1) // 2) for k in range(n + 1))
        )


def test_a_signed_plan_owns_up_to_cancellation():
    model = population(40, "F(p, p)\nF(x, y) => F(y, x).\n!F(x, x).\n-1 F(x, y)\nEXIST y F(x, y).")
    program = planned(model, patience=0)
    counted = Counted(program)
    objective = jax.jit(lambda potentials: counted.objective(None, potentials, np.zeros(len(program.copies))))
    assert program.signed
    for weight in (3.0, -1.0, -1.5, -1.7, -1.8, -2.0, -3.0, -10.0):
        values = model_values(model.with_weights(np.array([weight])))
        found = evaluate(program, values, Clock(60))
        truth = graphs_with_no_isolated_vertex(40, weight)
        assert_holds(found, truth)
        with jax.enable_x64(True):
            value = float(objective(program.forms @ values))
        assert value == pytest.approx(float(truth), rel=1e-6) or (weight < -1.7 and np.isnan(value))
        if weight >= -1.5:
            assert_exact(found, truth)
        if weight <= -3:
            assert found.below == np.inf and not found.accurate and np.isnan(value)


def test_a_log_sum_near_zero_keeps_its_relative_accuracy():
    found = evaluated(population(10**6, "F(p, p)\n-40 F(x, y)"))
    assert_holds(found, 10**12 * softplus(-40))
    assert found.above < 1e-12 * found.value


def test_a_log_sum_has_the_right_derivatives_at_a_tie():
    logs = np.array([1.0, 1.0, 0.5], np.float32)
    hessian = jax.jit(jax.hessian(functools.partial(LogSum((0,)).value, Backend(jnp, jax.lax.stop_gradient))))
    p = np.exp(logs - logsumexp(logs))
    assert np.asarray(hessian(logs)) == pytest.approx(np.diag(p) - np.outer(p, p), abs=1e-6)


def test_the_error_of_a_log_sum_holds_when_its_terms_are_far_off():
    rng = np.random.default_rng(0)
    logs = rng.normal(size=(200, 3)) * 10 ** rng.uniform(-3, 18, (200, 1))
    errors = 10 ** rng.uniform(-18, 4, logs.shape)
    found = LogSum((1,)).apply(NUMPY, Tracked(logs, errors))
    for row, sign in itertools.product(range(len(logs)), (-1, 1)):
        terms = [mpmath.exp(mpf(a) + sign * mpf(e)) for a, e in zip(logs[row], errors[row], strict=True)]
        assert abs(mpmath.log(sum(terms)) - found.value[row]) <= found.error[row] * (1 + 1e-9)


def test_multinomials_are_accurate_to_their_own_size():
    sizes = [0, 1, 2, 3, 50, 127, 128, 129, 1000, 10**5]
    counts = np.array(list(itertools.combinations_with_replacement(sizes, 3)), float)
    for row, found in zip(counts, log_multinomial(*counts.T), strict=True):
        truth = mpmath.loggamma(row.sum() + 1) - sum(mpmath.loggamma(count + 1) for count in row)
        assert abs(found - truth) <= 16 * ROUNDING * truth


@pytest.mark.parametrize("task", ["sum", "map"])
def test_weights_that_cancel(task):
    maximising = task == "map"
    best = (lambda weight: max(weight, 0)) if maximising else softplus
    # These cancel within one potential, which is summed exactly.
    assert_exact(
        evaluated(population(1000, "S(p)\n1e20 S(x)\n0.3 S(x)\n-1e20 S(x)"), task),
        1000 * best(mpf(0.3)),
    )
    # A mask is no part of the answer.
    masked = evaluated(population(1000, "S(p)\nT(p)\n-1e30 S(x) ^ T(y)\n0.3 S(x)\n-9 T(x)"), task)
    alone = [1000 * best(mpf(weight)) for weight in (0.3, -9)]
    assert_exact(masked, alone[0] if maximising else mpmath.log(sum(map(mpmath.exp, alone)) - 1))
    # These cancel between factors, and swamp the weight that decides T.
    lost = evaluated(population(1000, "S(p)\nT(p)\nS(x).\n1e17 T(x)\n0.3 T(x)\n-1e17 T(x) ^ S(x)"), task)
    assert_holds(lost, 1000 * best(mpf(0.3)))
    assert not lost.accurate and masked.accurate != maximising


def test_marginals_stay_accurate_beside_a_huge_ln_z():
    model = population(10**6, "S(p)\nT(p, p, p)\n1.3 S(x)\n0.5 T(x, y, z)")
    found = evaluated(model)
    assert_exact(found, 10**6 * softplus(1.3) + 10**18 * softplus(0.5))
    assert found.accurate and marginals_of(model, planned(model))["S(1)"] == pytest.approx(
        expit(1.3), abs=1e-12
    )


def test_a_million_smokers_are_exact():
    n = 10**6
    rules = f"S(p)\nC(p)\nF(p, p)\n1.5 S(x) => C(x)\n-2 F(x, y)\n{4 / n} F(x, y) ^ S(x) => S(y)"
    found = evaluated(population(n, rules))
    k, ways = choose(n)
    kept = mpf(4 / n) + softplus(-2)  # a pair's log weight, unless a smoker points to a non-smoker
    broken = mpmath.log(mpmath.exp(4 / n) + mpmath.exp(-2))
    scores = (
        ways + k * float(softplus(1.5)) + (n - k) * (1.5 + np.log(2)) + k * (n - k) * float(broken - kept)
    )
    assert_exact(found, n**2 * kept + logsumexp(scores))
    assert found.accurate


def test_a_counting_constraint_on_a_million_watches_the_clock():
    n, k = 10**6, 333_333
    model = population(n, f"S(p)\n#x[S(x)] = {k}.\n-25 S(x)")
    program, values = planned(model), model_values(model)
    assert_exact(evaluate(program, values, Clock(60)), mpmath.log(mpmath.binomial(n, k)) - 25 * k)
    with pytest.raises(OutOfTime):
        evaluate(program, values, Clock(5, now=itertools.count().__next__))
    with pytest.raises(OutOfTime):
        plan(model._theory, len(values), "sum", None, Clock(0))


def test_too_many_formulas_are_refused_before_any_is_lifted():
    theory = population(2, "S(p)\n1 S(x)")._theory
    refusal = plan(replace(theory, formulas=theory.formulas * 24_000), 24_001, "sum", None, Clock(0))
    assert "formulas" in refusal.reason


def test_planning_and_evaluating_load_no_jax():
    code = "import sys, lifted_jax._lift.counting.evaluation; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_ground_methods_take_counting_terms(seed):
    case = next(c for c in (enumerated_case("counting", 50 * seed + i) for i in range(50)) if "#" in c.text)
    world = {name: int(values[0]) for name, values in case.values.items()}
    assert float(lj.score(case.model, world)) == pytest.approx(case.scores[0], abs=1e-4), case.text
    for result in itertools.islice(lj.anytime(case.model, [lj.WMB(), lj.GDD()][seed % 2]), 4):
        assert result.lower - 1e-8 <= case.value() <= result.upper + 1e-8, case.text
    assert lj.infer(case.model, lj.Exact()).upper == pytest.approx(case.value(), abs=1e-7), case.text


def test_symmetric_relations_and_quantifiers_at_scale():
    n, (k, ways) = 400, choose(400)
    text = people(n) + "F(person, person)\nF(x, y) => F(y, x).\n!F(x, x).\n-2 F(x, y)\nEXIST y F(x, y)."
    terms = ways + (n - k) * (n - k - 1) / 2 * np.log1p(np.exp(-4))  # graphs with k people isolated
    assert lj.infer(lj.MLN.parse(text), lj.Exact()).upper == pytest.approx(
        logsumexp(terms, b=(-1.0) ** k), abs=1e-8
    )


def test_a_counting_term_with_a_free_variable_and_one_over_pairs():
    n = 300
    declared = people(n) + "Knows(person, person)\nFame(person)\n-3 Knows(x, y)\n"
    model = lj.MLN.parse(declared + "Fame(y) <=> #x[x != y ^ Knows(x, y)] >= 20.", query="Fame")
    p = 1 / (1 + np.exp(3))
    assert lj.infer(model, lj.Exact()).marginals["Fame(P7)"] == pytest.approx(binom.sf(19, n - 1, p))
    result = lj.infer(lj.MLN.parse(declared + "#x, y[x != y ^ Knows(x, y)] < 4200."), lj.Exact())
    free = n * n * np.log1p(np.exp(-3)) + n * np.log(2)
    assert result.upper == pytest.approx(free + binom.logcdf(4199, n * (n - 1), p))


@pytest.mark.parametrize("least", [2, 5])
def test_counts_past_the_last_edge_are_merged_across_orbits(least):
    rules = f"K(person, person)\nB(person)\n-4 K(x, y)\n1 B(y) ^ K(x, y)\n#y[K(x, y)] >= {least}.\n"
    evidence = "".join(f"B(P{i})\n" for i in range(40))
    model = lj.MLN.parse(people(100) + rules + evidence, query="K")
    found = evaluate(planned(model), model_values(model), Clock(60))
    (j, ways_j), (k, ways_k) = choose(40), choose(60)
    weights = np.add.outer(ways_j - 3 * j, ways_k - 4 * k)
    assert found.value == pytest.approx(100 * logsumexp(weights[np.add.outer(j, k) >= least]), abs=1e-8)


def test_a_table_over_an_atom_and_a_count():
    table, (k, ways) = np.random.default_rng(0).normal(size=(2, 6)), choose(40)
    table[0, 2] = -np.inf
    model = lj.MLN.parse(people(40) + "A(person)\nFull\n-2 A(x)").with_table(["Full", "#x[A(x)]"], table)
    assert lj.infer(model, lj.Exact()).upper == pytest.approx(
        logsumexp(table[:, np.minimum(k, 5)] + ways - 2 * k)
    )


def test_the_posters_examples_grow_as_it_claims():
    def cost(model):
        return planned(model).cost

    examples = lj.examples
    assert cost(examples.workshop_series(100)) == cost(examples.workshop_series(10_000))
    assert cost(examples.competing_workshops(10_000, 50)) == cost(examples.competing_workshops(1000, 50))
    assert cost(examples.workshop_attributes(2000, 100)) < 4.4 * cost(examples.workshop_attributes(1000, 50))
    p = [0.5, 1 / (1 + np.exp(-0.02))]
    hot = np.exp([1000 * np.log(2), 1000 * np.log1p(np.exp(0.02)) - 10] - np.log(2) * np.full(2, 1000))
    assert lj.infer(examples.overflow(), lj.Exact()).marginals["Overflow"] == pytest.approx(
        hot @ binom.sf(520, 1000, p) / hot.sum()
    )


def test_log_partition_and_learning_use_the_plan():
    n, (k, ways) = 2000, choose(2000)
    model = lj.MLN.parse(people(n) + "S(person)\n-0.5 S(x)\n0.0001 S(x) ^ S(y)")
    structure, scores = lj.structure(model, lj.Exact()), ways - 0.5 * k + 1e-4 * k**2
    value, slope = jax.value_and_grad(lambda w: lj.log_partition(model.with_weights(w), structure))(
        model.weights
    )
    p = np.exp(scores - logsumexp(scores))
    assert structure.side == "exact" and [value, *slope] == pytest.approx(
        [logsumexp(scores), p @ k, p @ k**2], rel=1e-5
    )
    sizes = [800, 850, 770, 840]
    fitted = lj.learn(
        model, [{"S": np.arange(n) < size} for size in sizes], query="S", method=lj.Exact(), prior=np.inf
    )
    p = np.exp((scores := ways + fitted.weights @ [k, k**2]) - logsumexp(scores))
    assert [p @ k, p @ k**2] == pytest.approx([np.mean(sizes), np.mean(np.square(sizes))], rel=1e-5)


def test_repeated_groups_and_symmetric_trees_are_solved_once():
    rules = "*Near(person, person)\nA(person)\n0.4 A(x)\n-0.3 Near(x, y) ^ A(x) ^ A(y)"

    def solve(count, pairs):
        return lj.infer(lj.MLN.parse(people(count) + rules).with_evidence("Near", true=pairs), lj.Exact())

    group, shuffle = np.array([(0, 1), (1, 2), (2, 0), (2, 3)]), np.random.default_rng(0).permutation(8000)
    one, many = (
        solve(4, group),
        solve(8000, shuffle[(group + 4 * np.arange(2000)[:, None, None]).reshape(-1, 2)]),
    )
    assert many.upper == pytest.approx(2000 * one.upper) and many.trace[-1].cost < 100
    assert many.marginals["A"][shuffle[-4:]] == pytest.approx(one.marginals["A"])
    tree, message = solve(8191, [(i, (i - 1) // 2) for i in range(1, 8191)]), np.array([0, 0.4])
    for _ in range(12):
        message = [0, 0.4] + 2 * np.logaddexp(message[0], message[1] - np.array([0, 0.3]))
    assert tree.upper == pytest.approx(logsumexp(message)) and tree.trace[-1].cost < 100


def test_where_lifting_stops_the_formula_is_named():
    model = lj.MLN.parse(people(500) + "F(person, person)\n-1 F(x, y)\n0.1 F(x, y) ^ F(y, z) => F(x, z)")
    with pytest.raises(
        lj.InputError,
        match=r":4: lifted elimination stops at the formula 'F\(x, y\) \^ F\(y, z\).*method=.wmb",
    ):
        lj.infer(model, lj.Exact())


@pytest.mark.parametrize(
    "folder", ["alchemy2_lifted", "smokers", "smokers_synthetic", "smokers_transitive", "forclift_small"]
)
def test_published_exact_answers(shared, folder):
    folder = shared / "data/mln" / folder
    for known in json.loads((folder / "reference.json").read_text()):
        if known["model"].endswith(".mln"):
            files = folder / known["model"], known.get("evidence") and folder / known["evidence"]
            result = lj.infer(lj.read(*files, closed=known.get("closed_world", ())), lj.Exact())
            assert result.upper == pytest.approx(known["ln_Z"], abs=1e-6), known["model"]


@pytest.mark.parametrize("model", [lj.examples.overflow(), lj.examples.smokers(26)], ids=["count", "dense"])
@pytest.mark.parametrize("method", [lj.Exact(), lj.Auto()], ids=["exact", "auto"])
def test_few_groundings_are_still_counted_where_elimination_is_slow(model, method):
    result = lj.infer(model, method)
    assert result.exact and result.trace[-1].cost < 10**6
