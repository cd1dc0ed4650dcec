"""A sweep's folder: `jobs/NAME.json` for each job, `results.csv` and `plot.png`."""

import csv
import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from lifted_jax import plot
from lifted_jax._errors import InputError
from lifted_jax._files import check_writable, replacing
from lifted_jax._pictures import figure, finish, save
from lifted_jax._sweep.config import MEASURES, Settings, Sweep

FORMAT = 1
_COLUMNS = (
    "lower",
    "upper",
    "width",
    "estimate",
    "exact",
    "stop",
    "seconds",
    "cost",
    "compilations",
    "device",
    "error",
)


class Folder:
    def __init__(self, path: str, sweep: Sweep) -> None:
        self.path, self.sweep = Path(path), sweep
        try:
            (self.path / "jobs").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot be made a folder: {error.strerror}", path) from None
        check_writable(self.path / "results.csv")
        self.records = {name: record for name in sweep.jobs if (record := self._load(name))}

    def _load(self, name: str) -> Settings | None:
        try:
            record = json.loads((path := self.path / "jobs" / f"{name}.json").read_bytes())
            newer, done = record["format"] > FORMAT, record["status"] == "done"
        except (OSError, ValueError, LookupError, TypeError):
            return None
        if newer:
            raise InputError(
                f"this record has format {record['format']}; upgrade lifted_jax to read it", str(path)
            )
        return record if done else None

    @property
    def missing(self) -> dict[str, Settings]:
        """The jobs that have not run, or have failed."""
        return {
            name: job
            for name, job in self.sweep.jobs.items()
            if self.records.get(name, {}).get("status") != "done"
        }

    def add(self, name: str, record: Settings) -> None:
        job = self.sweep.jobs[name]
        self.records[name] = {"format": FORMAT, "config": job, "seed": job["seed"], **record}
        with replacing(self.path / "jobs" / f"{name}.json") as file:
            json.dump(self.records[name], file)

    def _measures(self, name: str) -> Settings:
        record = self.records.get(name, {"status": "missing"})
        if not (result := record.get("result")):
            return record
        bounded = None not in (result["upper"], result["lower"])
        return (
            record
            | result
            | {
                "width": result["upper"] - result["lower"] if bounded else None,
                "seconds": result["seconds"]["total"],
                "cost": max((phase["cost"] for phase in result["trace"]), default=None),
            }
        )

    def write_table(self) -> None:
        keys = sorted({key for job in self.sweep.jobs.values() for key in job})
        with replacing(self.path / "results.csv") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(["job", "status", *keys, *_COLUMNS])
            for name, job in self.sweep.jobs.items():
                found = self._measures(name)
                writer.writerow(
                    map(_cell, [name, found["status"], *map(job.get, keys), *map(found.get, _COLUMNS)])
                )

    def write_plot(self) -> None:
        """A panel for each value of the `panels` keys, with a curve for each value of the other varied ones."""
        sweep, x, y = self.sweep, self.sweep.plot["x"], self.sweep.plot["y"]
        panels: dict[str, list[str]] = defaultdict(list)
        for name in (name for name in sweep.jobs if name not in self.missing):
            panels[_label(sweep.jobs[name], sweep.plot["panels"])].append(name)
        picture, axes = figure(len(panels))
        picture.suptitle(sweep.plot["title"], parse_math=False)
        for ax, (title, names) in zip(axes, panels.items(), strict=False):
            keys = [k for k in sweep.varied if k != x and len({str(sweep.jobs[n].get(k)) for n in names}) > 1]
            curves: dict[str, list[str]] = defaultdict(list)
            for name in names:
                curves[_label(sweep.jobs[name], keys)].append(name)
            if x in MEASURES:
                plot.interval(
                    {label: self.records[own[0]]["result"] for label, own in curves.items()}, x=x, y=y, ax=ax
                )
            else:
                for label, own in curves.items():
                    points = [(sweep.jobs[n].get(x), self._measures(n)[y]) for n in own]
                    points = [
                        (a if isinstance(a, int | float) else _text(a), b) for a, b in points if b is not None
                    ]
                    ax.plot([a for a, _ in points], [b for _, b in points], "o-", label=label or None)
                finish(ax, x.rsplit(".")[-1], y)
            ax.set_title(title, parse_math=False, fontsize="medium")
        save(picture, self.path / "plot.png")


def _text(value: Any) -> str:
    return ",".join(map(os.path.basename, value)) if isinstance(value, list) else str(value)


def _label(job: Settings, keys: list[str]) -> str:
    alone = ("model.example", "model.files", "method.name")
    return ", ".join(
        ("" if key in alone else f"{key.rsplit('.')[-1]}=") + _text(job[key]) for key in keys if key in job
    )


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    value = ",".join(value) if isinstance(value, list) else value
    return (
        f"'{value}"
        if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        else value
    )
