"""However the same data is spelled or laid out, it gives the same answer."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import lifted_jax as lj

IDS = {
    "zeros and ones": ([1, 0], [0, 1]),
    "integers": ([30, 10, 2**40, 1], [7, 1, 2]),
    "names": (["Ann", "Bo Li", "cy"], ["X", "y z", "W", "V"]),
}
TRUTHS = [
    lambda truths: truths,
    lambda truths: truths.astype("category"),
    lambda truths: truths.astype("boolean"),
    lambda truths: truths.astype("bool[pyarrow]"),
    lambda truths: truths.astype(object),
    lambda truths: truths.astype(int),
    lambda truths: truths.astype("double[pyarrow]"),
    lambda truths: truths.map({True: "Yes", False: " no"}),
    lambda truths: truths.map({True: "TRUE", False: "FALSE"}).astype("category"),
]


def long_frame(rng, ids, values):
    pairs = rng.permutation(list(itertools.product(*(range(len(own)) for own in ids))))
    columns = {name: [own[i] for i in at] for name, own, at in zip(["from", "to"], ids, pairs.T, strict=True)}
    return pd.DataFrame(columns | {"value": values[tuple(pairs.T)]})


def in_every_library(frame):
    arrow = pa.Table.from_pandas(frame, preserve_index=False)
    yield from (frame, arrow, arrow.to_batches()[0], pl.from_arrow(arrow), pl.from_arrow(arrow).lazy())
    yield from (frame.to_dict("list"), frame.to_dict("records"), frame.to_records(index=False))
    yield frame.set_axis(3 * np.arange(len(frame))[::-1])  # as after a filter and a sort
    yield arrow.to_pandas(types_mapper=pd.ArrowDtype)


def as_rows(rng, frame):
    """Layouts with a row for each atom."""
    named = frame.rename(columns={"from": "a", "to": " B"})
    yield from in_every_library(frame)
    yield from in_every_library(named[rng.permutation(named.columns)])
    yield from (frame.astype({"from": dtype, "to": dtype}) for dtype in ("category", object, str))
    yield named.set_index("a")
    yield list(frame.itertuples(index=False))
    yield frame.astype(object).values.tolist()
    if frame["from"].dtype.kind != "i":
        yield from in_every_library(
            frame.assign(to=[f" {name.replace(' ', chr(0xA0))}" for name in frame["to"]])
        )
    if "value" in frame:
        series = frame.set_index(["from", "to"])["value"]
        yield from (series, series.to_dict(), series.to_frame(), series.rename_axis(["a", "b"]).swaplevel())


def across(frame):
    wide = frame.pivot(index="from", columns="to", values="value")
    yield from (wide, wide.convert_dtypes(dtype_backend="pyarrow"))
    yield wide.rename_axis(index="a", columns="b").T
    yield from in_every_library(wide.rename(columns=str).rename_axis(index="a").reset_index())


def found(model, ids):
    assert [sorted(model.domains[kind]) for kind in "ab"] == [sorted(map(str, own)) for own in ids]
    order = [
        [model.domains[kind].index(str(name)) for name in own] for kind, own in zip("ab", ids, strict=True)
    ]
    return lj.infer(model, lj.Exact()).marginals["R"][np.ix_(*order)]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("ids", IDS.values(), ids=IDS)
def test_probabilities_in_any_layout_are_the_marginals(ids, seed):
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.ones(len(ids[1])), len(ids[0]))
    frame, rules = long_frame(rng, ids, shares), lj.MLN.parse(["R(a, b!)", "R(a, b)"][seed])
    for given in (*as_rows(rng, frame), *across(frame)):
        np.testing.assert_allclose(
            found(rules.with_data(probabilities={"R": given}), ids), shares, err_msg=str(given)
        )


@pytest.mark.parametrize("ids", IDS.values(), ids=IDS)
def test_truths_in_any_layout_and_dtype_are_the_facts(ids):
    rng = np.random.default_rng(0)
    truths = rng.permutation(np.arange(len(ids[0]) * len(ids[1])) % 2 == 0).reshape(len(ids[0]), -1)
    frame, rules = long_frame(rng, ids, truths), lj.MLN.parse("R(a, b)")
    expected = rules.with_data({"R": frame})
    np.testing.assert_array_equal(found(expected, ids), truths)
    for spelled in TRUTHS:
        for given in as_rows(rng, frame.assign(value=spelled(frame["value"]))):
            assert rules.with_data({"R": given}) == expected, given
    for given in across(frame):
        np.testing.assert_array_equal(found(rules.with_data({"R": given}), ids), truths, str(given))


@pytest.mark.parametrize("ids", IDS.values(), ids=IDS)
def test_rows_are_the_same_facts_by_every_route(ids):
    rng = np.random.default_rng(1)
    frame = long_frame(rng, ids, np.zeros(tuple(map(len, ids))))[["from", "to"]].iloc[1:]
    rules = lj.MLN.parse("R(a, b)\nR(x, y)")
    expected, atoms = rules.with_data({"R": frame}), len(ids[0]) * len(ids[1])
    assert expected == expected.with_evidence({f"R({a}, {b})": True for a, b in frame.values})
    assert (found(expected.with_weights([0]), ids) == 1).sum() == atoms - 1
    for number, given in enumerate(as_rows(rng, frame)):
        assert rules.with_data({"R": given}) == expected == rules.with_evidence("R", true=given), given
        if number % 4 == 0:
            fitted = lj.learn(rules, {"R": given}, query="R", prior=np.inf, objective="pseudo")
            assert fitted.weights == pytest.approx([np.log(atoms - 1)], abs=1e-3)


def test_one_column_is_the_same_constants_in_any_container():
    rules = lj.MLN.parse("P(a)")
    for ids in ([1, 0], [5, 3, 8], ["Bo", "Ann"]):
        expected = rules.with_evidence({f"P({name})": True for name in ids})
        for kind in (
            list,
            tuple,
            np.array,
            pd.Series,
            pd.Index,
            pd.Categorical,
            pd.DataFrame,
            pl.Series,
            pa.array,
        ):
            assert (
                rules.with_data({"P": kind(ids)}) == expected == rules.with_evidence("P", true=kind(ids))
            ), kind


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("column", [[1, None], ["A", None], [1.0, float("nan")]])
def test_a_missing_value_is_refused_in_any_library(kind, column):
    with pytest.raises(lj.InputError, match=r"missing.* row 1, under 'to'"):
        lj.MLN.parse("R(a, b)").with_data({"R": kind({"from": [1, 2], "to": column})})


@pytest.mark.parametrize(
    ("states", "values"),
    [
        (["true", "false"], [True, np.True_, "true", 0]),
        (["No", "YES"], [False, "No", " No"]),
        ([True, False], [True, 1, "True"]),
        (["1", "0"], [True, 1, 1.0, "1"]),
        (["1.0", "2.0"], [1, 1.0, "1", np.int8(1)]),
        ([0.1, 0.0], [0.1, np.float32(0.1), "0.10"]),
        ([1, 2], [1, 1.0, "1"]),
    ],
)
def test_a_value_is_the_same_state_by_every_route(states, values):
    joint = np.random.default_rng(0).dirichlet(np.ones(4)).reshape(2, 2)
    parts = [2, 2], [lj.Factors([[0, 1]], np.log(joint))]
    names = {"names": ["A", "B"], "states": [states, [5, 0]]}
    graph = lj.FactorGraph(*parts, **names)
    for key, value in itertools.product(["A", 0], values):
        seen = graph.with_evidence({key: value})
        assert seen == lj.FactorGraph(*parts, **names, evidence=pd.Series({key: value}))
        assert lj.infer(seen).upper == pytest.approx(np.log(joint[0].sum()))
        assert lj.score(graph, {key: value, 1: 0}) == pytest.approx(np.log(joint[0, 1]), abs=1e-6)
        assert lj.probability(graph, {1: 5}, given={key: value}).estimate == pytest.approx(
            joint[0, 0] / joint[0].sum()
        )


WORDS = [
    "yes",
    "a b",
    "x,y",
    "(1,2]",
    "*",
    'say "hi"',
    '"q"',
    "a|b",
    "{;}",
    "//",
    "/*",
    "=",
    "#",
    "é",
    " ",
    "1.5",
    "table",
]


def random_network(rng, count):
    """Its tables have their axes in any order, and some zeros."""
    sizes, order, factors = rng.integers(1, 4, count), rng.permutation(count), []
    for rank, child in enumerate(order):
        scope = np.array([*rng.permutation(order[:rank])[: rng.integers(3)], child])
        logs = np.log(rng.dirichlet(np.ones(sizes[child]), tuple(sizes[scope[:-1]])))
        if sizes[child] == 3:
            logs[(0,) * (len(scope) - 1)] = [0, -np.inf, -900]
        axes = rng.permutation(len(scope))
        factors.append(lj.Factors([scope[axes]], logs.transpose(axes)))
    states = [rng.choice(WORDS, size, replace=False) for size in sizes]
    return lj.FactorGraph(sizes, factors, names=rng.choice(WORDS, count, replace=False), states=states)


def scores(graph):
    worlds = np.indices(graph.domain_sizes)
    groups = ((f.scopes, np.broadcast_to(f.log_tables, (len(f.scopes), *f._shape))) for f in graph.factors)
    return sum(table[tuple(worlds[scope])] for group in groups for scope, table in zip(*group, strict=True))


@pytest.mark.parametrize("seed", range(25))
def test_a_written_network_reads_back_the_same(seed, tmp_path):
    graph = random_network(np.random.default_rng(seed), 5)
    name = graph.names[0]
    graph = graph.with_evidence({name: graph.states[0][0]})
    lj.write(graph, tmp_path / "net.bif", tmp_path / "seen")
    again = lj.read(tmp_path / "net.bif", tmp_path / "seen")
    assert (again.names, again.states) == (graph.names, graph.states)
    np.testing.assert_allclose(scores(again), scores(graph), atol=1e-12)
    assert lj.infer(again).upper == pytest.approx(lj.infer(graph).upper, abs=1e-6)


PRIOR, STAY = lj.Factors([[0]], np.log([0.2, 0.8])), np.log([[0.9, 0.1], [0.1, 0.9]])


def test_a_network_with_no_names_is_written_in_few_digits(tmp_path):
    graph = lj.FactorGraph([2] * 3, [PRIOR, lj.Factors([[0, 1], [1, 2]], STAY)], evidence={2: 1})
    lj.write(graph, tmp_path / "net.bif", tmp_path / "seen")
    assert "probability ( V2 | V1 ) {\n  (0) 0.9, 0.1;" in (tmp_path / "net.bif").read_text()
    again = lj.read(tmp_path / "net.bif", tmp_path / "seen")
    np.testing.assert_allclose(lj.infer(again).marginals[0], lj.infer(graph).marginals[0])


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (lj.FactorGraph([2, 2], [PRIOR, lj.Factors([[0, 1]], np.eye(2))]), "variable 1 sums to 3.718"),
        (lj.FactorGraph([2, 2], [PRIOR]), "variable 1 has no table"),
        (lj.FactorGraph([2, 2], [lj.Factors([[0, 1], [1, 0]], STAY)]), "cycle"),
        (lj.FactorGraph([2], [PRIOR, PRIOR]), "two tables"),
        (lj.FactorGraph([2], [lj.Cardinality([0], [0, 1])]), "cardinality"),
        (lj.FactorGraph([2], [PRIOR]).with_soft_evidence(0, [0, 1]), "soft evidence"),
        (lj.FactorGraph([2], [PRIOR], names=["a\nb"]), "line break"),
    ],
)
def test_what_bif_cannot_hold_is_refused(graph, message, tmp_path):
    with pytest.raises(lj.InputError, match=message):
        lj.write(graph, tmp_path / "net.bif")
    assert not list(tmp_path.iterdir())


FLOAT_IDS = [
    lambda rows: rows.astype(float),
    lambda rows: pd.DataFrame(rows.values),
    lambda rows: rows.astype({"v": float}).set_axis([0, 2, 3]),
    lambda rows: rows.astype({"u": float}),
    lambda rows: rows.astype(float).set_index("u"),
    lambda rows: rows.astype({"v": float}).set_index("u"),
    lambda rows: pl.from_pandas(rows.astype(float)),
]


@pytest.mark.parametrize("widened", FLOAT_IDS)
@pytest.mark.parametrize("ids", [([0, 1, 1], [1, 0, 1]), ([10, 20, 30], [7, 8, 7])])
def test_rows_with_float_ids_are_never_read_across(widened, ids):
    rules, rows = lj.MLN.parse("R(a, b)"), pd.DataFrame({"u": ids[0], "v": ids[1], "p": [0.2, 0.3, 0.9]})
    with pytest.raises(lj.InputError, match="float ids"):
        rules.with_data(probabilities={"R": widened(rows)})
    with pytest.raises(lj.InputError, match="float ids"):
        rules.with_soft_evidence("R", widened(rows))


def test_whole_numbers_are_read_across_where_they_cannot_be_ids():
    certain = pd.DataFrame(np.eye(3), columns=["X", "Y", "Z"])
    for text, frame in [
        ("R(a, b!)", certain),
        ("R(a, b)", certain.rename_axis(columns="b")),
        ("b = {X, Y, Z}\nR(a, b)", certain),
        ("R(a, b)", certain.iloc[:2, :2].set_axis(["A", "B"])),
    ]:
        model = lj.MLN.parse(text).with_data(probabilities={"R": frame})
        assert np.array_equal(lj.infer(model).marginals["R"], frame)


@pytest.mark.parametrize("spelled", TRUTHS)
def test_a_world_takes_truths_as_data_does(spelled):
    model = lj.MLN.parse("t = {A, B, C}\nP(t)\n1 P(A)\n2 P(B)\n4 P(C)")
    truths = spelled(pd.Series([True, False, True], ["C", "A", "B"]))
    assert lj.score(model, {"P": truths}) == lj.score(model, {"P": truths.to_dict()}) == 6


@pytest.mark.parametrize("key", [np.int64(-7), np.str_("zz"), np.array(3), object(), None, [object()]])
def test_what_is_no_name_is_refused_plainly(key):
    model, graph = lj.MLN.parse("t = {A}\nP(t)"), lj.FactorGraph([2], [lj.Factors([[0]], [0.0, 1.0])])
    marginals = lj.infer(model).marginals
    for call in (model.without_evidence, marginals.__getitem__, lambda key: lj.score(graph, key)):
        with pytest.raises(lj.InputError) as error:
            call(key)
        assert " at 0x" not in str(error.value)


def test_a_column_of_ids_is_never_one_more_constant():
    rules, wide = lj.MLN.parse("R(a, b)"), pd.DataFrame({"id": [0, 1], "X": 0.3, "Y": 0.2, "Z": 0.9})
    for frame in (wide.astype(float), wide.set_axis([0, 2])):
        with pytest.raises(lj.InputError, match="ids under 'id'"):
            rules.with_data(probabilities={"R": frame})
        for mended in (frame.set_index("id"), frame.rename(columns={"id": "a"})):
            model = rules.with_data(probabilities={"R": mended})
            assert model.domains == {"a": ("0", "1"), "b": ("X", "Y", "Z")}


def test_words_across_are_never_constants():
    wide = pd.DataFrame({"who": ["A", "B"], "X": ["yes", "no"], "Y": ["no", "no"]})
    with pytest.raises(lj.InputError, match="constants or truths under 'X'"):
        lj.MLN.parse("R(a, b)").with_data({"R": wide})
    with pytest.raises(lj.InputError, match=r"eq\('yes'\)"):
        lj.MLN.parse("R(a, b)").with_data({"R": wide.set_index("who")})
    model = lj.MLN.parse("b = {X, Y}\nR(a, b)").with_data({"R": wide})
    assert lj.infer(model).marginals["R"].tolist() == [[1, 0], [0, 0]]
