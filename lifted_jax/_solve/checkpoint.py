"""Checkpoints: a NumPy .npz archive with a JSON header, and no pickle.

The interval, the trace and the answers to the query open in every later release. The arrays under
`state/` are a warm start, which only a release with the same `_STATE` uses.
"""

import dataclasses
import json
import math
import os
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Ints, find, join, runs, starts
from lifted_jax._errors import InputError, Refusal, argument, within_limits
from lifted_jax._files import PathLike, check_writable, replacing
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model
from lifted_jax._numerics import precision
from lifted_jax._solve.beliefs import Beliefs, Layout, Trust
from lifted_jax._solve.bounds import Bounds, Estimate
from lifted_jax._solve.digests import alike, digest, first_digest, reading, shares_first_digest
from lifted_jax._solve.first_interval import FIRST_INTERVAL
from lifted_jax._solve.marginals import Index, Marginals, MissingKey
from lifted_jax._solve.portfolio import Portfolio
from lifted_jax._solve.problem import Problem, Workspace
from lifted_jax._solve.result import Result, plain
from lifted_jax._solve.run import Phase, Run
from lifted_jax._solve.solver import Method, Saved

FORMAT = 2
_STATE = 2  # changes whenever what a solver saves comes to mean something else
_UNSOUND_STATE = 1  # the release that wrote this could give false bounds
_DAMAGE = OSError, EOFError, ValueError, LookupError, TypeError, RuntimeError, SyntaxError, zipfile.BadZipFile
_KEPT = (
    "task",
    "method",
    "upper",
    "lower",
    "upper_from",
    "lower_from",
    "estimate",
    "estimate_from",
    "estimate_error",
)


@dataclass(frozen=True, eq=False)
class _Listed:
    """The names of a checkpoint's answers, which are the queried variables alone."""

    keys: Ints

    def variables(self, name: str | None, keys: Ints) -> Ints:
        if ((found := find(self.keys, keys)) < 0).any():
            raise MissingKey(
                "a checkpoint keeps only the answers to the query; let the run go on for the others"
            )
        return found


def _flat(state: Saved, prefix: str) -> Iterator[tuple[str, Any]]:
    for name, part in state.items():
        yield from _flat(part, f"{prefix}/{name}") if isinstance(part, dict) else [(f"{prefix}/{name}", part)]


class Checkpoints:
    """Writes each result of one problem over the last."""

    def __init__(self, path: PathLike, model: Model) -> None:
        check_writable(path)
        self.path = path
        self.names = {"model": digest(model), "reading": reading(model)}
        self.queried: list[tuple[str | None, Ints, Ints]] | None = None
        self.layout = None
        self.index = np.zeros(0, np.int64)  # of the queried states, in that layout

    def _queried(self, index: Index) -> list[tuple[str | None, Ints, Ints]]:
        """Each predicate with its variables' keys, in order, and their numbers of states."""
        if index.graph is not None:
            keys = np.sort(index.variables)
            return [(None, keys, index.graph.domain_sizes[keys])]
        assert index.atoms is not None
        found = []
        for name, family in index.atoms.families.items():
            if name in index.queried:
                keys = np.unique(family.locate(index.queried[name])[0])
                found.append((name, keys, np.full(len(keys), family.states)))
        return found

    def _answers(self, answers: Marginals) -> dict[str, np.ndarray]:
        if self.queried is None:
            queried = within_limits(self._queried, answers._index)
            self.queried = [] if isinstance(queried, Refusal) else queried  # no result lists so many either
        beliefs = answers._beliefs
        sizes = join(part[2] for part in self.queried)
        if beliefs.layout is not self.layout:
            first = join(beliefs.layout.first_state(name, keys) for name, keys, _ in self.queried)
            self.layout = beliefs.layout
            self.index = runs(first, sizes)[1]
        return {
            "keys": join(part[1] for part in self.queried),
            "sizes": sizes,
            "beliefs": beliefs.probabilities[self.index],
        }

    def write(self, result: Result) -> None:
        answers = result.marginals if result.task == "sum" else result.assignment
        method = result._run.method
        options = {name: option for name, option in vars(method).items() if name != "optimizer"}
        header = {name: plain(getattr(result, name)) for name in _KEPT} | {
            "format": FORMAT,
            "state": _STATE,
            **self.names,
            "options": options,
            "max_entries": result._run.problem.max_entries,
            "exact": result.exact,
            "answers_from": None if answers is None else answers._beliefs.source,
            "trace": [{name: plain(value) for name, value in phase.items()} for phase in result.trace],
        }
        arrays = {} if answers is None else self._answers(answers)
        arrays |= dict(_flat(result._run.portfolio.save(), "state"))
        with replacing(self.path, binary=True) as file:
            text = np.frombuffer(json.dumps(header, default=lambda number: number.item()).encode(), np.uint8)
            np.savez(file, allow_pickle=False, header=text, **arrays)


