"""Contracts a model with each boundary held as a matrix product state of limited bond dimension.

Let f_k be the compressed sum over all that lies before level k, g_k that over all after it, and T_k the transfer
into level k. Then

    ln Z ≈ Σ_k ln ⟨g_k, T_k f_(k-1)⟩ − Σ_k ln ⟨g_k, f_k⟩

is stationary in every f and g, so its error is of second order in what the truncations discard.

It runs in NumPy: nearly all its time is LAPACK's, on small matrices whose ranks are known only as it goes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
from scipy.linalg import get_lapack_funcs

from lifted_jax._arrays import Floats, join
from lifted_jax._methods.compressed.transfers import Transfer, Transfers
from lifted_jax._runtime.clock import Clock

_NOISE = 1e-15  # Singular values below this part of the largest are rounding.
_EXACT_BONDS = 4  # Up to this many times the bond, a QR decomposition is quicker than an early truncation.
_EARLY_BONDS = 2  # An early truncation is blind to the factors ahead, so it keeps this many times the bond.

_gesdd, _gesvd, _geqrf, _orgqr = cast(
    Any, get_lapack_funcs(("gesdd", "gesvd", "geqrf", "orgqr"), dtype=np.float64)
)  # NumPy's wrappers cost as much as a small decomposition

Boundary = list[Floats]  # by site: its left bond, its variable's states and its right bond


class Lost(Exception):
    """The truncations have left no weight."""


def _log(weight: float) -> float:
    """The log of a magnitude. A wrong sign comes with a large discarded weight, which tells of it."""
    if not 0 < abs(weight) < math.inf:
        raise Lost
    return math.log(abs(weight))


def _passed(
    transfer: Transfer, old: Boundary, give: Callable[[Floats], Floats], clock: Clock
) -> tuple[float, Floats]:
    """Carries a tensor along a transfer, and returns the log of its scale and the column that is left.

    At each new site, `give` maps a tensor by bond, state and all the rest to a matrix by next bond and the rest.
    """
    tensor, sites, scale = np.ones((1, 1)), iter(old), 0.0
    for is_old, tables, summed, given in transfer:
        clock.check()
        if is_old:
            site = next(sites)
            product = tensor.reshape(-1, len(site)) @ site.reshape(len(site), -1)
            tensor = product.reshape(tensor.shape[:-1] + site.shape[1:])
        else:
            tensor = tensor[..., None, :]
        for table in tables:
            tensor = tensor * table
        if summed:
            tensor = np.add.reduce(tensor, summed)
        for order in given:
            tensor = tensor.transpose(order)
            shape = tensor.shape
            tensor = give(tensor.reshape(shape[0], shape[1], -1)).reshape(-1, *shape[2:])
        norm = math.sqrt(np.vdot(tensor, tensor))
        scale += _log(norm)
        tensor /= norm
    return scale, tensor


def _svd(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    *found, failed = _gesdd(matrix, full_matrices=0)
    if failed:
        *found, failed = _gesvd(matrix, full_matrices=0)
    if failed:
        raise Lost
    return found[0], found[1], found[2]


def _basis(matrix: Floats, bond: int) -> Floats:
    """Orthonormal columns that span the matrix's, or its leading ones if they are too many."""
    rows, columns = matrix.shape
    if columns < rows and columns <= _EXACT_BONDS * bond:
        return _orgqr(*_geqrf(matrix)[:2])[0]
    if rows <= _EARLY_BONDS * bond or rows <= columns <= _EXACT_BONDS * bond:
        return np.eye(rows)
    if columns <= rows:
        return _svd(matrix)[0][:, : _EARLY_BONDS * bond]
    return np.linalg.eigh(matrix @ matrix.T)[1][:, -_EARLY_BONDS * bond :]


def _advanced(transfer: Transfer, old: Boundary, bond: int, clock: Clock) -> tuple[Boundary, float]:
    """The next boundary, of norm 1 and with orthonormal rows in each site, and the log of its scale."""
    new: Boundary = []

    def give(tensor: Floats) -> Floats:
        matrix = tensor.reshape(-1, tensor.shape[2])
        basis = _basis(matrix, bond)
        new.append(basis.reshape(*tensor.shape[:2], -1))
        return basis.T @ matrix

    scale, rest = _passed(transfer, old, give, clock)
    for index in reversed(range(len(new))):
        clock.check()
        left, states, right = new[index].shape
        matrix = (new[index].reshape(-1, right) @ rest).reshape(left, -1)
        columns, values, rows = _svd(matrix)
        kept = max(np.count_nonzero(values[:bond] > _NOISE * values[0]), 1)
        new[index] = np.ascontiguousarray(rows[:kept]).reshape(kept, states, -1)
        rest = columns[:, :kept] * values[:kept]
    return new, scale + _log(rest.item())


