"""The mean of several searches. With few facts, which rules one search keeps is much a matter of chance."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from lifted_jax._discover.records import Body, Found, Rule
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning


def averaged(run: Callable[[float, int], Found], seconds: float, seed: int) -> Found:
    """Runs a search, given its seconds and its seed. One that ends early is repeated, on other held-out facts."""
    clock = Clock(seconds)
    runs = [run(seconds, seed)]
    if clock.elapsed < tuning.QUICK_SEARCH * seconds:
        for own in np.random.SeedSequence(seed).generate_state(tuning.SEARCHES - 1).tolist():
            if (
                clock.remaining > seconds / 2
                and (found := run(seconds / 2, own)).searched >= runs[0].searched
            ):
                runs.append(found)
    return runs[0]._replace(rules=mean_rules([found.rules for found in runs]))


def mean_rules(runs: Sequence[Sequence[Rule]]) -> list[Rule]:
    """The rules whose log-odds are the mean of the runs'. Within a target, they go by their mean reciprocal rank."""
    weights: dict[int, dict[Body | None, float]] = defaultdict(lambda: defaultdict(float))
    merits: dict[tuple[int, Body | None], float] = defaultdict(float)
    for rules in runs:
        ranks: dict[int, int] = defaultdict(int)
        for target, body, weight in rules:
            ranks[target] += 1
            weights[target][body] += weight / len(runs)
            merits[target, body] += 1 / ranks[target]
    return [
        Rule(target, body, own[body])
        for target, own in weights.items()
        for body in sorted(own, key=lambda body, target=target: -merits[target, body])
    ]
