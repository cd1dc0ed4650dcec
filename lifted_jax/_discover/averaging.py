"""The mean of several searches. With few facts, which rules one search keeps is much a matter of chance."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from lifted_jax._discover.records import Body, Degree, Found, Paths, Relation, Rule, Target
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning


def averaged(
    run: Callable[[Sequence[Target], float, int], Found],
    relations: Sequence[Relation],
    targets: Sequence[Target],
    seconds: float,
    seed: int,
) -> Found:
    """Runs a search, given its targets, seconds and seed. If it ends early, small targets get more searches."""
    clock = Clock(seconds)
    first = run(targets, seconds, seed)
    small = [own for own in targets if len(relations[own.relation].pairs) <= tuning.MOST_AVERAGED_FACTS]
    runs = [first.rules]
    if small and clock.elapsed < tuning.QUICK_SEARCH * seconds:
        for own in np.random.SeedSequence(seed).generate_state(tuning.SEARCHES - 1).tolist():
            if clock.remaining > seconds / 2 and (found := run(small, seconds / 2, own)).searched == len(
                small
            ):
                runs.append(found.rules)
    return first._replace(rules=mean_rules(runs))


def _tier(body: Body | None, weight: float) -> int:
    """Orders a head's rules for a reader: the base rate, reasons for a fact, longer ones, and then corrections."""
    if body is None:
        return 0
    if weight < 0 or isinstance(body, Degree):
        return 3
    return 2 if isinstance(body, Paths) and len(body.steps) > 2 else 1


def mean_rules(runs: Sequence[Sequence[Rule]]) -> list[Rule]:
    """The rules whose log-odds are the mean over the runs that have their target.

    Within a tier, they go by their mean reciprocal rank.
    """
    weights: dict[int, dict[Body | None, float]] = defaultdict(lambda: defaultdict(float))
    merits: dict[tuple[int, Body | None], float] = defaultdict(float)
    times: dict[int, int] = defaultdict(int)
    for rules in runs:
        ranks: dict[int, int] = defaultdict(int)
        for target, body, weight in rules:
            times[target] += not ranks[target]
            ranks[target] += 1
            weights[target][body] += weight
            merits[target, body] += 1 / ranks[target]
    means = [
        [Rule(target, body, weight / times[target]) for body, weight in own.items()]
        for target, own in weights.items()
    ]
    return [
        rule
        for own in means
        for rule in sorted(own, key=lambda rule: (_tier(rule.body, rule.weight), -merits[rule[:2]]))
    ]
