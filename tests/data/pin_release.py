"""Records what a release writes and offers, for `tests/test_release.py` to hold later versions to.

Run it with the release importable, from outside any checkout:

    PYTHONPATH=RELEASE python CHECKOUT/tests/data/pin_release.py CHECKOUT/tests/data/release-COMMIT
"""

import copy
import inspect
import itertools
import json
import pickle
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np

import lifted_jax as lj

FILES = {
    "club.mln": """\
person = {Ann, Bo, Cy, Di, Ed, Flo}
mood = {Glad, Sad, Calm}
Knows(person, person)
Goes(person)
Sings(person)
Feels(person, mood!)
0.7 Knows(x, y) => (Goes(x) <=> Goes(y))
-0.4 Goes(x) ^ Goes(y)
1.1 Goes(x) => Sings(x)
0.6 Sings(x) ^ Feels(x, Glad)
Feels(x, Sad) => !Sings(x).
0.9 Goes(Di)
""",
    "club.db": "Knows(Ann, Bo)\nKnows(Bo, Cy)\nKnows(Cy, Di)\nKnows(Di, Bo)\nKnows(Ed, Flo)\nGoes(Ann)\n"
    "!Sings(Flo)\n0.3 Sings(Cy)\n",
    "crowd.mln": "person = {1, ..., 12}\nV(person)\n0.3 x != y ^ (V(x) <=> V(y))\n"
    + "".join(f"{3 * np.cos(i):.2f} V({i})\n" for i in range(1, 13)),
    "broken.mln": "t = {A, B}\nP(t)\n1 Q(x)\n",
}
SWEEP = """\
method: exact
list:
  - {model.files: ../club.mln, model.evidence: ../club.db, model.query: [Goes, Sings], task: map}
  - {model.example: complete, model.options.people: 4, method: {name: wmb, ibound: 2}, gap: 5, seed: 1}
  - {model.files: ../broken.mln}
"""
# The model, the method with its options, the task, and the phases before the checkpoint.
RUNS = {
    "auto": ("club", "Auto", {}, "sum", 1),
    "auto-bounds": ("glass", "Auto", {}, "sum", 5),
    "exact": ("club", "Exact", {}, "mmap", 1),
    "exact-graph": ("counted", "Exact", {}, "mmap", 1),
    "gdd": ("crowd", "GDD", {"split": "size"}, "sum", 3),
    "wmb": ("crowd", "WMB", {"ibound": 2}, "sum", 4),
    "wmb-map": ("glass", "WMB", {"ibound": 1, "schedule": "thesis"}, "map", 1),
    "hierarchy": ("counted", "Hierarchy", {}, "map", 1),
    "spectral": ("glass", "Spectral", {}, "sum", 3),
    "mean-field": ("crowd", "MeanField", {}, "sum", 2),
    "bp": ("glass", "BeliefPropagation", {}, "sum", 1),
}
CAPS = {"auto-bounds": 300}  # too few entries to be exact
PROTOCOLS = ("__getitem__", "__iter__", "__len__", "__contains__", "_repr_html_")


def describe_models():
    rng = np.random.default_rng(0)

    def group(scopes, *shape):
        return {"scopes": scopes, "log_tables": rng.normal(size=(len(scopes), *shape)).round(2).tolist()}

    pairs = list(itertools.combinations(range(8), 2))
    counted = [
        group(pairs[:13] + pairs[-6:], 2, 2),
        {"scopes": [[0, 8], [3, 8]], "log_tables": [[0.5, None, -1], [0, 1, 0.25]]},
        {"scope": [1, 2, 3, 4, 5], "log_values": [None, 0.5, 1, -1, 0, None]},
    ]
    return {
        "club": {"file": "club.mln", "evidence": "club.db", "query": ["Goes", "Sings", "Feels(Bo, m)"]},
        "crowd": {"file": "crowd.mln", "evidence": None, "query": None},
        "glass": {"sizes": [2] * 8, "factors": [group([[v] for v in range(8)], 2), group(pairs, 2, 2)]},
        "counted": {"sizes": [2] * 8 + [3], "factors": counted, "evidence": [[7, 1]], "query": [8, 0, 2]},
    }


def build_model(folder, described):
    """The model that an entry of `models.json` describes, where null in a table is -inf."""
    if "file" in described:
        evidence = [folder / described["evidence"]] if described["evidence"] else []
        return lj.read(folder / described["file"], evidence, query=described["query"])

    def logs(table):
        return np.where(np.isnan(table := np.array(table, float)), -np.inf, table)

    factors = [
        lj.Cardinality(f["scope"], logs(f["log_values"]))
        if "scope" in f
        else lj.Factors(f["scopes"], logs(f["log_tables"]))
        for f in described["factors"]
    ]
    evidence = dict(described.get("evidence", []))
    return lj.FactorGraph(described["sizes"], factors, evidence=evidence, query=described.get("query"))


