"""Weight learning and the differentiable bound."""

import contextlib
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from harness import Bench, header, row

AREAS = "ai", "graphics", "language", "systems", "theory"
PAGE_CLASSES = [
    f"PageClass{kind}" for kind in ["Course", "Department", "Faculty", "ResearchProject", "Staff", "Student"]
]


def average_precision(scores: np.ndarray, labels: np.ndarray) -> float:
    """Atoms with equal scores are retrieved together."""
    _, level = np.unique(-scores, return_inverse=True)
    hits = np.bincount(level, labels)
    return float(hits @ (hits.cumsum() / np.bincount(level).cumsum()) / labels.sum())


def _uwcse_area(bench: Bench, area: str, objective: str = "auto") -> tuple[float, float, float, float]:
    """The average precision, the log-likelihood an atom, the seconds to learn and the megabytes."""
    folder, learned = bench.shared / "data/mln/uwcse_areas", bench.scratch / "out.mln"
    lines = (folder / area / "queries").read_text().replace(" ", "").split()
    labels = {line.lstrip("!"): not line.startswith("!") for line in lines}
    names = [line.split("(")[0] for line in (folder / "ai/predicates").read_text().splitlines()]
    closed = ",".join(name for name in names if name and name != "advisedBy")
    others = [folder / other for other in AREAS if other != area]
    training = [item for other in others for item in ("-t", f"{other / 'facts'},{other / 'queries'}")]
    model = folder / area / "predicates", folder / area / "rules"
    options = "-q", "advisedBy", "-o", learned, "--objective", objective, "--time-limit", 30
    seconds, memory = bench.command("learn", *model, *training, *options)
    run = bench.infer(
        [learned, "-e", folder / area / "facts", "-q", "advisedBy"], closed=closed, time_limit=10
    )
    truth, p = np.array(list(labels.values())), np.array([run.result["marginals"][atom] for atom in labels])
    return average_precision(p, truth), _mean_log(p, truth), seconds, max(memory, run.megabytes)


def _mean_log(p: np.ndarray, truth: np.ndarray) -> float:
    return float(np.log(np.where(truth, p, 1 - p).clip(1e-12)).mean())


@contextlib.contextmanager
def _busy_cores() -> Iterator[None]:
    spinning = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for process in spinning:
            process.kill()
            process.wait()


def uwcse(bench: Bench) -> None:
    """UW-CSE with the defaults: 30 s to learn on four areas, and 10 s to infer on the fifth."""
    header("test area", "average precision", "log-likelihood an atom", "seconds", "MB", "precision, busy")
    found = []
    for area in AREAS:
        idle = _uwcse_area(bench, area)
        with _busy_cores():
            found.append([*idle, _uwcse_area(bench, area)[0]])
        row(area, *found[-1])
    row("mean", *np.mean(found, 0))


def _fitted(model: Any, databases: list, objective: str, **options: Any) -> tuple[Any, float]:
    import lifted_jax as lj

    with warnings.catch_warnings(action="ignore"):
        model, report = lj.learn(model, databases, objective=objective, return_report=True, **options)
    return model, report.seconds


def _webkb(bench: Bench, objective: str) -> tuple[float, float, float]:
    """The pages' classes from their links alone. Two universities train, and the other two test."""
    import lifted_jax as lj

    folder, learned, paths, labels = bench.shared / "data/mln/webkb", bench.scratch / "out.mln", [], []
    for path in sorted(folder.glob("*.db")):
        # The model declares no predicate for the words.
        lines = [line for line in path.read_text().split() if not line.startswith("Has")]
        paths.append(bench.scratch / path.name)
        paths[-1].write_text("\n".join(lines))
        labels.append(lines)
    model, seconds = _fitted(lj.read(folder / "webkb.mln"), paths[:2], objective, query=PAGE_CLASSES)
    lj.write(model, learned)
    found = []
    for path, lines in zip(paths[2:], labels[2:], strict=True):
        path.write_text("\n".join(line for line in lines if line.startswith("Linked")))
        marginals = lj.infer(lj.read(learned, path, query=PAGE_CLASSES), lj.BeliefPropagation()).marginals
        pages = {page for line in path.read_text().split() for page in line[7:-1].split(",")}
        atoms = [f"{name}({page})" for name in PAGE_CLASSES for page in sorted(pages)]
        p, truth = np.array([marginals[atom] for atom in atoms]), np.isin(atoms, lines)
        found.append([average_precision(p, truth), _mean_log(p, truth)])
    return *np.mean(found, 0), seconds


