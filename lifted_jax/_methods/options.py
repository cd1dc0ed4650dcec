"""The options that methods share. This module loads no JAX, so the command can list them."""

from typing import Any

from lifted_jax._errors import InputError, shown

RULES = ("objective", "size", "random", "full")
SCHEDULES = ("gain", "thesis")
OBJECTIVES = ("auto", "bound", "bethe", "pseudo")  # of learning


def check_rule(split: str) -> None:
    if split not in RULES:
        raise InputError(f"unknown split rule {shown(split)}; choose one of {', '.join(RULES)}")


def check_optimizer(optimizer: Any) -> None:
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise InputError("the optimizer must be an Optax transformation, such as optax.adam(0.1)")
