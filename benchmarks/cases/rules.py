"""Rules over unknown relations, beside the products that one would write by hand."""

import gzip
import itertools
import resource
import runpy
import time

import numpy as np
import pandas as pd
from harness import Bench, header, row
from scipy import sparse

import lifted_jax as lj

_FREEBASE = {
    "Born": "/people/person/place_of_birth",
    "Lived": "/people/person/places_lived./people/place_lived/location",
    "Country": "/base/biblioness/bibs_location/country",
    "Citizen": "/people/person/nationality",
    "Acted": "/film/actor/film./film/performance/film",
    "Speaks": "/people/person/languages",
    "Language": "/film/film/language",
    "Made": "/film/film/country",
    "Contains": "/location/location/contains",
}
_CHAINS = """11 Born(x, y) ^ Country(y, z) => Citizen(x, z)
10 Lived(x, y) ^ Country(y, z) => Citizen(x, z)
8 Acted(y, x) ^ Speaks(y, z) => Language(x, z)
7 Acted(y, x) ^ Citizen(y, z) => Made(x, z)
9 Contains(x, y) ^ Contains(y, z) => Contains(x, z)"""


def sparse_chains(bench: Bench) -> None:
    """Five chain rules on nine open relations of FB15k-237: average precision on the test triples."""
    folder = bench.shared / "data/relational/fb15k237"
    train, test = (
        pd.read_csv(folder / f"{name}.tsv.gz", sep="\t", header=None) for name in ("train", "test")
    )
    entities = pd.Index(pd.unique(pd.concat([train, test])[[0, 2]].to_numpy().ravel()))
    n = len(entities)

    def pairs(frame: pd.DataFrame, name: str) -> np.ndarray:
        own = frame[frame[1] == _FREEBASE[name]]
        return np.column_stack([entities.get_indexer(own[0]), entities.get_indexer(own[2])])

    def precision(name: str, rows: np.ndarray, scores: np.ndarray) -> float:
        """A test triple that is not among the rows counts as never found."""
        flat, right = rows.astype(np.int64) @ [n, 1], pairs(test, name) @ [n, 1]
        is_new = ~np.isin(flat, pairs(train, name) @ [n, 1])
        rank = np.unique(-scores[is_new], return_inverse=True)[1]
        hits = np.bincount(rank, np.isin(flat, right)[is_new])
        return float((hits * hits.cumsum() / np.bincount(rank).cumsum()).sum() / len(right))

    facts, begin = {name: pairs(train, name) for name in _FREEBASE}, time.monotonic()
    text = (
        f"e = {{0,...,{n - 1}}}\n" + "".join(f"{name}(e, e)\n-12 {name}(x, y)\n" for name in facts) + _CHAINS
    )
    model = lj.MLN.parse(text, query=list(facts)).with_data(facts={k: v.tolist() for k, v in facts.items()})
    marginals, middle = lj.infer(model, until="marginals", time_limit=50).marginals, time.monotonic()
    known = {name: sparse.csr_array((np.ones(len(own)), own.T), shape=(n, n)) for name, own in facts.items()}
    paths = {
        "Citizen": (11 * known["Born"] + 10 * known["Lived"]) @ known["Country"],
        "Language": known["Acted"].T @ known["Speaks"],
        "Made": known["Acted"].T @ known["Citizen"],
        "Contains": known["Contains"] @ known["Contains"],
    }
    seconds = middle - begin, time.monotonic() - middle
    header("relation", "marginals", "weighted path counts in SciPy")
    for name, counts in paths.items():
        ours, theirs = marginals.to_pandas(name, long=True, above=1e-4).to_numpy(float), counts.tocoo()
        row(
            name,
            precision(name, ours[:, :2], ours[:, 2]),
            precision(name, np.transpose(theirs.coords), theirs.data),
        )
    row("seconds", *seconds)
    row("peak MB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, "")


def upper_bounds(bench: Bench) -> None:
    """Soft transitivity on 1,000 mentions: upper bounds on ln Z, beside one from triples that share no atom."""
    rng, n = np.random.default_rng(0), 1000
    entity = rng.integers(n // 5, size=n)
    u = rng.normal(np.where(entity[:, None] == entity, 1.5, -9.0), 2.0)
    model = lj.MLN.parse(f"m = {{0,...,{n - 1}}}\nSame(m, m)\n-0.5 Same(x, y) ^ Same(y, z) ^ !Same(x, z)")
    result, begin = lj.infer(model.with_soft_evidence("Same", u), time_limit=20), time.monotonic()
    q, free, used = 1 / (1 + np.exp(-u)), np.logaddexp(0, u).sum(), np.eye(n, dtype=bool)
    likely = [np.flatnonzero(own > 0.05) for own in q]
    triples = [(x, y, z) for x in range(n) for y in likely[x] for z in likely[y]]
    disjoint = free
    for mass, x, y, z in sorted(
        ((q[x, y] * q[y, z] * (1 - q[x, z]), x, y, z) for x, y, z in triples), reverse=True
    ):
        if not used[[x, y, x], [y, z, z]].any():
            used[[x, y, x], [y, z, z]] = True
            disjoint += np.log1p(mass * np.expm1(-0.5))
    header("bound", "upper", "above the lower bound", "seconds")
    row(f"auto ({result.upper_from})", result.upper, result.upper - result.lower, result.seconds["total"])
    row("disjoint triples in NumPy", disjoint, disjoint - result.lower, time.monotonic() - begin)
    row("no penalties", free, free - result.lower, "")


def best_worlds(bench: Bench) -> None:
    """MAP by the default method in at most 20 s, beside the score of a plain rule of thumb."""

    def mentions(n: int) -> tuple[str, np.ndarray, float]:
        """The plain world has the atoms whose evidence is positive."""
        entity = rng.integers(n // 5, size=n)
        u = rng.normal(np.where(entity[:, None] == entity, 1.5, -9.0), 2.0)
        true = (u > 0).astype(float)
        return (
            "-0.5 R(x, y) ^ R(y, z) ^ !R(x, z)",
            u,
            (u * true).sum() - 0.5 * (true @ true * (1 - true)).sum(),
        )

    def ranking(n: int) -> tuple[str, np.ndarray, float]:
        """The plain world sorts the items by their net wins."""
        skill = rng.normal(size=n)
        u = rng.normal(skill[:, None] - skill)
        wins = (u - u.T).sum(1)
        rules = "!R(x, x).\nR(x, y) ^ R(y, z) => R(x, z).\nx != y => R(x, y) v R(y, x)."
        return rules, u, u[wins[:, None] > wins].sum()

    header("job", "items", "plain", "lower", "upper", "seconds")
    for job, n in (mentions, 1000), (ranking, 60), (ranking, 300):
        rng = np.random.default_rng(0)
        rules, u, plain = job(n)
        model = lj.MLN.parse(f"i = {{1,...,{n}}}\nR(i, i)\n{rules}").with_soft_evidence("R", u)
        begin = time.perf_counter()
        result = lj.infer(model, task="map", time_limit=20)
        scores = (f"{own:,.2f}" for own in (plain, result.lower, result.upper))
        row(job.__name__, n, *scores, time.perf_counter() - begin)


def _plain_gibbs(n: int, seconds: float) -> tuple[float, float]:
    """The friends and smokers, one atom at a time. `apart` is the friendships without the diagonal."""
    rng, means, end = np.random.default_rng(0), [], time.monotonic() + seconds
    friends, apart, smokes = np.zeros((n, n)), np.zeros((n, n)), np.r_[np.arange(1, 11) % 2, np.zeros(n - 10)]
    alone = np.logaddexp(2.3, 1.5) - np.logaddexp(3.8, 1.5) - 1.4  # with cancer summed out
    while time.monotonic() < end:
        for (x, y), noise in np.ndenumerate(rng.logistic(size=(n, n))):
            opened = apart[y] @ (1 - friends[x]) + apart[:, x] @ (1 - friends[:, y]) if x != y else 0
            odds = -4.6 - 1.1 * smokes[x] * (1 - smokes[y]) - 2 * (opened - apart[x] @ apart[:, y])
            friends[x, y] = odds > noise
            apart[x, y] = friends[x, y] * (x != y)
        for x in range(10, n):
            smokes[x] = alone + 1.1 * (apart[:, x] @ smokes - apart[x] @ (1 - smokes)) > rng.logistic()
        means.append((friends.mean(), smokes[10:].mean()))
    return tuple(np.mean(means[len(means) // 5 :], 0))


def friends_of_friends(bench: Bench) -> None:
    """Thesis figure 5.1 with 100 people: the mean marginals of the friendships, and of the unknown smokers."""
    (path, _, evidence, _, query), _ = bench.problem("transitive", n=100)
    model = lj.read(path, evidence, query=query.split(","))
    header("source", "seconds", "Friends", "Smokes")
    results = list(lj.anytime(model, until="marginals", time_limit=15))
    for result in {each.marginals_from: each for each in results if each.marginals_from}.values():
        means = result.marginals["Friends"].mean(), result.marginals["Smokes"][10:].mean()
        row(result.marginals_from, result.seconds["total"], *map(float, means))
    row("Gibbs sampling in NumPy", 15.0, *_plain_gibbs(100, 15))


def best_partitions(bench: Bench) -> None:
    """MAP on an equivalence relation in 10 s, beside the connected components of the pairs that attract."""
    tables = {"cora": np.load(bench.shared / "data/relational/cora_matches.npz")["tenths"] / 10}
    for name in ("zoo", "soybean-large"):
        with gzip.open(bench.shared / f"data/optimisation/{name}.cp.gz", "rt") as file:
            size, *weights = map(int, file.read().split())
        tables[name] = np.zeros((size, size))
        tables[name][np.triu_indices(size, 1)] = weights
    tables["uniform"] = np.triu(np.random.default_rng(0).uniform(-100, 100, (300, 300)), 1)
    rules = "Same(r, r)\nSame(x, x).\nSame(x, y) => Same(y, x).\nSame(x, y) ^ Same(y, z) => Same(x, z)."
    header("scores", "items", "components", "lower", "upper", "seconds")
    for name, u in tables.items():
        labels, begin = sparse.csgraph.connected_components(u + u.T > 0)[1], time.monotonic()
        model = lj.MLN.parse(f"r = {{1,...,{len(u)}}}\n{rules}").with_soft_evidence("Same", u)
        best = lj.infer(model, task="map", time_limit=10)
        row(
            name, len(u), u[labels[:, None] == labels].sum(), best.lower, best.upper, time.monotonic() - begin
        )


def cleaning(bench: Bench) -> None:
    """A table of 1,000 rows with a tenth of its cells redrawn: the share that is right, beside majority votes."""
    rng, n = np.random.default_rng(0), 1000
    sizes = {"Name": 166, "Zip": 100, "City": 33, "State": 10}
    true, chain = {"Name": rng.integers(sizes["Name"], size=n)}, list(itertools.pairwise(sizes))
    for left, right in chain:
        true[right] = rng.integers(sizes[right], size=sizes[left])[true[left]]
    seen = pd.DataFrame(
        {
            name: np.where(rng.random(n) < 0.1, rng.integers(sizes[name], size=n), own)
            for name, own in true.items()
        }
    )
    lines = [f"row = {{1,...,{n}}}"]
    for name, size in sizes.items():
        lines += [f"{name.lower()} = {{1,...,{size}}}", f"{name}(row, {name.lower()}!)"]
    lines += [f"1 {left}(r, a) ^ {left}(s, a) ^ {right}(r, b) => {right}(s, b)" for left, right in chain]
    model, begin = lj.MLN.parse("\n".join(lines)), time.monotonic()
    for name, size in sizes.items():
        model = model.with_soft_evidence(name, np.log(9 * size) * np.eye(size)[seen[name]])
    marginals, middle = lj.infer(model, until="marginals", time_limit=20).marginals, time.monotonic()
    voted = seen.copy()
    for left, right in chain:
        voted[right] = voted.groupby(left)[right].transform(lambda own: own.mode().iloc[0])
    header("column", "observed", "marginals", "majority votes")
    for name, own in true.items():
        row(
            name,
            *(float(np.mean(each == own)) for each in (seen[name], marginals[name].argmax(1), voted[name])),
        )
    row("seconds", "", middle - begin, time.monotonic() - middle)


def transitive_layer(bench: Bench) -> None:
    """Soft transitivity as a layer: the gradient of five steps of mean field, beside the same steps in plain JAX."""
    import jax
    import jax.numpy as jnp

    def score(q: jax.Array, logits: jax.Array) -> jax.Array:
        apart = q - jnp.diag(jnp.diag(q))
        return (logits * q).sum() - 0.5 * (apart @ apart * (1 - q)).sum()

    def plain(logits: jax.Array) -> jax.Array:
        def step(_: int, q: jax.Array) -> jax.Array:
            return (q + jax.nn.sigmoid(jax.grad(score)(q, logits))) / 2

        return jax.lax.fori_loop(0, 5, step, jax.nn.sigmoid(logits))

    header("Items", "First step, s", "A step, ms", "Plain JAX's first, s", "Its step, ms")
    for n in (32, 128, 512, 1024):
        rules = f"m = {{0,...,{n - 1}}}\nSame(m, m)\n-0.5 Same(x, y) ^ Same(y, z) ^ !Same(x, z)"
        layer, cells = lj.Layer(lj.MLN.parse(rules), lj.MeanField(), "Same", 5), []
        logits = jnp.asarray(np.random.default_rng(0).normal(-7, 3, (n, n)), jnp.float32)
        for chances in (lambda own, layer=layer: layer(Same=own).marginals()["Same"], plain):
            step, seconds = jax.jit(jax.grad(lambda own, f=chances: (f(own) ** 2).sum())), []
            for _ in range(8):
                begin = time.monotonic()
                step(logits).block_until_ready()
                seconds.append(time.monotonic() - begin)
            cells += seconds[0], 1e3 * float(np.median(seconds[1:]))
        row(n, *cells)


def record_blocks(bench: Bench) -> None:
    """ln Z of 20,000 records in blocks, with and without stray pairs, beside NumPy on blocks that it is told."""
    problems = runpy.run_path(str(bench.shared / "problems.py"))
    header("strays", "lower", "upper", "seconds", "NumPy: lower", "upper", "seconds")
    for strays in 0.0, 0.5:
        known = problems["records"](bench.scratch, strays=strays)
        model = lj.read(known["model"], known["evidence"], query="Same")
        result = lj.infer(model, time_limit=10)
        (block, pairs, u), begin = problems["record_arrays"](20_000, strays, 0), time.monotonic()
        sizes, inside = np.bincount(block), block[pairs[:, 0]] == block[pairs[:, 1]]
        scores, place = (
            np.zeros((len(sizes), 10, 10)),
            np.arange(len(block)) - (sizes.cumsum() - sizes)[block],
        )
        scores[block[pairs[inside, 0]], *place[pairs[inside]].T] = u[inside]
        lower = sum(
            problems["over_partitions"](scores[sizes == k, :k, :k], np.logaddexp).sum() for k in set(sizes)
        )
        plain = lower, lower + np.logaddexp(0, u[~inside]).sum(), time.monotonic() - begin
        row(strays, result.lower, result.upper, result.seconds["total"], *plain)


TABLES = (
    cleaning,
    best_partitions,
    friends_of_friends,
    sparse_chains,
    upper_bounds,
    best_worlds,
    transitive_layer,
    record_blocks,
)
