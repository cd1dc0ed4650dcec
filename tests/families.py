"""Families of models, of any size, whose answers are worked out without the package and to 80 digits.

A case has a `model`, `value(task)`, `marginals()` for some of its keys, and `achieved(task, assignment)`,
which is an assignment's score for `map` and ln Z given it for `mmap`.
"""

import functools
import itertools
from dataclasses import dataclass

import mpmath
import numpy as np
from scipy.special import gammaln

import lifted_jax as lj

mp = mpmath.mp.clone()
mp.dps = 80
exp = np.frompyfunc(lambda number: mp.exp(mp.mpf(number)), 1, 1)

MASKS = {"zeros": -np.inf, "-1e30": -1e30, "-1e20": -1e20, "-1e9": -1e9}
STYLES = (*MASKS, "unaries", "cancelling", "offsets", "rewards", "unavoidable", "mild")


def strip_edges(length, width):
    """The edges of a grid whose column c holds the variables from c × width."""
    at = np.arange(length * width).reshape(length, width)
    return np.r_[np.c_[at[:, :-1].ravel(), at[:, 1:].ravel()], np.c_[at[:-1].ravel(), at[1:].ravel()]]


def styled_tables(style, seed, count, edges, states=2):
    """Unary and pairwise log tables that allow some world. A seed gives every mask the same places."""
    rng = np.random.default_rng(seed)
    unaries, pairs = rng.normal(size=(count, states)), rng.normal(size=(len(edges), states, states))
    planted, masked = rng.integers(states, size=count), rng.random(pairs.shape) < rng.choice([0.05, 0.2, 0.5])
    masked[np.arange(len(edges)), *planted[edges.T]] = False
    big = 10.0 ** rng.choice([6, 9, 12, 15]) * (1 + rng.random())
    if style in MASKS:
        pairs[masked] = MASKS[style]
    elif style == "unaries":  # they pull towards the zeros
        pairs[masked] = -np.inf
        unaries[np.arange(count), (planted + 1) % states] += big * (rng.random(count) < 0.3)
    elif style == "cancelling":  # an edge takes back what a state gains
        for edge in np.flatnonzero(rng.random(len(edges)) < 0.3):
            unaries[edges[edge, 0], 1] += big
            pairs[edge, 1] -= big
    elif style == "offsets":  # they add up to little
        offsets = big * rng.normal(size=count)
        unaries += (offsets - offsets.mean())[:, None]
    elif style == "rewards":  # "always" in place of "never"
        pairs[~masked] += rng.choice([1e9, 1e20, 1e30])
    elif (
        style == "unavoidable"
    ):  # one variable is masked in some states by itself, and in the rest by an edge
        mask = rng.choice([-1e9, -1e20, -1e30])
        pairs[masked] = unaries[edges[0, 0], 0] = pairs[0, 1:] = mask
    return unaries, pairs


def pairwise(unaries, edges, pairs, **options):
    factors = lj.Factors(np.arange(len(unaries))[:, None], unaries), lj.Factors(edges, pairs)
    return lj.FactorGraph([unaries.shape[1]] * len(unaries), factors, **options)


