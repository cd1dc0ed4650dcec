"""Which estimate of ln Z a run reports."""

import functools
import math

import pytest

from lifted_jax._solve.bounds import Bounds, Estimate, merge

BETHE = Estimate(50.0, "bp")


def guess(*estimates, probable=None):
    first = Bounds(0.0, 100.0, probable=probable)
    return functools.reduce(merge, (Bounds(estimate=each) for each in estimates), first).best_guess


@pytest.mark.parametrize("step", [1, -1])
def test_the_least_measured_error_wins_in_any_order(step):
    rough, fine = Estimate(70.0, "beam", 4.0), Estimate(72.0, "tempered", 3.0)
    assert guess(*[BETHE, rough, fine][::step]) == fine


def test_an_estimate_that_passes_a_rough_test_stands_with_that_error():
    assert guess(BETHE).error == math.inf
    assert guess(BETHE, Estimate(53.0, "beam", 4.0)) == Estimate(50.0, "bp", 5.0)
    assert guess(BETHE, Estimate(53.0, "beam", 4.0), Estimate(53.0, "beam", 1.0)).source == "beam"


def test_a_source_can_take_back_its_claim():
    other = Estimate(60.0, "beam", 1.0)
    assert guess(other, Estimate(70.0, "tempered", 0.1), Estimate(65.0, "tempered", 2.0)) == other


def test_of_untested_estimates_the_highest_wins_unless_it_is_refuted():
    assert guess(Estimate(20.0, "beam"), BETHE, Estimate(0.0, "mean-field")) == BETHE
    assert guess(Estimate(20.0, "beam"), Estimate(110.0, "bp")).source == "beam"


def test_the_estimate_lies_in_the_confidence_interval():
    assert guess(BETHE, probable=(60.0, 120.0)).value == 60.0
    assert guess(Estimate(50.0, "beam", 0.1), probable=(60.0, 120.0)) == Estimate(60.0, "beam", 20.0)
