"""The claim on the time that a solver's last step earns it."""

import pytest

from lifted_jax._solve.bounds import Bounds, Estimate
from lifted_jax._solve.first_interval import FirstInterval
from lifted_jax._solve.portfolio import Member, _credited

RUN = Bounds(0.0, 100.0)


def weight(uppers, before=RUN, after=RUN, task="sum", **credit):
    """After a step each second, with these upper bounds of its own."""
    member = Member(FirstInterval(name="beam"), history=tuple(enumerate(uppers, 1)), **credit)
    return _credited(member, before, after, task).weight


def estimated(error):
    return Bounds(0.0, 100.0, estimate=Estimate(50.0, "beam", error))


def test_an_answer_earns_most_and_no_gain_least():
    assert weight([100, 100], estimated(0.2), estimated(0.1)) == 3
    assert weight([100, 100], estimated(0.2), estimated(0.04)) == 1 / 3
    assert weight([100, 100], after=Bounds(1.0, 100.0), task="map") == 3
    assert weight([100, 90], after=Bounds(0.0, 90.0)) == 1
    assert weight([100, 100]) == pytest.approx(1 / 3)


def test_an_accurate_estimate_gives_up_what_it_earned():
    assert weight([100, 100], estimated(0.1), estimated(0.1), answered=1.0) == 3
    assert weight([100, 100], estimated(0.1), estimated(1e-4), answered=1.0) == pytest.approx(1 / 3)


def test_only_the_best_estimate_earns_time():
    rival = Bounds(0.0, 100.0, estimate=Estimate(50.0, "tempering", 0.1))
    assert weight([100, 100], rival, rival, answered=1.0) == pytest.approx(1 / 3)


def test_a_bound_earns_time_while_it_catches_up():
    assert weight([700, 160]) == 1
    assert weight([700, 690]) == pytest.approx(1 / 3)
    assert weight([700, 160], task="map") == pytest.approx(1 / 3)  # there the assignment comes first
