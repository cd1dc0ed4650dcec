"""Rules that are found in data, on held-out facts."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from cases.learning import AREAS, average_precision
from harness import Bench, header, row

REGIONS = ["africa", "americas", "asia", "europe", "oceania"]


def _triples(bench: Bench, name: str, seconds: float) -> tuple[list[Any], Any, float]:
    """The three splits, the model that was found on the first with those facts, and the seconds that took."""
    import pandas as pd

    import lifted_jax as lj

    options = {"sep": "\t", "names": ["head", "relation", "tail"], "dtype": str, "keep_default_na": False}
    paths = (bench.shared / f"data/relational/{name}/{part}.tsv.gz" for part in ("train", "valid", "test"))
    parts, rules = [pd.read_csv(path, **options) for path in paths], lj.MLN.parse("Fact(e, relation, e)")
    facts, begin = {"Fact": parts[0].to_numpy()}, time.monotonic()
    found = lj.discover(rules, facts, query="Fact", per="relation", time_limit=seconds)
    seconds = time.monotonic() - begin
    return parts, found.with_data(facts=facts), seconds


def _log_odds(model: Any, rows: Any, asked: str) -> np.ndarray:
    import lifted_jax as lj

    quoted = rows.map('"{}"'.format).assign(**{asked: "x"})
    return np.asarray(lj.log_odds(model, [f"Fact({', '.join(terms)})" for terms in quoted.values]))


def _reciprocal_rank(parts: list[Any], entities: list[str], scores: Callable[[Any, str], Any]) -> float:
    """The filtered mean over 1,000 test triples, in both directions. Ties count half, and a new entity 0."""
    import pandas as pd

    place, every, total = {name: k for k, name in enumerate(entities)}, pd.concat(parts), 0.0
    test = parts[2].sample(1000, random_state=0)
    test = test[test["head"].isin(place) & test["tail"].isin(place)]
    for asked, given in ("tail", "head"), ("head", "tail"):
        known = every.groupby([given, "relation"])[asked].agg(list)
        for fact, line in zip(test.to_dict("records"), scores(test, asked), strict=True):
            rivals = np.delete(line, [place[e] for e in known[fact[given], fact["relation"]] if e in place])
            own = line[place[fact[asked]]]
            total += 1 / (1 + (rivals > own).sum() + (rivals == own).sum() / 2)
    return total / 2000


def _completion(bench: Bench, name: str, seconds: float) -> tuple[float, float, int, float]:
    """The baseline ranks an entity by how often it has that place in the relation."""
    parts, model, seconds = _triples(bench, name, seconds)
    entities = [name.strip('"') for name in model.domains["e"]]

    def commonness(rows: Any, asked: str) -> np.ndarray:
        counts = parts[0].groupby(["relation", asked]).size().unstack(fill_value=0)
        return counts.reindex(index=rows.relation, columns=entities, fill_value=0).to_numpy()

    ours = _reciprocal_rank(parts, entities, lambda rows, asked: _log_odds(model, rows, asked))
    return ours, _reciprocal_rank(parts, entities, commonness), len(model.formulas), seconds


def _countries(bench: Bench) -> tuple[float, float, int, float]:
    """Each test country's region, among five. The baseline counts its neighbours that lie in each."""
    (train, _, test), model, seconds = _triples(bench, "countries", 30)
    entities = [name.strip('"') for name in model.domains["e"]]
    odds = _log_odds(model, test, "tail")[:, [entities.index(region) for region in REGIONS]]
    truth = test["tail"].to_numpy()[:, None] == np.array(REGIONS)
    borders, places = (train[train.relation == name] for name in ("neighbor", "locatedin"))
    votes = borders.merge(places, left_on="tail", right_on="head").groupby(["head_x", "tail_y"]).size()
    votes = votes.unstack(fill_value=0).reindex(index=test["head"], columns=REGIONS, fill_value=0)
    ours, plain = (average_precision(np.ravel(scores), truth.ravel()) for scores in (odds, votes))
    return ours, plain, len(model.formulas), seconds


def _advisers(bench: Bench, area: str) -> tuple[float, float, int, float]:
    """One area of UW-CSE from the other four. The baseline counts the papers of a student with a professor."""
    import lifted_jax as lj

    folder, begin = bench.shared / "data/mln/uwcse_areas", time.monotonic()
    data = [[folder / other / "facts", folder / other / "queries"] for other in AREAS if other != area]
    per = "level", "position", "phase", "integer"
    found = lj.discover(
        lj.read(folder / area / "predicates"), data, query="advisedBy", per=per, time_limit=30
    )
    seconds, path = time.monotonic() - begin, bench.scratch / "out.mln"
    lj.write(found, path)
    lines = (folder / area / "queries").read_text().replace(" ", "").split()
    truth = np.array([not line.startswith("!") for line in lines])
    plain = "1 publication(t, x) ^ publication(t, z) ^ student(x) ^ professor(z) => advisedBy(x, z)"
    (bench.scratch / "plain.mln").write_text(plain)
    scores = []
    for model in [path], [folder / area / "predicates", bench.scratch / "plain.mln"]:
        result = lj.infer(lj.read(model, folder / area / "facts", query="advisedBy"), time_limit=10)
        scores.append(
            average_precision(np.array([result.marginals[own.lstrip("!")] for own in lines]), truth)
        )
    return scores[0], scores[1], len(found.formulas), seconds


def held_out(bench: Bench) -> None:
    """Mean reciprocal rank on the three large graphs, and average precision on Countries and UW-CSE."""
    header("data", "found rules", "plain baseline", "formulas", "seconds")
    row("UW-CSE", *np.mean([_advisers(bench, area) for area in AREAS], 0))
    row("Countries", *_countries(bench))
    for name, seconds in ("kinship", 30), ("wn18rr", 90), ("fb15k237", 180):
        row(name, *_completion(bench, name, seconds))


TABLES = (held_out,)