def parameters(function):
    """Each parameter's name, kind and default, in order."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def specimens(models):
    """An object of each kind that a user can hold."""
    club, counted = models["club"], models["counted"]
    summed, best = lj.infer(club), lj.infer(club, task="map")
    structure = lj.structure(club, lj.Exact())
    methods = "Auto", "BeliefPropagation", "Exact", "GDD", "Hierarchy", "MeanField", "Spectral", "WMB"
    return {name: getattr(lj, name)() for name in methods} | {
        "MLN": club,
        "FactorGraph": counted,
        "Factors": counted.factors[0],
        "Cardinality": counted.factors[2],
        "Result": summed,
        "Result.marginals": summed.marginals,
        "Result.assignment": best.assignment,
        "Result.trace[-1]": summed.trace[-1],
        "Structure": structure,
    }


def members(thing):
    """Public attributes, each with its parameters if it is one of this package's methods."""
    found = dict.fromkeys(thing) if isinstance(thing, dict) else {}
    for name in dir(thing):
        if name.startswith("_") or (isinstance(thing, dict) and hasattr(dict, name)):
            continue
        member = inspect.getattr_static(thing, name)
        own = inspect.isroutine(member) and member.__module__.startswith("lifted_jax")
        found[name] = parameters(getattr(thing, name)) if own else None
    return found | {name: None for name in PROTOCOLS if hasattr(type(thing), name)}


def abilities(thing):
    def works(action):
        try:
            action(thing)
        except (TypeError, AttributeError, RecursionError, pickle.PicklingError):
            return False
        return True

    actions = {"hash": hash, "copy": copy.deepcopy, "pickle": lambda x: pickle.loads(pickle.dumps(x))}
    return [name for name, action in actions.items() if works(action)] + ["mapping"] * isinstance(
        thing, Mapping
    )


def leaves(model):
    return [np.where(np.isinf(leaf), None, leaf).tolist() for leaf in jax.tree.leaves(model)]


def commands():
    from lifted_jax._cli.main import command  # --help leaves some flags out

    return {
        name: {
            flag: {"value": not option.is_flag, "choices": list(getattr(option.type, "choices", []))}
            for option in sub.params
            if option.param_type_name == "option"
            for flag in option.opts + option.secondary_opts
        }
        for name, sub in command.commands.items()
    }


def names(module):
    """Public names, with the parameters of each that a user calls."""
    found = {name: getattr(module, name) for name in module.__all__}
    called = {name for name in found if callable(found[name])} - {"Result", "Structure"}
    return {name: parameters(thing) if name in called else None for name, thing in found.items()}


def surface(models):
    things = specimens(models)
    return {
        "names": {"": names(lj), "examples": names(lj.examples), "plot": names(lj.plot)},
        "members": {name: members(thing) for name, thing in things.items()},
        "abilities": {name: abilities(thing) for name, thing in things.items()},
        "leaves": {name: leaves(model) for name, model in models.items()},
        "commands": commands(),
    }


def save(path, data, depth=2):
    """Writes JSON with a line for each entry, down to a depth."""

    def text(value, level):
        if level == depth or not isinstance(value, dict) or not value:
            return json.dumps(value, allow_nan=False)
        lines = (f"{' ' * (level + 1)}{json.dumps(k)}: {text(v, level + 1)}" for k, v in value.items())
        return "{\n" + ",\n".join(lines) + "\n" + " " * level + "}"

    path.write_text(text(data, 0) + "\n")


def pin_runs(folder, models):
    listed = {}
    for name, (model, method, options, task, phases) in RUNS.items():
        arguments = {"task": task, "max_entries": CAPS.get(name), "checkpoint": folder / f"{name}.npz"}
        found = lj.anytime(models[model], getattr(lj, method)(**options), time_limit=600, **arguments)
        *_, result = itertools.islice(found, phases)
        save(folder / f"{name}.json", result.to_dict(), 1)
        listed[name] = {"model": model, "value": lj.infer(models[model], lj.Exact(), task=task).upper}
        print(name, result.lower, listed[name]["value"], result.upper, result.stop)
    save(folder / "runs.json", listed, 1)


def pin_commands(folder):
    def run(*arguments):
        subprocess.run([sys.executable, "-P", "-m", "lifted_jax", *arguments], cwd=folder, check=True)

    run("infer", "club.mln", "-e", "club.db", "-q", "Goes", "--bound", "Goes(Bo)", "--json", "command.json")
    (folder / "sweep").mkdir()
    (folder / "sweep/config.yaml").write_text(SWEEP)
    run("sweep", "sweep/config.yaml", "--out", "sweep")
    (folder / "sweep/plot.png").unlink(missing_ok=True)
    for path in [folder / "sweep/results.csv", *folder.glob("sweep/jobs/*")]:
        path.write_text(path.read_text().replace(str(folder), "/release"))


def main(folder):
    print("pinning", lj.__file__)
    folder.mkdir(parents=True)
    for name, text in FILES.items():
        (folder / name).write_text(text)
    save(folder / "models.json", described := describe_models())
    models = {name: build_model(folder, one) for name, one in described.items()}
    save(folder / "surface.json", surface(models), 3)
    pin_runs(folder, models)
    pin_commands(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