@dataclass
class Strip:
    """A chain or a ladder, solved by transfer matrices. The query is its first half."""

    style: str
    seed: int
    length: int
    width: int = 2
    states: int = 2

    def __post_init__(self):
        width, edges = self.width, strip_edges(self.length, self.width)
        unaries, pairs = styled_tables(self.style, self.seed, self.length * width, edges, self.states)
        self.model = pairwise(unaries, edges, pairs, query=range(self.length // 2 * width))
        self.columns = columns = np.array(list(itertools.product(range(self.states), repeat=width)))
        # steps[c] weighs a state of column c - 1 with one of column c. The rows of the first are equal.
        self.steps = np.full((self.length, len(columns), len(columns)), mp.one)
        for variable, table in enumerate(exp(unaries)):
            self.steps[variable // width] *= table[columns[:, variable % width]]
        for (left, right), table in zip(edges, exp(pairs), strict=True):
            rows = columns[:, left % width] if left // width == right // width else columns[:, [left % width]]
            self.steps[right // width] *= table[rows, columns[:, right % width]]

    def maximised(self, task):
        return {"sum": 0, "mmap": self.length // 2, "map": self.length}[task]

    def behind(self, maximised):
        """For each c, the weight of the columns from c on, given the state of the one before."""
        found = [np.full(len(self.columns), mp.one)]
        for column in reversed(range(self.length)):
            terms = self.steps[column] * found[-1]
            found.append(terms.max(1) if column < maximised else terms.sum(1))
        return found[::-1]

    def value(self, task):
        return float(mp.log(self.behind(self.maximised(task))[0][0]))

    def marginals(self):
        behind, ahead, found = self.behind(0), self.steps[0, 0], {}
        for column in range(self.length):
            ahead = ahead @ self.steps[column] if column else ahead
            joint = (ahead * behind[column + 1] / behind[0][0]).astype(float)
            for row in range(self.width):
                found[column * self.width + row] = np.bincount(self.columns[:, row], joint)
        return found

    def achieved(self, task, assignment):
        count = self.maximised(task)
        world = np.reshape([assignment[v] for v in range(count * self.width)], (count, self.width))
        path = np.r_[0, np.ravel_multi_index(world.T, [self.states] * self.width)]
        weight = self.steps[np.arange(count), path[:-1], path[1:]].prod()
        return float(mp.log(weight * self.behind(0)[count][path[-1]]))


@dataclass
class Choice:
    """Exactly k of n binary variables, solved by symmetric polynomials. The query is the first two."""

    n: int
    k: int
    mask: float
    spread: float
    seed: int

    def __post_init__(self):
        n, self.gains = self.n, self.spread * np.random.default_rng(self.seed).normal(size=self.n)
        self.counts = np.where(np.arange(n + 1) == self.k, 0, self.mask)
        unaries = lj.Factors(np.arange(n)[:, None], np.c_[np.zeros(n), self.gains])
        self.model = lj.FactorGraph(
            [2] * n, [unaries, lj.Cardinality(np.arange(n), self.counts)], query=[0, 1]
        )

    @functools.cached_property
    def joint(self):
        """The weight of each state of the query."""
        odds, counts, rest = exp(self.gains), exp(self.counts), np.array([mp.one])
        for one in odds[2:]:
            rest = np.append(rest, 0) + np.append(0, rest * one)
        weights = [
            odds[0] ** a * odds[1] ** b * (rest @ counts[a + b :][: len(rest)]) for a, b in np.ndindex(2, 2)
        ]
        return np.reshape(weights, (2, 2))

    def score(self, chosen):
        return float(mp.fsum([*self.gains[chosen], self.counts[len(chosen)]]))

    def value(self, task):
        if task == "map":
            return max(self.score(np.argsort(-self.gains)[:count]) for count in range(self.n + 1))
        return float(mp.log(self.joint.sum() if task == "sum" else self.joint.max()))

    def marginals(self):
        return {v: (self.joint.sum(1 - v) / self.joint.sum()).astype(float) for v in (0, 1)}

    def achieved(self, task, assignment):
        if task == "map":
            return self.score(np.flatnonzero([assignment[v] for v in range(self.n)]))
        return float(mp.log(self.joint[assignment[0], assignment[1]]))


@functools.lru_cache(8)
def parsed(n, text, query):
    return lj.MLN.parse(f"p = {{1,...,{n}}}\n{text}", query=query)


def population(n, predicates, soft, weights, hard=(), query=None):
    text = "\n".join(
        [*predicates, *(f"1 {formula}" for formula in soft), *(f"{formula}." for formula in hard)]
    )
    return parsed(n, text, query).with_weights(np.array(weights, float))


@dataclass
class Individuals:
    """Independent objects with two traits, in closed form. The query is A."""

    n: int
    a: float
    b: float
    implication: float = 0
    cancelled: float = 0  # A gains this, and loses it again with B and without
    unavoidable: float = 0  # B scores this, and so does its opposite

    def __post_init__(self):
        rules = [
            (self.a, "A(x)", [[0, 0], [1, 1]]),
            (self.cancelled, "A(x) ^ (B(x) v !B(x))", [[0, 0], [1, 1]]),
            (self.b, "B(x)", [[0, 1], [0, 1]]),
            (self.implication, "A(x) => B(x)", [[1, 1], [0, 1]]),
            (-self.cancelled, "A(x) ^ B(x)", [[0, 0], [0, 1]]),
            (-self.cancelled, "A(x) ^ !B(x)", [[0, 0], [1, 0]]),
            (self.unavoidable, "B(x)", [[0, 1], [0, 1]]),
            (self.unavoidable, "!B(x)", [[1, 0], [1, 0]]),
        ]
        weights, soft, _ = zip(*rules, strict=True)
        self.model = population(self.n, ["A(p)", "B(p)"], soft, weights, query="A")
        self.joint = exp(sum(np.array(truth, object) * mp.mpf(weight) for weight, _, truth in rules))

    def value(self, task):
        one = {"sum": self.joint.sum(), "map": self.joint.max(), "mmap": self.joint.sum(1).max()}[task]
        return float(self.n * mp.log(one))

    def marginals(self):
        true = self.joint[1].sum(), self.joint[:, 1].sum()
        return {
            name: float(weight / self.joint.sum())
            for name, weight in zip(("A(1)", "B(1)"), true, strict=True)
        }

    def achieved(self, task, assignment):
        kinds = 2 * assignment["A"] + assignment["B"] if task == "map" else assignment["A"]
        weights = self.joint.ravel() if task == "map" else self.joint.sum(1)
        return float(mp.fsum(int(count) * mp.log(weights[k]) for k, count in enumerate(np.bincount(kinds))))


# A formula's true groundings when k of n objects have S, and its groundings in all.
COUPLINGS = {
    "S(x) v S(y)": (lambda k, n: n * n - (n - k) ** 2, lambda n: n * n),
    "S(x) => S(y)": (lambda k, n: n * n - k * (n - k), lambda n: n * n),
    "S(x) ^ S(y)": (lambda k, n: k * k, lambda n: n * n),
    "EXIST x S(x)": (lambda k, n: 1 * (k > 0), lambda n: 1),
    "#x[S(x)] = 2": (lambda k, n: 1 * (k == 2), lambda n: 1),
    "#x[S(x)] >= 3": (lambda k, n: 1 * (k >= 3), lambda n: 1),
}


@dataclass
class Crowd:
    """A formula that depends on how many objects have S, beside an independent U. The query is S.

    The sum runs over the counts that matter, so it is quick where S is rare or nearly universal.
    """

    n: int
    formula: str
    coupling: float | None  # None makes the formula hard
    s: float
    u: float

    def __post_init__(self):
        soft, weights, hard = ["S(x)", "U(x)"], [self.s, self.u], [self.formula]
        if self.coupling is not None:
            soft, weights, hard = soft + hard, [*weights, self.coupling], []
        self.model = population(self.n, ["S(p)", "U(p)"], soft, weights, hard, "S")

    def score(self, k):
        true, groundings = COUPLINGS[self.formula]
        if self.coupling is None:
            return k * mp.mpf(self.s) if true(k, self.n) == groundings(self.n) else -mp.inf
        return k * mp.mpf(self.s) + true(k, self.n) * mp.mpf(self.coupling)

    def counts(self, summed):
        """The counts within 80 nats of the best. Groundings are taken from their best, so nothing cancels."""
        n, k = self.n, np.arange(self.n + 1)
        true = COUPLINGS[self.formula][0](k, n)
        if self.coupling is None:
            rough = np.where(true == true.max(), 0, -np.inf)
        else:
            rough = self.coupling * (true - (true.max() if self.coupling > 0 else true.min()))
        rough = rough + self.s * k - summed * (gammaln(k + 1) + gammaln(n - k + 1))
        return np.flatnonzero(rough > rough.max() - 80).tolist()

    @functools.cached_property
    def weights(self):
        return {k: mp.binomial(self.n, k) * mp.exp(self.score(k)) for k in self.counts(True)}

    def value(self, task):
        rest = self.n * (max(mp.mpf(self.u), 0) if task == "map" else mp.log1p(mp.exp(self.u)))
        if task == "sum":
            return float(mp.log(mp.fsum(self.weights.values())) + rest)
        return float(max(map(self.score, self.counts(False))) + rest)

    def marginals(self):
        mean = mp.fsum(k * weight for k, weight in self.weights.items()) / mp.fsum(self.weights.values())
        return {"S(1)": float(mean / self.n), "U(1)": float(mp.sigmoid(self.u))}

    def achieved(self, task, assignment):
        score = self.score(int(assignment["S"].sum()))
        if task == "map":
            return float(score + int(assignment["U"].sum()) * mp.mpf(self.u))
        return float(score + self.n * mp.log1p(mp.exp(self.u)))


@dataclass
class Witnesses:
    """Every object has a friend, in closed form. It has the task `sum` alone."""

    n: int
    weight: float

    def __post_init__(self):
        self.model = population(self.n, ["F(p, p)"], ["F(x, y)"], [self.weight], ["EXIST y F(x, y)"])
        self.free = self.n * mp.log1p(mp.exp(self.weight))

    def value(self, task):
        return float(self.n * mp.log(mp.expm1(self.free)))

    def marginals(self):
        return {"F(1, 2)": float(mp.sigmoid(self.weight) / -mp.expm1(-self.free))}


@dataclass
class RareWitness:
    """Someone has a rare S, which tilts their many links, in closed form. It has the task `sum` alone."""

    n: int
    s: float
    link: float

    def __post_init__(self):
        n, soft = self.n, ["S(x)", "F(x, y)", "F(x, y) ^ S(x)"]
        self.model = population(n, ["S(p)", "F(p, p)"], soft, [self.s, self.link, 1 / n], ["EXIST x S(x)"])
        self.plain, tilted = (n * mp.log1p(mp.exp(mp.mpf(self.link) + tilt)) for tilt in (0, 1 / n))
        self.odds = self.s + tilted - self.plain
        self.free = n * mp.log1p(mp.exp(self.odds))

    def value(self, task):
        return float(self.n * self.plain + mp.log(mp.expm1(self.free)))

    def marginals(self):
        return {"S(1)": float(mp.sigmoid(self.odds) / -mp.expm1(-self.free))}


def graph_worlds(graph):
    """Every world of a tiny graph, with its score."""
    for world in itertools.product(*map(range, graph.domain_sizes)):
        states, terms = np.array(world), []
        for group in graph.factors:
            if isinstance(group, lj.Cardinality):
                terms.append(group.log_values[states[group.scope].sum()])
            else:
                terms += list(group.log_tables[np.arange(len(group.scopes)), *states[group.scopes].T])
        yield dict(enumerate(world)), sum(map(mp.mpf, terms))


# Each formula's truth at each grounding, given an array of truths for each predicate.
TRUTHS = {
    "A(x)": lambda w: w["A"],
    "B(x)": lambda w: w["B"],
    "!B(x)": lambda w: ~w["B"],
    "A(x) => B(x)": lambda w: ~w["A"] | w["B"],
    "A(x) ^ B(x)": lambda w: w["A"] & w["B"],
    "A(x) ^ !B(x)": lambda w: w["A"] & ~w["B"],
    "A(x) ^ (B(x) v !B(x))": lambda w: w["A"],
    "S(x)": lambda w: w["S"],
    "U(x)": lambda w: w["U"],
    "S(x) v S(y)": lambda w: w["S"][:, None] | w["S"],
    "S(x) => S(y)": lambda w: ~w["S"][:, None] | w["S"],
    "S(x) ^ S(y)": lambda w: w["S"][:, None] & w["S"],
    "EXIST x S(x)": lambda w: w["S"].any(),
    "#x[S(x)] = 2": lambda w: w["S"].sum() == 2,
    "#x[S(x)] >= 3": lambda w: w["S"].sum() >= 3,
    "F(x, y)": lambda w: w["F"],
    "F(x, y) ^ S(x)": lambda w: w["F"] & w["S"][:, None],
    "EXIST y F(x, y)": lambda w: w["F"].any(1),
}


def population_worlds(model, shapes, hard):
    """Every world of a tiny population, with its score."""
    arrays = [
        [np.reshape(bits, shape) for bits in itertools.product((False, True), repeat=int(np.prod(shape)))]
        for shape in shapes.values()
    ]
    for truths in itertools.product(*arrays):
        world = dict(zip(shapes, truths, strict=True))
        counts = [int(TRUTHS[formula](world).sum()) for formula in model.formulas]
        score = mp.fdot(counts, model.weights.tolist())
        allowed = all(TRUTHS[formula](world).all() for formula in hard)
        yield {name: truth.astype(int) for name, truth in world.items()}, score if allowed else -mp.inf
