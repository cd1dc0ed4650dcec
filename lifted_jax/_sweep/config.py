"""The configuration of a sweep: checked jobs, from a YAML file and overrides.

Every setting has a dotted name, however the file nests it.
"""

import contextlib
import difflib
import inspect
import itertools
import math
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from lifted_jax import _limits, examples
from lifted_jax._errors import InputError, LimitError, check_number, naming_keys
from lifted_jax._formats.mln.dialects import DIALECTS
from lifted_jax._formats.mln.query import items
from lifted_jax._formats.source import Source
from lifted_jax._methods.catalogue import METHODS, check_method, make_method
from lifted_jax._models.theory import SEMANTICS
from lifted_jax._solve.solver import Method
from lifted_jax._sweep.identity import Identities
from lifted_jax._sweep.syntax import PREDICATES, Repeated, Settings, flat, number, parse

_DEFAULTS: Settings = {"method.name": "auto", "task": "sum", "time_limit": 60.0, "gap": 1e-6, "seed": 0}
_PATHS = ("model.files", "model.evidence")
_TYPES: dict[str, Any] = {
    "model.example": examples.__all__,
    "model.folder": str,
    **dict.fromkeys((*_PATHS, *PREDICATES), list),
    "model.semantics": SEMANTICS,
    "model.dialect": DIALECTS,
    "method.name": tuple(METHODS),
    "method.ibound": int,
    "method.split": str,
    "method.schedule": str,
    "task": str,
    "time_limit": float,
    "gap": float,
    "max_entries": int,
    "seed": int,
}
_PLOT = ("plot.x", "plot.y", "plot.panels", "plot.title")
_OPTIONS = "model.options."
MEASURES = ("upper", "lower", "width", "estimate", "seconds", "cost")


@dataclass(frozen=True)
class Sweep:
    jobs: dict[str, Settings]  # by their IDs
    varied: list[str]
    plot: Settings


def under(settings: Settings, prefix: str) -> Settings:
    """The settings whose names have this prefix, without it."""
    return {key.removeprefix(prefix): value for key, value in settings.items() if key.startswith(prefix)}


def method_of(job: Settings) -> Method:
    options = under(job, "method.")
    return check_method(make_method(options.pop("name"), **options), job["task"])


def _unknown(key: str, known: Collection[str]) -> InputError:
    near = difflib.get_close_matches(key, known, 1)
    advice = f"did you mean {near[0]}?" if near else f"the keys are {', '.join(known)}"
    return InputError(f"unknown key {key!r}; {advice}")


def _typed(key: str, value: Any, kind: Any) -> Any:
    """The value as `kind`, which is a type or a list of choices."""
    if isinstance(kind, list | tuple):
        if not isinstance(value, str) or value not in kind:
            raise InputError(f"{key} must be one of {', '.join(kind)}")
        return value
    if kind is list:
        values = value if isinstance(value, list) else [value]
        if all(isinstance(one, str | int) for one in values):
            return [str(one) for one in values] if key in _PATHS else items(map(str, values))
    elif kind is str and isinstance(value, str):
        return value
    elif kind is not str and (found := number(value)) is not None:
        with contextlib.suppress(OverflowError):
            if math.isfinite(found) and (kind is float or int(found) == found):
                return kind(found)
    noun = {list: "a name or a list of names", str: "text", int: "an integer", float: "a number"}[kind]
    advice = "; several values go under `grid`" if isinstance(value, list) else ""
    if kind is list and isinstance(value, list) and None in value:
        advice = "; write a name `null` in quotes"
    raise InputError(f"{key} must be {noun}{advice}")


