"""The mean-field bound on ln Z of a count model, from the means and variances of the counts.

A product distribution q cannot keep a quota, so the groups with entries of their own stay exact. With T their
score, less log q and plus the fields, and Q the rest, the reverse Hölder inequality gives for any p > 1

    ln Z ≥ p ln E exp(T / p) - (p - 1) ln E exp(-Q / (p - 1)).

A forest bounds the first term. If no variable i moves Q by more than d_i, McDiarmid's inequality puts the
second above E Q - Σ d_i² / (8 (p - 1)). The best p loses only about the square root of the population.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from lifted_jax._numerics import is_log_zero
from lifted_jax._objectives.counts.choices import BySlot, ByVariable, Chosen
from lifted_jax._objectives.counts.forest import BELOW, Fields, log_partition
from lifted_jax._objectives.counts.levels import Forest
from lifted_jax._objectives.counts.network import ByGroup, CountNetwork, CountNumbers
from lifted_jax._objectives.counts.upper import Bound
from lifted_jax._objectives.summation import accurate_sum

_CERTAIN = 1e3  # log odds at which the other state's probability is exactly 0
_EXPONENT_RANGE = 8.0  # on the log of p - 1 about its start, so that the optimiser cannot run away


class LowerParameters(eqx.Module):
    """The log odds of the binary variables, the shifts of the slots, and the log of p - 1 about its start."""

    logits: ByVariable
    shifts: BySlot
    exponent: Float[Array, ""]


def _expected(
    network: CountNetwork, numbers: CountNumbers, means: ByGroup, variances: ByGroup
) -> list[Array]:
    """Lower bounds on the expectations of square × count × (count - size), and of the products."""
    # A group of several states has less variance than its slots together.
    sure = network.binary | (numbers.squares < 0)
    squares = numbers.squares * (means * (means - network.sizes) + sure * variances)
    groups = network.product_groups
    covariances = network.product_overlaps * variances[groups].mean(0)
    return [squares, numbers.products * means[groups].prod(0) - abs(numbers.products) * covariances]


def _influence(network: CountNetwork, numbers: CountNumbers) -> ByVariable:
    """The most that each binary variable can move the squares, the products and the links."""
    groups = network.product_groups
    by_group = abs(numbers.squares) * network.sizes
    by_group = by_group.at[groups].add(abs(numbers.products) * network.sizes[groups[::-1]])
    influence = network.spread(by_group)[: network.variables]
    for links, tables in zip(network.links, numbers.links, strict=True):
        influence = influence.at[links.scopes].add(jnp.ptp(tables.reshape(-1, tables.shape[-1]), axis=0))
    return influence


def _log_q(logits: ByVariable, fields: Fields) -> Fields:
    never, always = is_log_zero(fields[::-1])
    logits = jnp.where(never, -_CERTAIN, jnp.where(always, _CERTAIN, logits))
    return jax.nn.log_sigmoid(jnp.stack([-logits, logits]))


def bound(at: LowerParameters, network: CountNetwork, forest: Forest | None, numbers: CountNumbers) -> Bound:
    """The lower bound at these parameters.

    The forest must hold every group with entries of its own. Its `shifts` are those of q.
    """
    of_variables, of_slots = jnp.split(
        network.spread(numbers.slopes + numbers.squares * network.sizes), [network.variables]
    )
    fields = numbers.fields.at[1].add(of_variables)
    log_q = _log_q(at.logits, fields)
    q = jnp.exp(log_q)
    chosen = Chosen.of(network.choices, numbers.listed, at.shifts)
    picked = chosen.moment(1)
    means = network.counted(jnp.append(q[1], picked))
    variances = network.counted(jnp.append(q.prod(0), picked - chosen.moment(2)))

    terms = [numbers.constant, chosen.log_totals, (numbers.slots + of_slots - at.shifts) * picked]
    terms += _expected(network, numbers, means, variances)
    for links, tables in zip(network.links, numbers.links, strict=True):
        for scope in links.scopes:
            tables = q[0, scope] * tables[0] + q[1, scope] * tables[1]
        terms.append(tables)
    alone = network.copies * (q * (fields - log_q)).sum(0)
    magnitude = 2 * numbers.magnitude + 2 * len(network.choices.cell) * abs(at.shifts).max(initial=0.0)
    if forest is not None:
        slack = (_influence(network, numbers) ** 2).sum() / 8
        excess = jnp.sqrt(slack + 1e-12) * jnp.exp(_EXPONENT_RANGE * jnp.tanh(at.exponent / _EXPONENT_RANGE))
        p = 1 + excess
        kept = log_partition(forest, log_q + (fields - log_q) / p, numbers.entries / p, [BELOW])[0]
        terms += [p * kept, -slack / excess]
        alone = alone.at[forest.leaves].set(0.0)
        magnitude += p * (1 + abs(log_q[1] - log_q[0]))[forest.leaves].sum() + slack / excess
    value = accurate_sum(jnp.concatenate([jnp.ravel(term) for term in (*terms, alone)]))
    return Bound(value, chosen.condition * magnitude, jnp.append(at.logits, at.shifts))
