"""WFOMC's linear orders, against enumeration of every order and world, and against closed forms."""

import itertools
import math
import random

import numpy as np
import pytest

import lifted_jax as lj
from lifted_jax._formats.read import read
from lifted_jax._lift.counting.evaluation import evaluate
from lifted_jax._lift.counting.plans import plan
from lifted_jax._lift.counting.program import CountingProgram
from lifted_jax._runtime.clock import Clock

ORDERED = ["LEQ", "PRED", "PRED2", "CIRCULAR_PRED"]
QUANTIFIERS = {
    r"\forall": lambda count, size: count == size,
    r"\exists": lambda count, _: count > 0,
    r"\exists_{=1}": lambda count, _: count == 1,
    r"\exists_{<=1}": lambda count, _: count <= 1,
    r"\exists_{0mod2}": lambda count, _: count % 2 == 0,
}


def written(tmp_path, text):
    (tmp_path / "model.wfomcs").write_text(text)
    return tmp_path / "model.wfomcs"


def counted(path):
    """ln Z by lifted counting alone."""
    model, clock = read(path), Clock(math.inf)
    values = np.concatenate([*map(np.ravel, model._parts()), [-np.inf]])
    program = plan(model._theory, len(values), "sum", None, clock)
    assert isinstance(program, CountingProgram), program
    found = evaluate(program, values, clock)
    assert found.above < 1e-6
    return found.value


def drawn(seed):
    """A random file, each predicate's truth by order and world, and the weight of each of those."""
    rng = random.Random(seed)
    size = rng.choice([1, 2, 3, 3, 3, 5])
    shapes = {"A": (), "P": (size,)} | ({"R": (size, size)} if size < 4 else {"Q": (size,)})
    lengths = [math.prod(shape) for shape in shapes.values()]
    bits = np.arange(2 ** sum(lengths))[:, None] >> np.arange(sum(lengths)) & 1 == 1
    parts = zip(shapes, np.split(bits, np.cumsum(lengths)[:-1], 1), strict=True)
    truth = {name: own.reshape(1, -1, *shapes[name]) for name, own in parts}
    places = np.array(list(itertools.permutations(range(size))))[:, None]
    steps = places[..., None, :] - places[..., None]
    circular = (steps % size == 1) & (steps != 0)
    truth |= dict(zip(ORDERED, [steps >= 0, steps == 1, steps == 2, circular], strict=True))

    def literal(name):
        terms = rng.choice([["", ""], ["X", "Y"], ["XY", "YX", "XY", "YX", "XX"]][truth[name].ndim - 2])
        own = np.einsum(f"...{terms}->...{''.join(sorted(set(terms)))}", truth[name])
        own = own.reshape(*own.shape[:2], *(size if v in terms else 1 for v in "XY"))
        sign = rng.choice(["", "~"])
        return f"{sign}{name}({','.join(terms)})", own ^ bool(sign)

    def formula():
        (a, x), (b, y), (c, z) = map(literal, [rng.choice(ORDERED), *rng.choices(list(shapes), k=2)])
        text, own = rng.choice([(f"{a} & {b} -> {c}", ~(x & y) | z), (f"{a} & {b} <-> {c}", (x & y) == z)])
        return text, np.broadcast_to(own, (len(places), len(bits), size, size))

    every = " | ".join(f"{name}({','.join('X' * len(shape))})" for name, shape in shapes.items())
    sentences, weights = [rf"\forall X: (~A | LEQ(X,X) | {every})"], np.ones((len(places), len(bits)))
    for _ in range(rng.randint(1, 2)):
        (text, own), outer, inner = (
            formula(),
            rng.choice([r"\forall"] * 3 + [*QUANTIFIERS]),
            rng.choice([*QUANTIFIERS]),
        )
        sentences.append(f"{outer} X: ({inner} Y: ({text}))")
        weights = weights * QUANTIFIERS[outer](QUANTIFIERS[inner](own.sum(3), size).sum(2), size)
    lines = [" & ".join(sentences), f"d = {size}"]
    counts = {name: truth[name].reshape(1, len(bits), -1).sum(2) for name in shapes}
    for name, length in zip(shapes, lengths, strict=True):
        true, false = rng.choice([0.5, 2, 3]), rng.choice([1, 1.5])
        lines.append(f"{true} {false} {name}")
        weights = weights * true ** counts[name] * false ** (length - counts[name])
    last, bound = list(shapes)[-1], rng.randint(1, size + 1)
    if (kind := rng.random()) < 0.5:
        lines.append(f"|{last}| <= {bound}" if kind < 0.25 else f"|{last}| + |P| = {bound}")
        weights = weights * (counts[last] <= bound if kind < 0.25 else counts[last] + counts["P"] == bound)
    for name in rng.sample(["P", "P", last, "LEQ"], rng.randint(0, 2)):
        row = tuple(rng.randrange(size) for _ in truth[name].shape[2:])
        is_true = name == "P" or rng.random() < 0.5
        lines.append(f"{'~' * (not is_true)}{name}({','.join(f'd{i}' for i in row)})")
        weights = weights * (truth[name][(..., *row)] == is_true)
    return "\n".join(lines), truth, weights


