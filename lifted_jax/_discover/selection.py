"""Stepwise logistic regression: the rules of one target under a falling penalty on their number.

The bodies read listed facts alone, so pseudo-likelihood is the likelihood of a logistic regression. Its shape changes
with every round and a round takes milliseconds, so it runs on the host.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from lifted_jax._discover.candidates import Candidates
from lifted_jax._discover.examples import Examples
from lifted_jax._discover.records import Body
from lifted_jax._solve import tuning


class Fit(NamedTuple):
    """The rules that one penalty keeps, with weights that are fitted to all the examples."""

    penalty: float
    held_out: (
        float  # The nats that held-out examples gained over the unit clause, before they joined the fit.
    )
    terms: list[tuple[Body | None, float]]


def _gram(values: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    scaled = values * np.sqrt(curvatures)
    gram = (scaled @ scaled.T).astype(float)
    # Single precision can leave equal rows a little short of positive definite.
    return gram + np.diag(1e-5 * gram.diagonal())


class Regression:
    """A logistic regression with a Gaussian prior, whose first feature is the constant."""

    def __init__(self, true: np.ndarray, weights: np.ndarray, log_odds: float) -> None:
        self.true, self.example_weights = true.astype(np.float32), weights.astype(np.float32)
        self.values = np.ones((1, len(true)), np.float32)
        self.weights = np.array([log_odds])
        self.chosen = np.zeros(0, np.int64)
        self.hessian = np.ones((1, 1))

    def _precisions(self, count: int) -> np.ndarray:
        return np.r_[1e-3, np.full(count - 1, tuning.RULE_PRECISION)]

    def log_odds(self, weights: np.ndarray) -> np.ndarray:
        return weights.astype(np.float32) @ self.values

    def loss(
        self, log_odds: np.ndarray, example_weights: np.ndarray, most: np.ndarray | None = None
    ) -> float:
        """Gives the negative log-likelihood, of which each example may be given a greatest part."""
        against = log_odds * (1 - 2 * self.true)
        losses = np.maximum(against, 0) + np.log1p(np.exp(-np.minimum(np.abs(against), 60)))
        return float(np.sum(np.clip(example_weights * losses, None, most), dtype=float))

    def derivatives(self, log_odds: np.ndarray, example_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Gives each example's residual and curvature."""
        p = expit(log_odds.clip(-40, 40))
        return example_weights * (self.true - p), example_weights * p * (1 - p)

    def optimum(self, example_weights: np.ndarray, tolerance: float) -> np.ndarray:
        """Takes Newton's steps from the present weights, until one promises fewer nats than the tolerance."""
        weights, precisions = self.weights, self._precisions(len(self.weights))
        log_odds = self.log_odds(weights)
        loss = self.loss(log_odds, example_weights) + precisions @ weights**2 / 2
        for _ in range(tuning.NEWTON_STEPS):
            residuals, curvatures = self.derivatives(log_odds, example_weights)
            slopes = self.values @ residuals - precisions * weights
            self.hessian = _gram(self.values, curvatures) + np.diag(precisions)
            # Where facts are rare, a new rule has a steep slope and no curvature yet. This damping bounds its
            # step, and vanishes at the optimum.
            damping = np.maximum(np.abs(slopes) / tuning.LONGEST_WEIGHT_STEP - self.hessian.diagonal(), 0)
            step = np.linalg.solve(self.hessian + np.diag(damping), slopes)
            change = self.log_odds(step)
            for length in 0.5 ** np.arange(12):
                moved, trial = log_odds + np.float32(length) * change, weights + length * step
                if (new := self.loss(moved, example_weights) + precisions @ trial**2 / 2) <= loss:
                    weights, log_odds, loss = trial, moved, new
                    break
            else:
                break
            if slopes @ step / 2 < tolerance:
                break
        return weights

    def grow(self, candidates: Candidates, penalty: float) -> int:
        """Adds the candidates whose slope squared over twice the curvature beats the penalty, and counts them."""
        residuals, curvatures = self.derivatives(self.log_odds(self.weights), self.example_weights)
        # Half is the observed information. That keeps the score near the true gain where facts are rare, and
        # discounts a slope that rests on a few heavily weighted examples.
        curvatures = (curvatures + residuals**2) / 2
        slopes, bends = candidates.moments(residuals, curvatures)
        scores = slopes**2 / (bends + tuning.RULE_PRECISION)
        scores[self.chosen] = 0
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
        families = candidates.families
        # Another threshold of a chosen count looks weak alone, since it overlaps the chosen one.
        kin = np.isin(families[order], families[self.chosen])
        listed = np.r_[order[~kin][: tuning.SHORTLIST], order[kin][: tuning.SHORTLIST // 2]]
        values, size = np.concatenate([self.values, candidates.values(listed)]), len(self.weights)
        gram = _gram(values, curvatures) + np.diag(self._precisions(len(values)))
        # What the chosen rules can take over is projected out of each candidate's curvature.
        rest = gram[size:, size:] - gram[size:, :size] @ np.linalg.solve(
            gram[:size, :size], gram[:size, size:]
        )
        slopes, added = slopes[listed].astype(float), []
        for _ in range(min(tuning.RULES_A_ROUND, tuning.MOST_RULES - len(self.chosen), len(listed))):
            bends = np.maximum(rest.diagonal(), tuning.RULE_PRECISION)
            gains = slopes**2 / (2 * bends)
            gains[added] = 0
            if gains[best := int(gains.argmax())] <= penalty:
                break
            added.append(best)
            shares = rest[best] / bends[best]
            slopes, rest = slopes - shares * slopes[best], rest - np.outer(shares, rest[best])
        self.chosen = np.r_[self.chosen, listed[added]]
        self.values = values[np.r_[:size, size + np.array(added, int)]]
        self.weights = np.r_[self.weights, np.zeros(len(added))]
        return len(added)

    def prune(self, penalty: float) -> bool:
        """Drops rules one by one while Wald's test says that one gains less than the penalty."""
        covariance, weights = np.linalg.inv(self.hessian), self.weights
        kept = np.ones(len(weights), bool)
        while kept[1:].any():
            live = np.flatnonzero(kept)[1:]
            gains = weights[live] ** 2 / (2 * covariance.diagonal()[live])
            if gains.min() >= penalty:
                break
            worst = live[gains.argmin()]
            shares = covariance[worst] / covariance[worst, worst]
            weights = weights - shares * weights[worst]
            covariance = covariance - np.outer(shares, covariance[worst])
            kept[worst] = False
        if kept.all():
            return False
        self.chosen, self.values, self.weights = self.chosen[kept[1:]], self.values[kept], weights[kept]
        return True


def fit_path(
    examples: Examples,
    candidates: Candidates,
    log_odds: float,
    rng: np.random.Generator,
    used: Callable[[], float],
) -> list[Fit]:
    """Fits the rules under ever smaller penalties. `used` gives the share of the target's time that has passed."""
    everything = examples.weights.astype(np.float32)
    held = np.zeros(len(everything), bool)
    for group in np.flatnonzero(examples.true), np.flatnonzero(~examples.true):
        held[rng.permutation(group)[: int(len(group) * tuning.HELD_OUT_SHARE)]] = True
    model = Regression(examples.true, everything * ~held, log_odds)
    model.weights = model.optimum(model.example_weights, 0.01)
    most = np.where(examples.true, np.inf, tuning.WORST_HELD_OUT_LOSS)
    baseline = model.loss(model.log_odds(model.weights), everything * held, most)
    facts = int(examples.true.sum())
    penalties = [p for p in tuning.RULE_PENALTIES if p <= max(min(facts, len(held) - facts) / 8, 8)]
    path: list[Fit] = []
    for number, penalty in enumerate(penalties):
        if penalty > tuning.HURRIED_PENALTY and used() > tuning.HURRIED_SHARE:
            continue
        if penalty in tuning.PROPOSING_PENALTIES or (number == 0 and candidates.has_conditions):
            residuals, _ = model.derivatives(model.log_odds(model.weights), model.example_weights)
            until = min(used() + tuning.PROPOSING_SHARE, 1 - tuning.PROPOSING_SHARE)
            if used() < until and residuals.any():
                candidates.extend(residuals, lambda until=until: used() > until)
        for _ in range(tuning.ROUNDS_A_PENALTY):
            added = model.grow(candidates, penalty)
            if added:
                model.weights = model.optimum(model.example_weights, penalty / 4)
                if model.prune(penalty / 2):
                    model.weights = model.optimum(model.example_weights, penalty / 4)
            if added < tuning.RULES_A_ROUND // 2 or used() > 1:
                break
        gain = baseline - model.loss(model.log_odds(model.weights), everything * held, most)
        last = used() > 1 or penalty == penalties[-1] or len(model.chosen) >= tuning.MOST_RULES
        if last or penalty <= tuning.LARGEST_FINAL_PENALTY:
            weights = model.optimum(everything, 0.5)
            bodies = [None, *map(candidates.body, model.chosen.tolist())]
            order = np.argsort(-np.abs(weights * (model.values @ model.true))[1:], kind="stable") + 1
            path.append(Fit(penalty, gain, [(bodies[k], float(weights[k])) for k in (0, *order)]))
        if last:
            break
    return path
