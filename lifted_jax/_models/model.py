"""What the two kinds of model have in common."""

from typing import Any

import numpy as np

from lifted_jax._arrays import Floats, join
from lifted_jax._errors import InputError, argument
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._models.mln import MLN

Model = MLN | FactorGraph


def model_values(model: Model) -> Floats:
    """The model's real numbers as one vector, and last -inf, for hard constraints.

    Every potential of every structure is a linear form in this vector.
    """
    return join([*(np.asarray(part) for part in model._parts()), np.array(-np.inf)], np.float64)


def has_constraints(model: Model) -> bool:
    """Whether a hard formula or a zero rules out any world."""
    hard = isinstance(model, MLN) and any(formula.hard for formula in model._theory.formulas)
    return hard or bool((model_values(model)[:-1] == -np.inf).any())


def shape_of(model: Model) -> Any:
    """A key that is equal for models that one structure serves."""
    if isinstance(model, MLN):
        return model._theory.fingerprint
    return model._sizes, model._observed, [f._scopes for f in model.factors], [t.shape for t in model.tables]


def check_model(model: Any, *, weighted: bool = True) -> None:
    if not isinstance(model, Model):
        raise InputError(f"the model must be an MLN or a FactorGraph, not {type(model).__name__}; see read()")
    rules = model._theory.rules if weighted and isinstance(model, MLN) else ()
    if rule := next((rule for rule in rules if rule.weight is None), None):
        learn = "lifted-jax learn" if argument("model").startswith("-") else "lj.learn"
        advice = f"put a weight before it or, if it is hard, a period after it; or use {learn}"
        raise InputError(f"the formula {rule.text!r} has no weight; {advice}", rule.place)


def value_count(model: Model) -> int:
    return sum(part.size for part in model._parts()) + 1
