"""Pictures of results. Each function draws on `ax`, or on a new figure, and returns the axes.

They need the `plot` extra.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lifted_jax._arrays import classes
from lifted_jax._errors import InputError
from lifted_jax._models.queried import instances
from lifted_jax._models.theory import UNKNOWN
from lifted_jax._pictures import as_label, axes_for, finish
from lifted_jax._solve.first_interval import FIRST_INTERVAL
from lifted_jax._solve.result import Result
from lifted_jax.plot._marginals import marginals

__all__ = ["interval", "marginals", "partition"]

_MARKS = {"split": ("|", 9), "join": ("o", 5), "level": ("o", 5)}  # each event's marker and its size


def interval(results: Any, *, x: str = "seconds", y: str = "bounds", ax: Any = None) -> Any:
    """The bounds after each phase, as nats from the best lower bound. A tick is a split, and a dot a join.

    Args:
        results: A result or its JSON, a list of them, or a mapping from labels to them.
        x: `"seconds"`, or `"cost"` for the most table entries so far.
        y: `"bounds"`, `"upper"` for that side alone, or `"width"`.
    """
    if x not in ("seconds", "cost") or y not in ("bounds", "upper", "width"):
        raise InputError("x must be seconds or cost, and y one of bounds, upper, width")
    runs = {label: _trace(result, x) for label, result in _labelled(results).items()}
    ax = axes_for(ax)
    uppers = np.concatenate([[np.nan], *(upper for _, upper, _, _ in runs.values())])
    lowers = np.concatenate([[np.nan], *(lower for _, _, lower, _ in runs.values())])
    zero = np.fmax.reduce(lowers) if np.isfinite(lowers).any() else np.nan_to_num(np.fmin.reduce(uppers))
    for label, (along, upper, lower, events) in runs.items():
        top = upper - (lower if y == "width" else zero)
        marker = "." if len(top) == 1 else ""
        (line,) = ax.plot(along, top, drawstyle="steps-post", marker=marker, label=as_label(str(label)))
        colour = line.get_color()
        if y == "bounds":
            # A first lower bound can be so poor that it would squeeze the rest out of sight.
            lower = np.where(zero - lower > np.fmax.reduce(uppers) - zero, np.nan, lower)
            ax.plot(along, lower - zero, "--", drawstyle="steps-post", color=colour)
            ax.fill_between(along, lower - zero, top, step="post", color=colour, alpha=0.12, linewidth=0)
        for event, (mark, size) in _MARKS.items():
            phases = np.flatnonzero(events == event)
            if len(phases):
                name = None if label else event
                ax.plot(along[phases], top[phases], mark, color=colour, markersize=size, label=name)
    least = max(np.nan_to_num(np.fmin.reduce(uppers) - zero), 1e-3)
    if np.fmax.reduce(np.abs(np.append(uppers, lowers if y == "width" else []) - zero)) > 10 * least:
        ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(least)))
        ax.autoscale_view()
    y_label = "upper − lower, nats" if y == "width" else f"nats above {zero:,.2f}"
    finish(ax, "table entries" if x == "cost" else x, y_label)
    return ax


def _labelled(results: Any) -> Mapping[Any, Any]:
    if isinstance(results, Result) or (isinstance(results, Mapping) and "trace" in results):
        return {"": results}
    if isinstance(results, Mapping):
        return results
    return {f"{i}: {r.method if isinstance(r, Result) else r['method']}": r for i, r in enumerate(results, 1)}


def _trace(result: Any, x: str) -> tuple[np.ndarray, ...]:
    """Columns with a row for each phase: the most of `x` so far, the upper and lower bounds or NaN, and the event."""
    trace = result.trace if isinstance(result, Result) else result["trace"]
    # The first interval is so wide that it would squeeze the rest out of sight.
    trace = [phase for phase in trace if phase["event"] != FIRST_INTERVAL] or trace
    numbers = np.array([[phase[key] for phase in trace] for key in (x, "upper", "lower")], float)
    along, upper, lower = np.where(np.isfinite(numbers), numbers, np.nan)
    return np.maximum.accumulate(along), upper, lower, np.array([phase["event"] for phase in trace])


def _tied(result: Result) -> Any:
    """The decomposition bound whose classes a run was splitting, if any."""
    from lifted_jax._methods.decomposition.lifted_bound import LiftedBound  # loads JAX
    from lifted_jax._methods.decomposition.schedule import RefinementSchedule

    for _, state in result._run.portfolio.states:
        bound = (state.coarse or state.joined) if isinstance(state, RefinementSchedule) else state
        if isinstance(bound, LiftedBound):
            return bound
    return None


def partition(result: Result, predicate: str, *, ax: Any = None) -> Any:
    """Which of a predicate's atoms share parameters, with a colour for each class.

    One argument gives the individuals in order of their soft evidence, and two an image sorted by class.
    """
    atoms = result._run.work.atoms
    bound = _tied(result)
    if atoms is None or bound is None:
        raise InputError("only a run of GDD or WMB on a Markov logic network has a partition")
    theory = atoms.theory
    rows = instances(atoms, theory.whole(predicate))
    shape = theory.shape(predicate)
    if len(shape) not in (1, 2):
        raise InputError(f"a partition is drawn for one or two arguments, and {predicate} has {len(shape)}")
    unknown = atoms.relations[predicate].lookup(rows) == UNKNOWN
    variables = bound.named.variables(predicate, atoms.families[predicate].locate(rows[unknown])[0])
    first, label = classes(bound.node[variables])
    ax = axes_for(ax)
    evidence = np.zeros(shape)
    if predicate in theory.soft_atoms:
        evidence[tuple(theory.soft_atoms[predicate].T)] = result._run.problem.model._log_odds[predicate]  # pyright: ignore
    # Classes that are neighbours in evidence get different colours.
    mean_evidence = np.bincount(label, evidence.ravel()[unknown]) / np.bincount(label)
    rank = np.full(len(rows), np.nan)
    rank[unknown] = np.argsort(np.argsort(mean_evidence))[label]
    style = {"cmap": "tab10", "vmin": -0.5, "vmax": 9.5}
    if len(shape) == 1:
        order = np.argsort(evidence, kind="stable")
        style |= {"s": 10, "linewidths": 0, "rasterized": True}
        ax.scatter(range(len(order)), evidence[order], c=rank[order] % 10, **style)
        ax.set(xlabel="individuals, in order of evidence", ylabel="log-odds")
    else:
        image = rank.reshape(shape)
        orders = (np.argsort(np.median(np.nan_to_num(image), axis), kind="stable") for axis in (1, 0))
        ax.imshow(image[np.ix_(*orders)] % 10, interpolation="nearest", **style)
    ax.set_title(f"{predicate}: {len(first)} {'class' if len(first) == 1 else 'classes'}", parse_math=False)
    return ax
