"""Whole process against whole process. The peers need the `peers` extra."""

import math
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from harness import Bench, header, row, short, wait

PARTS = "reading", "structure", "compiling", "optimising"
EXAMPLES = Path(__file__).parents[2] / "examples"


def _python(code: str) -> tuple[float, float]:
    begin, memory = time.monotonic(), wait(subprocess.Popen([sys.executable, "-c", code]))
    return time.monotonic() - begin, memory


def start(bench: Bench) -> None:
    """Seconds for the whole process, and where they go. The rest is starting Python and importing."""
    header("case", "cache", "seconds", *PARTS, "cost", "MB")
    row("`import jax, optax`", "", min(_python("import jax, optax")[0] for _ in range(3)), *[""] * 6)
    readme = [EXAMPLES / "smokers.mln", "-e", EXAMPLES / "smokers.db", "-q", "Smokes,Cancer"]
    small, large = (bench.problem("complete", n=n)[0] for n in (320, 1000))
    for name, arguments, options in (
        ("the README's example", readme, {}),
        ("complete n=320 to 1 nat, `wmb`", small, {"method": "wmb", "gap": 1}),
        ("the same, `gdd`", small, {"method": "gdd", "gap": 1}),
        ("the same, `gdd --split full`", small, {"method": "gdd", "split": "full", "gap": 1}),
        ("complete n=1000 to 5 nats, `wmb`", large, {"method": "wmb", "gap": 5}),
        ("the same, `gdd --split full`", large, {"method": "gdd", "split": "full", "gap": 5}),
    ):
        for cache, run in zip(("cold", "warm"), bench.cold_and_warm(arguments, **options), strict=True):
            times = (f"{seconds:.2f}" for seconds in (run.seconds, *run.shares))
            row(
                name * (cache == "cold"), cache, *times, float(run.result["trace"][-1]["cost"]), run.megabytes
            )


def _ground_complete(bench: Bench, n: int) -> tuple[list, list, float]:
    arguments, exact = bench.problem("complete", n=n)
    path = bench.scratch / f"complete-{n}.uai"
    _python(f"import lifted_jax as lj; lj.write(lj.read({arguments[0]!r}), {str(path)!r})")
    return arguments, [path], exact


def complete(bench: Bench) -> None:
    """Seconds to within 1 nat of exact. pyGMs reads the ground model, and takes its best setting to n=320."""
    header("n", "solver", "seconds", "upper − exact", "MB")

    def pygms(n: int, files: list, exact: float, setting: tuple, limit: float) -> tuple[float, float]:
        reports, memory = bench.peer(
            "pygms", files, "given", setting[0], 10**6, *setting[1:], exact + 1, limit=limit
        )
        left, at = (reports[-1]["upper"] - exact, reports[-1]["at"]) if reports else (math.inf, 0.0)
        label = "pyGMs, i-bound {}, steps {} and {}".format(*setting)
        row(n, label, at if left <= 1 else f"stopped at {limit:.0f}", left, memory)
        return at if left <= 1 else math.inf, left

    _, files, exact = _ground_complete(bench, 100)
    settings = [
        (ibound, step, weight_step) for ibound in (1, 4, 8) for step, weight_step in ((0.5, 0.1), (1.0, 0.0))
    ]
    best = min(settings, key=lambda setting: pygms(100, files, exact, setting, 30))
    arguments, files, exact = _ground_complete(bench, 320)
    ours = bench.cold_and_warm(arguments, method="wmb", gap=1)[1]
    row(320, "`wmb`, warm", ours.seconds, ours.upper - exact, ours.megabytes)
    pygms(320, files, exact, best, 70 * ours.seconds)


def race(bench: Bench) -> None:
    """Seconds until the default method, warm, has pyGMs's bound from ten iterations at i-bound 10 or 20 s."""
    header("model", "pyGMs's bound", "pyGMs", "ours", "pyGMs's MB", "ours")
    for name, (arguments, _) in bench.uai().items():
        reports, memory = bench.peer("pygms", arguments, "minfill", 10, 10, 0.5, 0.1, "-inf", limit=20)
        if reports:
            upper, at = reports[-1]["upper"], reports[-1]["at"]
            for stop in (1.5 * at + 1, 3 * at + 2, 60):
                run = bench.cold_and_warm(arguments, stop=stop)[1]
                if run.upper <= upper + 1e-6:
                    break
            row(
                short(name),
                f"{upper:.2f}",
                f"{at:.2f}",
                f"{run.seconds_to(upper + 1e-6):.2f}",
                memory,
                run.megabytes,
            )
        else:
            row(short(name), "none", "", "", memory, "")


def toulbar2(bench: Bench) -> None:
    """MAP with a limit of 10 s: the default method, warm, beside pytoulbar2. A width of 0 is a proof."""
    import lifted_jax as lj

    header("model", "our assignment", "width", "seconds", "toulbar2's assignment", "seconds")
    for name, (arguments, _) in bench.uai().items():
        run = bench.cold_and_warm(arguments, task="map", time_limit=10)[1]
        theirs = "none", ""
        for report in bench.peer("toulbar2", arguments, 10, limit=30)[0]:
            score = lj.score(lj.read(*arguments[::2]), dict(enumerate(report["assignment"])))
            theirs = f"{score:.2f}", f"{report['at']:.1f}"
        row(short(name), f"{run.lower:.2f}", f"{run.width:.2f}", f"{run.seconds:.1f}", *theirs)


def reading(bench: Bench) -> None:
    """Reading a database of random links from Python, imports included."""
    header("atoms", "seconds", "MB")
    (rules := bench.scratch / "links.mln").write_text(
        "Link(page, page)\nOn(page)\n1 Link(x, y) ^ On(x) => On(y)\n"
    )
    for atoms in (10**5, 10**6):
        pairs = np.random.default_rng(0).integers(atoms // 10, size=(atoms, 2))
        np.savetxt(links := bench.scratch / "links.db", pairs, "Link(P%d, P%d)")
        row(f"{atoms:,}", *_python(f"import lifted_jax as lj; lj.read({str(rules)!r}, {str(links)!r})"))


TABLES = start, complete, race, toulbar2, reading