def _checked(given: Settings, folder: str) -> Settings:
    """One job's settings, with defaults, types and absolute paths."""
    types = dict(_TYPES)
    example = given.get("model.example")
    if example is not None:
        signature = inspect.signature(getattr(examples, _typed("model.example", example, examples.__all__)))
        types |= {_OPTIONS + name: parameter.annotation for name, parameter in signature.parameters.items()}
    for key in sorted(given.keys() - types.keys()):
        if given[key] is not None or not key.startswith(_OPTIONS):
            raise _unknown(key, types)
    job = _DEFAULTS | {key: _typed(key, given[key], types[key]) for key in given if given[key] is not None}
    folder = os.path.join(folder, job.pop("model.folder", ""))
    for_files = any(not key.startswith(("example", "options.")) for key in under(job, "model."))
    if (example is None) == (not job.get("model.files")) or (example and for_files):
        advice = "give either model.example with its options, or model.files with their evidence and query"
        raise InputError(advice)
    for key, least in {"time_limit": 0, "gap": 0, "seed": 0, "max_entries": 1}.items():
        check_number(key, job.get(key, 1), least)
    method_of(job)

    def locate(path: str) -> str:
        return os.path.abspath(os.path.join(folder, path))

    job |= {key: list(map(locate, job[key])) for key in _PATHS if key in job}
    if "model.query" in job:
        job["model.query"] = ["@" + locate(q[1:]) if q[0] == "@" else q for q in job["model.query"]]
    return dict(sorted(job.items()))


def _override(text: str) -> Settings:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"an override has the form KEY=VALUE, as in time_limit=30, not {text!r}")
    return {key.strip(): parse(Source(key, value))}


def read_sweep(path: str, overrides: Iterable[str]) -> Sweep:
    """Reads a sweep's file. Paths in it start from its folder, and those in overrides from the working one."""
    source = Source.load(path)
    tree = parse(source)
    changes = {
        key: _absolute(value) if key.removeprefix("grid.") in (*_PATHS, "model.folder") else value
        for key, value in flat(map(_override, overrides)).items()
    }
    try:
        with naming_keys():
            return _expand(flat([tree]), changes, os.path.dirname(path))
    except InputError as error:
        line = error.line if isinstance(error, Repeated) and "list" not in changes else None
        raise InputError(str(error), source.place(line) if line else path) from None


def _absolute(paths: Any, depth: int = 2) -> Any:
    if isinstance(paths, list) and depth:
        return [_absolute(path, depth - 1) for path in paths]
    return os.path.abspath(paths) if isinstance(paths, str) else paths


def _expand(settings: Settings, changes: Settings, folder: str) -> Sweep:
    """Expands the settings into jobs. Each entry of `list` is crossed with the grid, and an override outranks both."""
    settings = {key: settings[key] for key in settings if key.removeprefix("grid.") not in changes} | changes
    cases = settings.pop("list", None) or [{}]
    grid = under(settings, "grid.")
    plot = {key: value for key, value in settings.items() if key in _PLOT}
    base = {key: value for key, value in settings.items() if not key.startswith("grid.") and key not in _PLOT}
    if strays := [key for key in base if key.startswith("plot")]:
        raise _unknown(strays[0], _PLOT)
    for key, values in {"list": cases, **grid}.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"{key if key == 'list' else f'grid.{key}'} needs a list of values")
    count = len(cases) * math.prod(map(len, grid.values()))
    if count > _limits.JOBS:
        raise LimitError(f"the sweep has {count:,} jobs, and the limit is {_limits.JOBS:,}")
    forced = {key: base[key] for key in changes if key in base}
    identities = Identities()
    jobs = {}
    for case, *values in itertools.product(cases, *grid.values()):
        job = _checked(base | flat([case]) | dict(zip(grid, values, strict=True)) | forced, folder)
        jobs[identities.of(job)] = job
    keys = sorted({key for job in jobs.values() for key in job})
    plot = {"plot.x": "seconds", "plot.y": "upper", "plot.panels": [], "plot.title": ""} | plot
    plot["plot.panels"] = _typed("plot.panels", plot["plot.panels"], list)
    for key in plot["plot.panels"]:
        _typed("plot.panels", key, [*_TYPES, *(k for k in keys if k not in _TYPES)])
    _typed("plot.x", plot["plot.x"], ["seconds", "cost", *keys])
    _typed("plot.y", plot["plot.y"], ("upper", "width") if plot["plot.x"] in MEASURES else MEASURES)
    _typed("plot.title", plot["plot.title"], str)
    varied = [key for key in keys if len({str(job.get(key)) for job in jobs.values()}) > 1]
    return Sweep(jobs, varied, under(plot, "plot."))