def _papers(objective: str, count: int = 3000) -> tuple[float, float, float]:
    """Papers in four topics that mostly cite their own, and a classifier that is right three times in five."""
    import lifted_jax as lj

    rng = np.random.default_rng(0)
    declared = (
        f"paper = {{0,...,{count - 1}}}\ntopic = {{0,...,3}}\n*Cites(paper, paper)\nTopic(paper, topic!)"
    )
    rules, papers = lj.MLN.parse(f"{declared}\n0 Cites(x, y) ^ Topic(x, t) ^ Topic(y, t)"), np.arange(count)

    def draw() -> tuple[Any, np.ndarray, np.ndarray]:
        topics, pairs = rng.integers(4, size=count), rng.integers(count, size=(8 * count, 2))
        kept = rng.random(len(pairs)) < np.where(np.diff(topics[pairs]).ravel(), 0.08, 0.7)
        logits = 1.2 * (rng.normal(size=(count, 4)) + 1.2 * np.eye(4)[topics])
        return rules.with_soft_evidence("Topic", logits), pairs[kept & (pairs[:, 0] != pairs[:, 1])], topics

    model, cites, topics = draw()
    data = [{"Cites": cites, "Topic": np.c_[papers, topics]}]
    fitted, seconds = _fitted(model, data, objective, query="Topic", unit_clauses=False)
    model, cites, topics = draw()
    model = model.with_evidence("Cites", true=cites).with_weights(fitted.weights)
    p = lj.infer(model, lj.BeliefPropagation()).marginals["Topic"]
    return (p.argmax(1) == topics).mean(), np.log(p[papers, topics]).mean(), seconds


def objectives(bench: Bench) -> None:
    """Each objective's score on held-out data, its log-likelihood for each variable there, and its seconds."""
    names = "auto", "pseudo", "bethe", "bound"
    header("data", *names)
    for data, run in (
        ("UW-CSE", lambda name: np.mean([_uwcse_area(bench, area, name)[:3] for area in AREAS], 0)),
        ("WebKB", lambda name: _webkb(bench, name)),
        ("3,000 papers", _papers),
    ):
        row(data, *("{:.3f}, {:.4f}, {:.1f} s".format(*run(name)) for name in names))


def features(bench: Bench) -> None:
    """Logistic regression on 100,000 items with 50 real features, beside scikit-learn's."""
    import pandas as pd
    from sklearn.linear_model import LogisticRegression

    import lifted_jax as lj

    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(100_000, 50))).add_prefix("F")
    y = pd.Series(rng.logistic(size=len(x)) < x @ rng.normal(size=50))
    rules, times = (
        lj.MLN.parse("real Size(item, feature)\nSpam(item)\nSpam(x) * Size(x, +f)"),
        [time.monotonic()],
    )
    theirs = LogisticRegression(C=4, fit_intercept=False, tol=1e-8, max_iter=1000).fit(x, y).coef_[0]
    times.append(time.monotonic())
    fitted = lj.learn(rules, {"Size": x, "Spam": y}, query="Spam", unit_clauses=False)
    times.append(time.monotonic())
    lj.infer(fitted.with_data(values={"Size": x}))
    header("scikit-learn, s", "learn, s", "infer, s", "largest difference in a weight")
    row(*np.diff([*times, time.monotonic()]).tolist(), float(np.abs(fitted.weights - theirs).max()))


def batching(bench: Bench) -> None:
    """Value and gradient for 64 sets of soft evidence on `collective n=32`, 50 steps each, once compiled."""
    import jax

    import lifted_jax as lj

    (path, _, evidence, *_), _ = bench.problem("collective", n=32, weight=0.1)
    model, batch = lj.read(path, evidence, query="C"), np.random.default_rng(0).normal(size=(64, 32))
    structure = lj.structure(model, lj.GDD())
    one = jax.jit(
        jax.value_and_grad(lambda u: lj.log_partition(model.with_soft_evidence("C", u), structure, steps=50))
    )
    many, seconds, values = jax.jit(jax.vmap(one)), [], []
    for run in (lambda: [one(logits)[0] for logits in batch], lambda: many(batch)[0]):
        values.append(np.array(run()))
        begin = time.monotonic()
        jax.block_until_ready(run())
        seconds.append(time.monotonic() - begin)
    header("loop, s", "vmap, s", "speed-up", "largest difference")
    row(*seconds, seconds[0] / seconds[1], float(np.abs(values[0] - values[1]).max()))


TABLES = uwcse, objectives, features, batching