def _interval(fields: dict[str, Any]) -> dict[str, Any]:
    """Puts infinities in place of JSON's nulls in a saved interval."""
    upper, lower = fields["upper"], fields["lower"]
    return fields | {
        "upper": math.inf if upper is None else float(upper),
        "lower": -math.inf if lower is None else float(lower),
    }


@dataclass(frozen=True)
class Stored:
    """What a checkpoint holds, and how far it can be believed.

    Attributes:
        run: Its portfolio has only the warm starts.
        is_of_model: Whether the checkpoint proves that it is of the model that was given.
        is_sound: Whether the release that wrote it gave only true bounds.
    """

    run: Run
    is_of_model: bool
    is_sound: bool


def load(path: PathLike, model: Model, method_named: Callable[..., Method]) -> Stored:
    name = os.fspath(path)
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
            if sum(member.file_size for member in archive.zip.infolist()) > 8 * _limits.UNPACKED_BYTES:  # pyright: ignore
                raise ValueError
            arrays = dict(archive)
        header = json.loads(arrays["header"].tobytes())
        if header["format"] > FORMAT:
            raise InputError(
                f"this checkpoint has format {header['format']}; upgrade lifted_jax to read it", name
            )
        is_first = header["format"] == 1
        if header["model"] not in map(first_digest if is_first else digest, alike(model)):
            cause = (
                "this checkpoint belongs to another model, evidence or query; give the same, or start afresh"
            )
            if isinstance(model, MLN) and model._theory.dialect:
                none, whole = argument("dialect", "none"), argument("semantics", "formula")
                cause += f". If it was made with no dialect, pass {none}, and if with whole formulas, {whole}"
            raise InputError(cause, name)
        run = _run(header, arrays, model, method_named(header["method"], **header["options"]))
        is_of_model = not shares_first_digest(model) if is_first else header["reading"] == reading(model)
        return Stored(run, is_of_model, header["state"] != _UNSOUND_STATE)
    except InputError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"cannot be read: {error.strerror}", name) from None
    except _DAMAGE:
        raise InputError(
            "this checkpoint is cut short or damaged, or is no checkpoint; start afresh", name
        ) from None


def _state(arrays: dict[str, np.ndarray]) -> Saved:
    """The warm starts, nested again."""
    state: Saved = {}
    for key, array in arrays.items():
        *folders, last = key.split("/")
        inner = state
        for folder in folders:
            inner = inner.setdefault(folder, {})
        inner[last] = array
    return state.get("state", {})


def _run(header: dict[str, Any], arrays: dict[str, np.ndarray], model: Model, method: Method) -> Run:
    problem = Problem(model, header["task"], header["max_entries"])
    interval = _interval(header)
    bounds = Bounds(
        lower=interval["lower"],
        upper=interval["upper"],
        lower_from=header["lower_from"],
        upper_from=header["upper_from"],
        lower_allowance=precision(interval["lower"]) / 2,
        upper_allowance=precision(interval["upper"]) / 2,
    )
    # The first checkpoints do not name the estimate's source. A midpoint is worked out afresh.
    source = header.get("estimate_from", header["method"])
    if header["estimate"] is not None and source != "midpoint":
        error = float(header.get("estimate_error") or math.inf)
        bounds = dataclasses.replace(bounds, estimate=Estimate(float(header["estimate"]), source, error))
    if source := header["answers_from"]:
        trust = Trust.GUESS if source == FIRST_INTERVAL else Trust.UPPER_BOUND
        # The first checkpoints do not say whether they are exact.
        if header.get("exact", bounds.width <= 1e-9):
            trust = Trust.EXACT
        layout = Layout(_Listed(arrays["keys"]), starts(arrays["sizes"]))
        answers = Beliefs(layout, arrays["beliefs"], source, trust)
        bounds = dataclasses.replace(bounds, **{"marginals" if problem.task == "sum" else "witness": answers})
    portfolio = Portfolio((), saved=_state(arrays) if header["state"] == _STATE else {})
    trace = tuple(Phase(_interval(phase)) for phase in header["trace"])
    return Run(problem, method, Workspace(problem), None, portfolio, bounds, trace)
