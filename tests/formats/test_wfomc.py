"""WFOMC's files, against enumeration by the format's own meaning, and against closed forms."""

import itertools
import math
import operator
import random
import warnings

import numpy as np
import pytest
from scipy.special import logsumexp

import lifted_jax as lj
from lifted_jax._errors import Contradiction, LimitError, accepted
from lifted_jax._lift.counting.evaluation import evaluate
from lifted_jax._lift.counting.plans import plan
from lifted_jax._runtime.clock import Clock

COMPARE = {"=": np.equal, "!=": np.not_equal, "<": np.less, "<=": np.less_equal, ">": np.greater}
COMPARE[">="] = np.greater_equal
CONNECT = {"<->": operator.eq, "->": operator.le, "|": operator.or_, "&": operator.and_}  # loosest first
ARITY = {"A": 0, "P": 1, "q": 1, "R": 2}
GRAPH = r"\forall X: (~E(X,X)) & \forall X: (\forall Y: (E(X,Y) -> E(Y,X)))"


class Drawn:
    """A random file, and the log weight of each of its worlds."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.size = size = rng.choice([1, 2, 3, 3])
        atoms = [(p, row) for p, n in ARITY.items() for row in itertools.product(range(size), repeat=n)]
        worlds = np.arange(2 ** len(atoms))
        self.truth = {atom: worlds >> i & 1 == 1 for i, atom in enumerate(atoms)}
        self.scores = np.zeros(len(worlds))
        rules = [r"\forall X: (A() | ~A | P(X) | q(X) | R(X,X))"]
        self.weighted = rng.random() < 0.5
        rules = [rules[0] + "." * self.weighted, *(self.rule() for _ in range(rng.randint(1, 2)))]
        domain = rng.choice([str(size), "{" + ", ".join(f"d{i}" for i in range(size)) + "}"])
        tail = [self.weights(name) for name in rng.sample(list(ARITY), 2)]
        tail += [make() for make in (self.cardinality, self.evidence) if rng.random() < 0.6]
        self.text = "\n".join([("\n" if self.weighted else " &\n").join(rules), f"d = {domain}", *tail])

    def formula(self, depth, names):
        """Its text with the fewest brackets, how loosely it binds, and its truth for a binding."""
        rng, kind = self.rng, self.rng.random()
        if not depth or kind < 0.1:
            name = rng.choice(list(ARITY))
            terms = [rng.choice([*names * 5, "d0"]) for _ in range(ARITY[name])]
            text = f"{name}({','.join(terms)})" if terms else name
            return text, 4, lambda at: self.truth[name, tuple(at.get(term, 0) for term in terms)]
        if kind < 0.25:
            text, level, body = self.formula(depth - 1, names)
            return f"~{text}" if level == 4 else f"~({text})", 4, lambda at: ~body(at)
        if kind < 0.65:
            level, (sign, connect) = rng.choice(list(enumerate(CONNECT.items())))
            (a, left, one), (b, right, other) = (self.formula(depth - 1, names) for _ in range(2))
            text = f"{a if left >= level else f'({a})'} {sign} {b if right > level else f'({b})'}"
            return text, level, lambda at: connect(one(at), other(at))
        name, sign, k = rng.choice("XV"), rng.choice(list(COMPARE)), rng.randint(0, 3)
        quantifier, holds = rng.choice(
            [
                (r"\forall", lambda n: n == self.size),
                (r"\exists", lambda n: n > 0),
                (rf"\exists_{{{sign}{k}}}", lambda n: COMPARE[sign](n, k)),
                (rf"\exists_{{{k % 2}mod2}}", lambda n: n % 2 == k % 2),
            ]
        )
        text, _, body = self.formula(depth - 1, [*names, name])
        count = lambda at: sum(body(at | {name: c}) for c in range(self.size))  # noqa: E731
        return f"{quantifier} {name}: ({text})", 4, lambda at: holds(count(at))

    def rule(self):
        text, _, truth = self.formula(3, ["X"])
        count = sum(truth({"X": c}) for c in range(self.size))
        if self.weighted and self.rng.random() < 0.7:
            weight = round(self.rng.uniform(-2, 2), 2)
            self.scores += weight * sum(truth({"X": c}) | self.truth["P", (c,)] for c in range(self.size))
            return f"{weight} ({text}) | P(X)"
        self.require(count == self.size)
        return rf"\forall X: ({text})" + "." * self.weighted

    def require(self, holds):
        self.scores[~holds] = -np.inf

    def count(self, name, value=True):
        return sum(truth == value for (predicate, _), truth in self.truth.items() if predicate == name)

    def weights(self, name):
        weights = self.rng.choices([0, 1, 0.3, 2, 1e-30], [1, 4, 4, 4, 1], k=2)
        for value, weight in zip((True, False), weights, strict=True):
            self.scores += self.count(name, value) * math.log(weight or 1)
            self.require((self.count(name, value) == 0) | bool(weight))
        return f"{weights[0]} {weights[1]} {name}"

    def cardinality(self):
        rng = self.rng
        names = rng.sample(list(ARITY), rng.randint(1, 3))
        terms = {
            name: rng.choice([1, 1, 2, 0.5]) * rng.choice([1, -1] if i else [1])
            for i, name in enumerate(names)
        }
        sign, bound = rng.choice(list(COMPARE)), rng.choice([0, 1, 2, 2.5, 4])
        self.require(COMPARE[sign](sum(c * self.count(name) for name, c in terms.items()), bound))
        return " ".join(f"{c:+}|{name}|" for name, c in terms.items())[1:] + f" {sign} {bound}"

    def evidence(self):
        self.require(self.truth["P", (0,)] & ~self.truth["q", (self.size - 1,)])
        return f"P(d0), ~q(d{self.size - 1})"


def counted(model, task="sum"):
    """By the lifted engine alone."""
    values, clock = np.concatenate([*map(np.ravel, model._parts()), [-np.inf]], dtype=float), Clock(np.inf)
    return evaluate(accepted(plan(model._theory, len(values), task, None, clock)), values, clock).value


@pytest.mark.parametrize("seed", range(40))
def test_random_files_match_enumeration(write, seed):
    drawn = Drawn(seed)
    model = lj.read(write("model", drawn.text))
    if drawn.scores.max() == -np.inf:
        with pytest.raises(Contradiction):
            lj.infer(model, lj.Exact())
        return
    result = lj.infer(model, lj.Exact())
    assert result.upper == pytest.approx(logsumexp(drawn.scores))
    expected = np.exp(drawn.scores - result.upper) @ drawn.truth["R", (0, drawn.size - 1)]
    assert result.marginals["R"][0, -1] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("task", ["sum", "map"])
@pytest.mark.parametrize(
    "rules",
    [
        "0.7 R(X,Y) & R(Y,X)\n-0.4 R(X,Y) & P(X)\nd = 3\n|R| - 2|P| = 1",
        "R(X,Y) -> R(Y,X).\n0.4 R(X,Y) & P(X)\nd = 4\n|R| <= 5\nP(d0)",
        "~R(X,Y) | ~R(Y,X).\n0.4 R(X,Y) & P(X)\nd = 4\n|R| + |P| != 3",
        "R(X,Y) | R(Y,X).\n0.4 R(X,Y) & P(X)\n1 A | P(X)\nd = 3\n|R| - |P| - |A| > 5",
        "0.3 S(X,Y) -> R(X,Y)\nd = 3\n|R| - |S| = 2",
        "R(X,Y) -> R(Y,X).\n0.3 R(X,Y)\n0.8 \\exists_{0mod2} Y: (R(X,Y))\nd = 4",
        "0.3 R(X,Y)\n0.8 \\exists_{0mod2} Y: (R(X,Y))\n\\exists_{0mod2} Y: (R(Y,X)).\nd = 4",
        "0.3 R(X,Y)\n0.8 \\exists_{0mod2} Y: (R(X,Y))\n-1 \\exists_{=1} Y: (R(Y,X))\nd = 4",
    ],
)
def test_lifted_sums_and_remainders_match_the_ground_model(write, rules, task):
    model = lj.read(write("model", rules))
    lj.write(model, "ground.uai")
    assert counted(model, task) == pytest.approx(lj.infer(lj.read("ground.uai"), lj.Exact(), task=task).upper)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (GRAPH + r" & \forall X: (\exists_{1 mod 2} Y: E(X,Y)) V = 40", 2 ** math.comb(39, 2)),
        (GRAPH + " V = 300 |E| = 5000", math.comb(math.comb(300, 2), 2500)),
        (r"\forall X: (P(X) | ~P(X) | Q(X)) V = 30 |P| - |Q| = 0", math.comb(60, 30)),
        ("ExactlyOne[A, B, C] V = 30 (|A| + |B|) = 12", math.comb(30, 12) * 2**12),
        (r"\forall X: (\exists_=1 Y: F(X,Y)) V = 500 1e400 1 F", (500 * 10**400) ** 500),
        (r"\forall X: (T(X)) V = 3 P(V0)", 4),
        ("A -> B -> C d = 1", 5),
        ("0 A\n(v | A).\nint = 2\n|A| + |v| = 1", 2),
        ("0 P(X)\nd = 3\nP(d0)", 4),
        ("0 P(X) | Q(X)\nd = {a, b}", 16),
    ],
    ids=range(10),
)
def test_closed_forms(write, text, count):
    assert counted(lj.read(write("model", text))) == pytest.approx(math.log(count))


SMOKERS = """# Who smokes? See http://example.org/a=>b
~friends(X,X).
friends(X,Y) -> friends(Y,X).
1.5 friends(X,Y) & smokes(X) -> smokes(Y)
-0.5 smokes(X)
person = {ann, zoé, cy}
|friends| - |smokes| <= 2
smokes(zoé)
"""


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r").replace("é", "e\u0301"),
        lambda text: text.replace(" ", "\t\xa0").replace("(", " ( ").replace("\n", " \n\n"),
        lambda text: text.replace(" ", ""),
    ],
)
def test_a_file_reads_the_same_however_it_is_saved(write, saved):
    assert (
        lj.read(write("a.uai", saved(SMOKERS)))._theory.fingerprint
        == lj.read(write("b", SMOKERS))._theory.fingerprint
    )


def test_it_is_an_ordinary_model_whose_evidence_closes_nothing(write):
    path = write("model", SMOKERS)
    with warnings.catch_warnings(action="error"):
        model = lj.read(path, write("seen.db", "friends(ann, cy)"), query="smokes(cy)")
    assert model.closed == () and lj.read(path, closed="smokes").closed == ("smokes",)
    result = lj.infer(model, lj.Exact())
    given = lj.read(path).with_evidence("friends", true=[("ann", "cy")])
    assert lj.infer(given, lj.Exact()).upper == pytest.approx(result.upper)
    lj.write(lj.read(write("bare", SMOKERS.replace("smokes(zoé)", ""))), "copy.mln")
    copy = lj.read("copy.mln", write("all.db", "friends(ann, cy)\nsmokes(zoé)"))
    assert lj.infer(copy, lj.Exact()).upper == pytest.approx(result.upper)
    with pytest.raises(lj.InputError, match="names bo, which is not among the 3 constants"):
        lj.read(path, write("more.db", "smokes(bo)"))
    with pytest.raises(lj.InputError, match="does not apply to a WFOMC model"):
        lj.read(path, dialect="tuffy")


@pytest.mark.parametrize(
    "text",
    [
        "// \\forall X: (P(X) -> Q(X))\nP(t)\nt = {a}\n1 P(x)",
        'P(T)\nT = {a, "\\forall X: ~P(X) & b"}\n1 P(A)',
        "P(t)\nt = {1, 2, 3}\n1 P(x) ^\nx = 3",
        "1.5 P(A)\nt = {A, B}\nP(t)",
        "/* domain Person 3\n */ predicate f(t)\nP(predicate)\nt = {A}\npredicate = {B}\n1 P(y)",
    ],
)
def test_alchemy_files_are_never_taken_for_another_format(write, text):
    assert "P" in lj.read(write("model.wfomcs", text))._theory.predicates


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\\forall X: (P(X) & LEQ(X))\nd = 2", ":1: LEQ belongs to WFOMC's linear order"),
        ("1 PRED0(X,Y) -> P(X)\nd = 2", ":1: PRED0 is no predecessor"),
        ("\\forall X: (P(X))\nd = 2\n1 -1 P", ":3: the weight -1 is negative"),
        ("\\forall X: (P(X))\nd = 2\n|p| = 1", ":3: p is in no formula; the nearest is 'P'"),
        ("\\forall X: (P(X))\nd = 2\nP(d2)", ":3: d2 is neither a variable"),
        ("\\forall X: (P(X))\nd = 2\nP(d0),\n~P(d0)", ":4: contradictory evidence"),
        ("\\forall X: (P(X))\nd = 2\ne = 3", ":3: .*after the one domain"),
        ("\\forall X: (P(X) => Q(X))\nd = 2", ":1: .*found '=>'"),
        ("\\forall X: (P(X)) &\n\nd = 2", ":3: .*expected a formula"),
        ("\\forall X: (P(X) | P(X,X))\nd = 2", ":1: wrong arity"),
        ("\\exists_{2mod2} X: P(X)\nd = 2", ":1: .*less than the modulus"),
        ("P(X) -> Q(X).\n2 P(X).\nd = 2", ":2: .*but not both"),
        ("P(X) -> Q(X).", "has no domain"),
    ],
)
def test_errors_name_the_line_and_the_cause(write, text, message):
    with pytest.raises(lj.InputError, match=message):
        lj.read(write("model", text))


@pytest.mark.parametrize(
    "text",
    [
        r"\forall X: (P(X)) d = 1000000000000",
        r"\forall X: (" + "~(" * 2000 + "P(X)" + ")" * 2001 + " d = 2",
        r"\exists_{1mod2} X: P(X) d = 5000",
        r"\exists_{1mod2} X: (" * 40 + "A | P(X))" + " | P(X))" * 39 + " d = 9",
        r"\forall X: (P(X) | Q(X)) d = 2 1000000000|P| - |Q| = 0",
    ],
    ids=range(5),
)
def test_limits(write, text):
    with pytest.raises(LimitError, match="model:1"):
        lj.read(write("model", text))


def test_a_damaged_file_is_read_or_refused(write):
    rng, refused = random.Random(0), 0
    for seed in range(300):
        text = Drawn(seed % 6).text if seed % 50 == 0 else SMOKERS
        at = rng.randrange(len(text))
        damaged = text[:at] + rng.choice(["", *"()|~.,{}=-9X\\\n"]) + text[at + rng.choice([0, 1, 5, 999]) :]
        try:
            lj.read(write("model", damaged))
        except lj.InputError as error:
            assert str(error).startswith("model") and "\n" not in str(error)
            refused += 1
    assert 100 < refused < 300


def test_later_evidence_cannot_grow_the_domain(write):
    model = lj.read(write("m", "\\exists_{1mod2} X: (P(X))\nv = {a, b}"))
    assert lj.infer(model.with_evidence("P", true=["a"])).marginals["P(b)"] == 0
    with pytest.raises(lj.InputError, match="'c' in the data for P is no"):
        model.with_evidence("P", true=["c"])