def _sandwich(ahead: Boundary, transfer: Transfer, behind: Boundary, clock: Clock) -> float:
    """ln ⟨ahead, transfer behind⟩, with nothing truncated."""
    sites = iter(ahead)

    def give(tensor: Floats) -> Floats:
        site = next(sites)
        return site.reshape(-1, site.shape[2]).T @ tensor.reshape(-1, tensor.shape[2])

    scale, rest = _passed(transfer, behind, give, clock)
    return scale + _log(rest.item())


def _overlap(ahead: Boundary, behind: Boundary) -> tuple[float, list[Floats]]:
    """ln ⟨ahead, behind⟩, and each site's terms of it by state, up to a factor."""
    left, halves, scale = np.ones((1, 1)), [], 0.0
    for one, other in zip(ahead, behind, strict=True):
        halves.append((left @ other.reshape(len(other), -1)).reshape(-1, other.shape[2]))
        left = one.reshape(-1, one.shape[2]).T @ halves[-1]
        norm = math.sqrt(np.vdot(left, left))
        scale += _log(norm)
        left /= norm
    right, terms = np.ones((1, 1)), []
    for one, other, half in zip(ahead[::-1], behind[::-1], halves[::-1], strict=True):
        closed = one.reshape(-1, one.shape[2]) @ right
        terms.append((closed * half).reshape(*one.shape[:2], -1).sum((0, 2)))
        right = closed.reshape(len(one), -1) @ other.reshape(len(other), -1).T
        right /= math.exp(_log(math.sqrt(np.vdot(right, right))))
    return scale + _log(left.item()), terms[::-1]


@dataclass(frozen=True, eq=False)
class Contraction:
    """A sweep backward and then one forward, which can be left after any level.

    Attributes:
        bond: The most that a boundary may have.
        levels: Those that both sweeps have crossed, added up.
        facing: The backward sweep's boundaries that the forward one has yet to pass, and the logs of their scales.
        behind, overlap: The forward sweep's boundary, and the log of its product with the one that faces it.
        value: The log of the sum of the weights.
        losses: The nats that each sweep's truncations lost or gained, weighed by the boundaries that face them.
        terms: The marginals of the variables, level by level, each up to a factor.
    """

    bond: int
    levels: int = 0
    facing: Sequence[tuple[Boundary, float]] = (([], 0.0),)
    behind: Boundary = field(default_factory=list)
    overlap: float = 0.0
    value: float = 0.0
    losses: tuple[float, float] = (0.0, 0.0)
    terms: Sequence[Floats] = ()

    def is_over(self, transfers: Transfers) -> bool:
        return self.levels == 2 * len(transfers.forward)

    def continued(self, transfers: Transfers, seconds: float, clock: Clock) -> "Contraction":
        """The contraction after about this much more work.

        Raises:
            Lost: If the two sides of a level share no world.
        """
        until, count = clock.elapsed + seconds, len(transfers.forward)
        now, facing, terms = self, list(self.facing), list(self.terms)
        while now is self or (clock.elapsed < until and not now.is_over(transfers)):
            if now.levels < count:
                new, scale = _advanced(transfers.backward[-1 - now.levels], facing[-1][0], now.bond, clock)
                facing.append((new, scale))
            else:
                transfer = transfers.forward[now.levels - count]
                back_scale, ahead = facing.pop()[1], facing[-1][0]
                whole = _sandwich(ahead, transfer, now.behind, clock)
                new, scale = _advanced(transfer, now.behind, now.bond, clock)
                overlap, found = _overlap(ahead, new)
                terms.append(join(found, float))
                forward, backward = now.losses
                losses = (
                    forward + abs(whole - scale - overlap),
                    backward + abs(whole - back_scale - now.overlap),
                )
                now = replace(
                    now, behind=new, overlap=overlap, value=now.value + whole - overlap, losses=losses
                )
            now = replace(now, levels=now.levels + 1)
        return replace(now, facing=facing, terms=terms)
