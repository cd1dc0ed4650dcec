"""From a YAML file and overrides to checked jobs. Every setting has a dotted name, however the file nests it."""

import difflib
import hashlib
import inspect
import itertools
import json
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import yaml

from lifted_jax import _limits, examples
from lifted_jax._errors import InputError, LimitError, check_number
from lifted_jax._formats.mln.dialects import DIALECTS
from lifted_jax._formats.query import items
from lifted_jax._formats.source import Source
from lifted_jax._formats.uai import is_log
from lifted_jax._methods.catalogue import METHODS, check_method, make_method
from lifted_jax._models.theory import SEMANTICS
from lifted_jax._solve.solver import Method

Settings = dict[str, Any]

_DEFAULTS: Settings = {"method.name": "auto", "task": "sum", "time_limit": 60.0, "gap": 1e-6, "seed": 0}
_PATHS = ("model.files", "model.evidence")
_TYPES: dict[str, Any] = {
    "model.example": examples.__all__,
    "model.folder": str,
    **dict.fromkeys((*_PATHS, "model.query", "model.open", "model.closed"), list),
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
    jobs: dict[str, Settings]  # by a name that depends only on the settings and on the files' contents
    varied: list[str]
    plot: Settings


def under(settings: Settings, prefix: str) -> Settings:
    return {key.removeprefix(prefix): value for key, value in settings.items() if key.startswith(prefix)}


def method_of(job: Settings) -> Method:
    options = under(job, "method.")
    return check_method(make_method(options.pop("name"), **options), job["task"])


def _yaml(text: str, name: str) -> Any:
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark, cause = (
            getattr(error, "problem_mark", None),
            getattr(error, "problem", None) or type(error).__name__,
        )
        raise InputError(
            f"this is not valid YAML: {cause}", f"{name}:{mark.line + 1}" if mark else name
        ) from None


def _flat(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(tree, dict):
        raise InputError("expected settings of the form `key: value`")
    for key, value in tree.items():
        key = f"{prefix}{key}"
        if isinstance(value, dict) and key.removeprefix("grid.") in (
            "model",
            "model.options",
            "method",
            "plot",
            "grid",
        ):
            yield from _flat(value, f"{key}.") if key.count("grid") < 2 else [(key, value)]
        else:
            yield (f"{key}.name" if key.removeprefix("grid.") == "method" else key), value


def _unknown(key: str, known: Iterable[str]) -> InputError:
    near = difflib.get_close_matches(key, known := list(known), 1)
    return InputError(
        f"unknown key {key!r}; "
        + (f"did you mean {near[0]}?" if near else f"the keys are {', '.join(known)}")
    )


def _typed(key: str, value: Any, kind: Any) -> Any:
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
    elif kind is not str and isinstance(value, str | int | float) and not isinstance(value, bool):
        try:  # YAML reads 1e-3 as text
            if math.isfinite(number := float(value)) and kind(number) == number:
                return kind(value if isinstance(value, int) else number)
        except (ValueError, OverflowError):
            pass
    noun = {list: "a name or a list of names", str: "text", int: "an integer", float: "a number"}[kind]
    raise InputError(f"{key} must be {noun}" + "; several values go under `grid`" * isinstance(value, list))


def _checked(given: Settings, folder: str) -> Settings:
    types = dict(_TYPES)
    if (example := given.get("model.example")) is not None:
        parameters = inspect.signature(
            getattr(examples, _typed("model.example", example, examples.__all__))
        ).parameters
        types |= {_OPTIONS + name: parameter.annotation for name, parameter in parameters.items()}
    for key in sorted(given.keys() - types.keys()):
        if given[key] is not None or not key.startswith(_OPTIONS):
            raise _unknown(key, types)
    job = _DEFAULTS | {
        key: _typed(key, value, types[key]) for key, value in given.items() if value is not None
    }
    folder = os.path.join(folder, job.pop("model.folder", ""))
    of_files = {
        key for key in job if key.startswith("model.") and not key.startswith(("model.example", _OPTIONS))
    }
    if (example is None) == (not job.get("model.files")) or (example and of_files):
        raise InputError(
            "give either model.example with its options, or model.files with their evidence and query"
        )
    for key in ("time_limit", "gap", "seed", "max_entries"):
        check_number(key, job.get(key, 1), 1 * (key == "max_entries"))
    method_of(job)
    job |= {
        key: [os.path.abspath(os.path.join(folder, path)) for path in job[key]]
        for key in _PATHS
        if key in job
    }
    if "model.query" in job:
        job["model.query"] = [
            "@" + os.path.abspath(os.path.join(folder, q[1:])) if q[0] == "@" else q
            for q in job["model.query"]
        ]
    return dict(sorted(job.items()))


def _content(path: str) -> str:
    return hashlib.sha256(Source.load(path).text.encode()).hexdigest()


def read_sweep(path: str, overrides: Iterable[str]) -> Sweep:
    """Paths in the file start from its folder, and those in overrides from the working one."""
    tree = _yaml(Source.load(path).text, path)
    changes = {}
    for text in overrides:
        key, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"an override has the form KEY=VALUE, as in time_limit=30, not {text!r}")
        for name, found in _flat({key.strip(): _yaml(value, key)}):
            located = name.removeprefix("grid.") in (*_PATHS, "model.folder")
            changes[name] = _absolute(found) if located else found
    try:
        return _expand(dict(_flat(tree)), changes, os.path.dirname(path))
    except InputError as error:
        raise InputError(str(error), path) from None


def _absolute(paths: Any, depth: int = 2) -> Any:
    if isinstance(paths, list) and depth:
        return [_absolute(path, depth - 1) for path in paths]
    return os.path.abspath(paths) if isinstance(paths, str) else paths


def _expand(settings: Settings, changes: Settings, folder: str) -> Sweep:
    """Each entry of `list` is crossed with the grid. An override outranks both."""
    settings = {
        key: value for key, value in settings.items() if key.removeprefix("grid.") not in changes
    } | changes
    cases, grid = settings.pop("list", None) or [{}], under(settings, "grid.")
    plot = {key: value for key, value in settings.items() if key in _PLOT}
    base = {key: value for key, value in settings.items() if not key.startswith("grid.") and key not in _PLOT}
    for key in (key for key in base if key.startswith("plot")):
        raise _unknown(key, _PLOT)
    for key, values in {"list": cases, **grid}.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"{key if key == 'list' else f'grid.{key}'} needs a list of values")
    if (count := len(cases) * math.prod(map(len, grid.values()))) > _limits.JOBS:
        raise LimitError(f"the sweep has {count:,} jobs, and the limit is {_limits.JOBS:,}")
    forced, jobs, content = {key: base[key] for key in changes if key in base}, {}, cache(_content)
    for case, *values in itertools.product(cases, *grid.values()):
        job = _checked(base | dict(_flat(case)) | dict(zip(grid, values, strict=True)) | forced, folder)
        identity = job | {key: [(content(p), is_log(p)) for p in job[key]] for key in _PATHS if key in job}
        if "model.query" in job:
            identity["model.query"] = [content(q[1:]) if q[0] == "@" else q for q in job["model.query"]]
        jobs[hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]] = job
    keys = sorted({key for job in jobs.values() for key in job})
    plot = {"plot.x": "seconds", "plot.y": "upper", "plot.panels": [], "plot.title": ""} | plot
    plot["plot.panels"] = _typed("plot.panels", plot["plot.panels"], list)
    for key in plot["plot.panels"]:
        _typed("plot.panels", key, [*_TYPES, *(k for k in keys if k not in _TYPES)])
    _typed("plot.x", plot["plot.x"], ["seconds", "cost", *keys])
    _typed("plot.y", plot["plot.y"], ("upper", "width") if plot["plot.x"] in MEASURES else MEASURES)
    _typed("plot.title", plot["plot.title"], str)
    return Sweep(
        jobs,
        [key for key in keys if len({str(job.get(key)) for job in jobs.values()}) > 1],
        under(plot, "plot."),
    )
