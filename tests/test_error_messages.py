"""No message advises the method in use, or shows an internal object."""

import re

import jax.numpy as jnp
import numpy as np
import pytest

import lifted_jax as lj
from lifted_jax import _limits
from lifted_jax._errors import Refusal, combined, shown

TRIANGLES = "p = {1, ..., 16}\nK(p, p)\n0.1 K(x, y) ^ K(y, z) ^ x < z => K(x, z)"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (np.float64(0.5), "0.5"),
        (np.str_("a"), "'a'"),
        (jnp.array(3), "3"),
        ({"P": np.True_, "Q": (None, np.int8(1))}, "{'P': True, 'Q': (None, 1)}"),
        (list(range(100)), "[0, 1, 2, 3, 4, 5, ...]"),
        (np.zeros(3), "an array"),
        (lj.GDD, "the class GDD"),
        (object(), "an object"),
    ],
    ids=lambda _: "",
)
def test_a_value_is_shown_as_it_would_be_typed(value, text):
    assert shown(value) == text


@pytest.mark.parametrize("value", [np.str_("z"), np.int64(-7), object(), lj.GDD], ids=lambda _: "")
@pytest.mark.parametrize("name", ["method", "task", "until", "seed", "gap", "max_entries", "resume"])
def test_a_wrong_argument_shows_no_internal_object(smokers, name, value):
    with pytest.raises(lj.InputError) as caught:
        lj.infer(smokers, **{name: value})
    assert not re.search(r"np\.|object at|<class|--", str(caught.value))


@pytest.mark.parametrize("method", ["auto", "wmb", "gdd", "search", "bp", "mean-field", "spectral"])
def test_a_refusal_does_not_advise_the_method_in_use(monkeypatch, method):
    monkeypatch.setattr(_limits, "GROUNDINGS", 50)
    with pytest.raises(lj.InputError, match="limit is 50") as caught:
        lj.infer(lj.MLN.parse(TRIANGLES), method)
    assert f'"{"wmb" if method == "auto" else method}"' not in str(caught.value)


def test_a_refusal_keeps_its_own_advice_where_no_method_would_help():
    refusals = [Refusal("too wide"), Refusal("too large; close a predicate")]
    assert combined(refusals, "wmb").reason == "too wide; and too large; close a predicate"
