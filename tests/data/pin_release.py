"""Records the files that a release writes, which `tests/test_release.py` opens with later versions.

Run it with the release importable, from outside any checkout:

    PYTHONPATH=RELEASE python CHECKOUT/tests/data/pin_release.py CHECKOUT/tests/data/release-COMMIT
"""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import equinox as eqx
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
# The model, the method with its options, the task, and the most phases before the checkpoint.
RUNS = {
    "auto": ("club", "Auto", {}, "sum", 9),
    "auto-bounds": ("glass", "Auto", {}, "sum", 5),
    "exact": ("club", "Exact", {}, "mmap", 9),
    "exact-graph": ("counted", "Exact", {}, "mmap", 9),
    "gdd": ("crowd", "GDD", {"split": "size"}, "sum", 3),
    "wmb": ("crowd", "WMB", {"ibound": 2}, "sum", 4),
    "wmb-map": ("glass", "WMB", {"ibound": 1, "schedule": "thesis"}, "map", 2),
    "hierarchy": ("counted", "Hierarchy", {}, "map", 2),
    "spectral": ("glass", "Spectral", {}, "sum", 3),
    "mean-field": ("crowd", "MeanField", {}, "sum", 2),
    "bp": ("glass", "BeliefPropagation", {}, "sum", 1),
}
CAPS = {"auto-bounds": 300}  # too few entries to be exact
# Graphs whose checkpoints must not be believed. 7acc193 rounds the first one's table away, and calls that exact.
# The other two have one digest in format 1.
DOUBTFUL = {
    "cancelling": [([[0, 1]], [[0, 1], [1, 0]]), ([[0]], [1e17, 1e17]), ([[1]], [-1e17, -1e17])],
    "pair": [([[0, 1]], [[3, 0], [0, 3]])],
    "singles": [([[0], [1]], [[3, 0], [0, 3]])],
}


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


def doubtful(name):
    return lj.FactorGraph([2, 2], [lj.Factors(scopes, tables) for scopes, tables in DOUBTFUL[name]])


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


def pin_doubtful(folder):
    for name in ("cancelling", "pair"):
        lj.infer(doubtful(name), checkpoint=folder / f"{name}.npz")


def barred_pair():
    return lj.FactorGraph([2, 2], [lj.Factors([[0, 1]], np.array([[0, -np.inf], [1, 2]]))])


def pin_layers(folder, models):
    """Each leaf is its model's, plus one."""
    for name, model in {"club": models["club"], "glass": models["glass"], "barred": barred_pair()}.items():
        layer = jax.tree.map(lambda leaf: leaf + 1, lj.Layer(model))
        eqx.tree_serialise_leaves(folder / f"{name}.eqx", layer)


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
    pin_runs(folder, models)
    pin_doubtful(folder)
    pin_layers(folder, models)
    pin_commands(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
