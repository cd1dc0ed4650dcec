"""The default method, with no options but the task."""

import numpy as np
from harness import Bench, header, row
from scipy.special import logsumexp


def intervals(bench: Bench) -> None:
    """60 s each, or until the target width."""
    header(
        "model",
        "target width",
        "width",
        "lower",
        "upper",
        "upper from",
        "marginals from",
        "seconds",
        "structure",
        "compiling",
        "MB",
    )
    folder, cases = bench.shared / "data/mln", []
    for weight, target in ((0.5, 1), (0.05, 6), (-0.05, 200), (-0.5, 800)):
        cases.append((f"collective weight={weight}", target, bench.problem("collective", weight=weight)[0]))
    cases.append(("complete n=2000 b=-0.01", 20, bench.problem("complete", n=2000, b=-0.01)[0]))
    cases.append(("repulsive n=64, MAP", 39, [*bench.problem("repulsive")[0], "--task", "map"]))
    one, other = folder / "cora_class", folder / "cora_er"
    cases.append(("cora_class", 100, [one / "prog.mln", "-e", one / "evidence.db", "-q", "category"]))
    cases.append(
        (
            "cora_er",
            0,
            [
                other / "predicates",
                other / "rules",
                "-e",
                other / "facts",
                "-q",
                "SameAuthor,SameTitle,SameVenue",
            ],
        )
    )
    cases.append(
        ("uwcse", 0, [folder / "uwcse/prog.mln", "-e", folder / "uwcse/evidence.db", "-q", "advisedBy"])
    )
    for name, target, arguments in cases:
        run = bench.infer(arguments, gap=target, time_limit=60)
        sources = run.result["upper_from"], run.result["marginals_from"]
        row(
            name,
            target or "none",
            run.width,
            run.lower,
            run.upper,
            *sources,
            run.seconds,
            *run.shares[1:3],
            run.megabytes,
        )


def marginals(bench: Bench) -> None:
    """The mean absolute error against the published marginals, with 10 s for each source and 60 s for `auto`."""
    methods = "bp", "mean-field", "gdd"
    header("model", *methods, "auto", "bp converged")
    for name, (arguments, known) in bench.uai().items():
        if known["marginals"]:
            numbers = iter((bench.shared / "data/uai" / known["marginals"]).read_text().split()[2:])
            published = [[float(next(numbers)) for _ in range(int(size))] for size in numbers]
            runs = [bench.infer(arguments, method=method, time_limit=10).result for method in methods]
            runs.append(bench.infer(arguments).result)
            errors = [
                np.mean([np.abs(np.subtract(p, published[int(v)])).mean() for v, p in r["marginals"].items()])
                for r in runs
            ]
            row(
                name.removesuffix(".uai"),
                *(f"{error:.3f}" for error in errors),
                runs[0]["stop"] == "converged",
            )


def _by_counts(own: np.ndarray, weight: float) -> np.ndarray:
    """The marginals of `complete`, by a forward and a backward pass over the number who are true."""
    n, k = len(own), np.arange(len(own) + 1)
    ahead = [np.where(k == 0, 0.0, -np.inf)]
    for u in own:
        ahead.append(np.logaddexp(ahead[-1], np.append(-np.inf, ahead[-1][:-1] + u)))
    behind, found = weight * (k * (k - 1) + (n - k) * (n - k - 1)), np.zeros(n)
    total = logsumexp(ahead[-1] + behind)
    for i in reversed(range(n)):
        true = np.append(behind[1:] + own[i], -np.inf)
        found[i], behind = np.exp(logsumexp(ahead[i] + true) - total), np.logaddexp(behind, true)
    return found


def population(bench: Bench) -> None:
    """The mean absolute error of the marginals of `complete n=2000`, after 60 s."""
    header("b", "error", "marginals from", "width")
    own = np.random.default_rng(0).uniform(-np.log(99), np.log(99), 2000).round(6)  # as problems.py has it
    for weight in (0.0002, -0.01):
        run = bench.infer(bench.problem("complete", n=2000, b=weight)[0])
        found = [run.result["marginals"][f"V(P{i})"] for i in range(2000)]
        row(
            weight,
            float(np.abs(found - _by_counts(own, weight)).mean()),
            run.result["marginals_from"],
            run.width,
        )


TABLES = intervals, marginals, population
