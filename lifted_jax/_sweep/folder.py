"""A sweep's folder: `jobs/NAME.json` for each job, `results.csv`, `earlier.csv` and `plot.png`."""

import csv
import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from lifted_jax import plot
from lifted_jax._errors import InputError
from lifted_jax._files import check_writable, replacing
from lifted_jax._pictures import as_label, figure, finish, save
from lifted_jax._sweep.config import MEASURES, Sweep
from lifted_jax._sweep.syntax import Settings

FORMAT = 1
_ANSWER = ("lower", "upper", "width", "estimate", "exact")
_EFFORT = ("stop", "seconds", "cost", "compilations", "device", "error")
_COLUMNS = _ANSWER + _EFFORT
_CHANGED = "its files, or the code of lifted_jax where it ran, are not those that the sweep began with"


class Folder:
    """The records of a sweep's jobs, starting from those that an earlier run finished.

    Attributes:
        earlier: The finished jobs of other settings, files or code. They are kept, and never used.
    """

    def __init__(self, path: str, sweep: Sweep) -> None:
        self.path = Path(path)
        self.sweep = sweep
        try:
            (self.path / "jobs").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot be made a folder: {error.strerror}", path) from None
        check_writable(self.path / "results.csv")
        paths = sorted(self.path.glob("jobs/*.json"))
        found = {path.stem: record for path in paths if (record := self._load(path))}
        self.earlier = {name: record for name, record in found.items() if name not in sweep.jobs}
        self.records = {name: record for name, record in found.items() if name in sweep.jobs}

    def _load(self, path: Path) -> Settings | None:
        """A job's record, if it is whole and the job was finished."""
        try:
            record = json.loads(path.read_bytes())
            newer = record["format"] > FORMAT
            done = not newer and record["status"] == "done" and dict(record["config"]) and _measures(record)
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return None
        if newer:
            cause = f"this record has format {record['format']}; upgrade lifted_jax to read it"
            raise InputError(cause, str(path))
        return record if done else None

    @property
    def missing(self) -> dict[str, Settings]:
        """The jobs that have not run, or have failed."""
        done = {name for name, record in self.records.items() if record.get("status") == "done"}
        return {name: job for name, job in self.sweep.jobs.items() if name not in done}

    def add(self, name: str, record: Settings) -> None:
        """A job that met other files or code than the sweep began with is filed under the ID of those."""
        job = self.sweep.jobs[name]
        record = {"format": FORMAT, "config": job, "seed": job["seed"], **record}
        actual = record.get("id", name)
        with replacing(self.path / "jobs" / f"{actual}.json") as file:
            json.dump(record, file)
        if actual == name:
            self.records[name] = record
        else:
            self.earlier[actual] = record
            self.records[name] = {"status": "failed", "error": _CHANGED}

    def write_tables(self) -> None:
        """Writes the sweep's own jobs, and apart from those any earlier ones."""
        jobs = self.sweep.jobs.items()
        own = {name: self.records.get(name, {"status": "missing"}) | {"config": job} for name, job in jobs}
        _write_table(self.path / "results.csv", own)
        if self.earlier or (self.path / "earlier.csv").exists():
            _write_table(self.path / "earlier.csv", self.earlier)

    def write_plot(self) -> None:
        """A panel for each value of the `panels` keys, with a curve for each value of the other varied ones."""
        sweep = self.sweep
        x, y = sweep.plot["x"], sweep.plot["y"]
        missing = self.missing
        panels = self._grouped([name for name in sweep.jobs if name not in missing], sweep.plot["panels"])
        picture, axes = figure(len(panels))
        picture.suptitle(sweep.plot["title"], parse_math=False)
        for ax, (title, names) in zip(axes, panels.items(), strict=False):
            keys = [k for k in sweep.varied if k != x and len({str(sweep.jobs[n].get(k)) for n in names}) > 1]
            curves = self._grouped(names, keys)
            if x in MEASURES:
                results = {label: self.records[curve[0]]["result"] for label, curve in curves.items()}
                plot.interval(results, x=x, y=y, ax=ax)
            else:
                places = _places(ax, {name: _tick(sweep.jobs[name].get(x)) for name in names})
                for label, curve in curves.items():
                    points = [(places[name], _measures(self.records[name])[y]) for name in curve]
                    points = [point for point in points if point[1] is not None]
                    ax.plot([a for a, _ in points], [b for _, b in points], "o-", label=as_label(label))
                finish(ax, x.rsplit(".")[-1], y)
            ax.set_title(title, parse_math=False, fontsize="medium")
        save(picture, self.path / "plot.png")

    def _grouped(self, names: list[str], keys: list[str]) -> dict[str, list[str]]:
        """The jobs, under labels that give their values of these settings."""
        groups = defaultdict(list)
        for name in names:
            job = self.sweep.jobs[name]
            groups[", ".join(_label(key, job[key]) for key in keys if key in job)].append(name)
        return groups


def _measures(record: Settings) -> Settings:
    if not (result := record.get("result")):
        return record
    bounded = None not in (result["upper"], result["lower"])
    width = result["upper"] - result["lower"] if bounded else None
    cost = max((phase["cost"] for phase in result["trace"]), default=None)
    return record | result | {"width": width, "seconds": result["seconds"]["total"], "cost": cost}


def _write_table(path: Path, records: dict[str, Settings]) -> None:
    keys = sorted({key for record in records.values() for key in record["config"]})
    with replacing(path) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["job", "status", *keys, *_COLUMNS])
        for name, record in records.items():
            settings, measures = map(record["config"].get, keys), map(_measures(record).get, _COLUMNS)
            writer.writerow(map(_cell, [name, record["status"], *settings, *measures]))


def _places(ax: Any, ticks: dict[str, Any]) -> dict[str, Any]:
    """Each job's place on the x axis. Unless all the values are numbers, each gets a tick with its text."""
    if not any(isinstance(tick, str) for tick in ticks.values()):
        return ticks
    labels = list(dict.fromkeys(map(str, ticks.values())))
    ax.set_xticks(range(len(labels)), labels, parse_math=False)
    return {name: labels.index(str(tick)) for name, tick in ticks.items()}


def _tick(value: Any) -> float | str:
    """A setting as a plot shows it."""
    if isinstance(value, list):
        return ",".join(map(os.path.basename, value))
    return value if isinstance(value, int | float) else str(value)


def _label(key: str, value: Any) -> str:
    prefix = "" if key in ("model.example", "model.files", "method.name") else f"{key.rsplit('.')[-1]}="
    return f"{prefix}{_tick(value)}"


def _cell(value: Any) -> Any:
    """A value for the CSV file. A spreadsheet would run text that begins like a formula."""
    value = ",".join(value) if isinstance(value, list) else value
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value