@pytest.mark.parametrize("seed", range(30))
def test_counting_along_the_order_agrees_with_enumeration(tmp_path, seed):
    text, _, weights = drawn(seed)
    try:
        found = counted(written(tmp_path, text))
    except lj.InputError:  # the evidence itself breaks a formula
        found = -math.inf
    assert math.exp(found) == pytest.approx(weights.sum(), rel=1e-9), text


def test_marginals_and_evidence_range_over_the_orders(tmp_path):
    text = "\\forall X: (\\forall Y: (Done(X) & LEQ(Y,X) -> Done(Y)))\njob = 6\n2 1 Done\nDone(job0)"
    result = lj.infer(lj.read(written(tmp_path, text)))
    # The first k are done, and job0 has one of their places.
    done = np.arange(1, 7)
    weights = 2.0**done * done * math.factorial(5)
    assert result.upper == pytest.approx(math.log(weights.sum()))
    assert result.marginals["Done(job3)"] == pytest.approx(np.average((done - 1) / 5, weights=weights))
    before = np.average(1 - (done - 1) / 10, weights=weights)
    assert result.marginals["LEQ(job0,job3)"] == pytest.approx(before)


def test_a_ground_method_gives_the_same_count(tmp_path):
    text = "\\forall X: (\\forall Y: (P(X) & (CIRCULAR_PRED(X,Y) | PRED2(X,Y)) -> ~P(Y)))\nd = 4\n3 1 P"
    path = written(tmp_path, text)
    lj.write(lj.read(path), tmp_path / "ground.uai")
    assert lj.infer(lj.read(tmp_path / "ground.uai")).upper == pytest.approx(math.log(24 * 13))
    assert counted(path) == pytest.approx(math.log(24 * 13))


@pytest.mark.parametrize(
    ("sentence", "size", "tail", "ways"),
    [
        ("P(X) & LEQ(Y,X) -> P(Y)", 60, "2 1 P", 2**61 - 1),
        ("P(X) & PRED(X,Y) -> ~P(Y)", 100, "|P| = 10", math.comb(91, 10)),
        ("P(X) & CIRCULAR_PRED(X,Y) -> ~P(Y)", 50, "", 28143753123),  # a Lucas number
        ("P(X) & PRED3(X,Y) -> P(Y)", 30, "", 11**3),
    ],
)
def test_closed_forms(tmp_path, sentence, size, tail, ways):
    path = written(tmp_path, f"\\forall X: (\\forall Y: ({sentence}))\nd = {size}\n{tail}")
    assert counted(path) == pytest.approx(math.log(ways * math.factorial(size)), abs=1e-9)
