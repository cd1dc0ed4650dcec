"""Evidence from frames, against closed forms and against the same evidence in files."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import lifted_jax as lj

RULES = "*Knows(person, person)\nGoes(person)\nLikes(person, dish!)\n0.7 Knows(x, y) ^ Goes(x) => Goes(y)"
ODD = [
    "ann",
    "Cy Young",
    "Young, Cy",
    'a "b" c',
    "Zoe\u0308",
    "f(x)",
    " x",
    "",
    "1..3",
    "a // b",
    "{",
    "v",
    "-3",
]
QUOTED = 'user = {"ann", "Bo", "Cy Young"}\nS(user)\n0.5 S(x) ^ S("Cy Young")\n0.2 S(Bo)'


def marginals(model):
    return lj.infer(model, lj.Exact()).marginals


def plain(**options):
    return lj.MLN.parse("P(a)\n*R(a, b)\nT(a, b!)", **options)


@pytest.mark.parametrize("dtype", [int, float, "Int64", "category", object, str, "uint8"])
def test_ids_are_labels_in_any_dtype(dtype):
    knows = pd.DataFrame({"from": [2, 2], "to": [0, 0]}).astype(dtype)
    guesses = pd.Series({1: 0.5, 2: 0.9, 0: 0.2})
    model = lj.MLN.parse(RULES.replace("!", "")).with_data({"Knows": knows}, {"Goes": guesses})
    both = np.outer([0.1, 0.9], [0.8, 0.2]) * np.exp([[0, 0], [-0.7, 0]])
    expected = {0: both[:, 1].sum() / both.sum(), 1: 0.5, 2: both[1].sum() / both.sum()}
    assert model.domains["person"] == ("2", "0", "1")
    assert marginals(model).to_pandas("Goes").to_dict() == pytest.approx(expected)


WIDE = pd.DataFrame({"X": [True, False], "Y": [False, True]}, ["A", "B"])


@pytest.mark.parametrize(
    "facts",
    [
        [("A", "X"), ("B", "Y")],
        {("A", "X"), ("B", "Y")},
        {"A": "X", "B": "Y"},
        pd.DataFrame({"b": ["X", "Y"], "a": ["A", "B"]}),
        pd.DataFrame({"is": ["X", "Y"]}, pd.Index(["A", "B"], name="id")),
        pd.DataFrame([("A", "X", 1), ("B", "Y", 1), ("B", "X", 0)]),
        WIDE,
        WIDE.stack(),
        WIDE.stack().reset_index(),
        WIDE.reset_index(),
        pd.read_csv(io.StringIO("from,to,\nA,X,\nB,Y,")),
        WIDE.stack().reset_index(1),
        [{"b": "X", "a": "A"}, {"b": "Y", "a": "B"}],
        {"from": ["A", "B"], "to": np.array(["X", "Y"])},
        zip("AB", "XY", strict=True),
        pd.DataFrame({"holds": [True, True, False], "from": ["A", "B", "B"], "to": ["X", "Y", "X"]}),
    ],
)
def test_layouts_of_facts(facts):
    model = lj.MLN.parse("*R(a, b)").with_data(facts={"R": facts})
    pd.testing.assert_frame_equal(marginals(model).to_pandas("R") == 1, WIDE, check_names=False)


SHARES = pd.DataFrame([[0.2, 0.3, 0.5], [0.0, 0.25, 0.75], [0.0, 1.0, 0.0]], [7, 5, 6], ["X", "Y", "Z"])


@pytest.mark.parametrize("declaration", ["T(a, b!)", "*T(a, b!)", "T(a, b)", "*T(a, b)"])
@pytest.mark.parametrize("given", [SHARES, SHARES.stack(), SHARES.stack().reset_index()])
def test_with_no_formula_the_marginals_are_the_probabilities(declaration, given):
    model = lj.MLN.parse(declaration).with_data(probabilities={"T": given})
    pd.testing.assert_frame_equal(marginals(model).to_pandas("T"), SHARES, check_names=False)


def test_unlisted_rivals_share_what_is_left():
    model = lj.MLN.parse("b = {X, Y, Z}\nT(a, b!)").with_data(probabilities={"T": {("A", "Y"): 0.8}})
    np.testing.assert_allclose(marginals(model)["T"], [[0.1, 0.8, 0.1]])


def test_a_probability_replaces_an_earlier_one_and_adds_to_a_formula():
    model = lj.MLN.parse("P(a)\n1.5 P(A)").with_data(probabilities={"P": {"B": 0.3, "A": 0.9, "C": 1e-300}})
    found = marginals(model.with_data(probabilities={"P": {"A": 0.5}}))["P"]
    np.testing.assert_allclose(found, [expit(1.5), 0.3, 0], atol=1e-12)


def test_frames_give_the_model_that_files_give(write):
    rules = RULES + "\n0.4 Likes(x, +d) ^ Goes(x)"
    database = 'Knows(Ann, "b o")\nLikes(Ann, soup)\nLikes(Cy, "Pad Thai")\n0.3 Goes(Cy)'
    read = lj.read(write("m", rules), write("e", database), query="Goes", open="Likes")
    facts = {"Knows": [("Ann", "b o")], "Likes": pd.Series({"Ann": "soup", "Cy": "Pad Thai"})}
    model = lj.MLN.parse(rules, query="Goes", open="Likes").with_data(facts, {"Goes": {"Cy": 0.3}})
    assert model.formulas == read.formulas and len(model.formulas) == 3
    assert lj.infer(model).upper == pytest.approx(lj.infer(read).upper)
    np.testing.assert_allclose(marginals(model)["Goes"], marginals(read)["Goes"])


def test_any_text_is_a_constant_that_can_be_asked_for_and_written(tmp_path):
    shares = pd.Series(np.linspace(0.1, 0.9, len(ODD)), ODD)
    model = lj.MLN.parse("P(a)\nQ(a)\n0 P(+x)").with_data({"Q": ODD}, {"P": shares})
    found = marginals(model)
    pd.testing.assert_series_equal(found.to_pandas("P"), shares, check_names=False)
    assert [found[atom] for atom in found] == pytest.approx(shares.tolist())
    lj.write(model, tmp_path / "m", tmp_path / "e")
    again = lj.read(tmp_path / "m", tmp_path / "e").with_data({"Q": ODD}, strict=True)
    np.testing.assert_allclose(marginals(again)["P"], shares)
    assert len(again.formulas) == len(ODD) and marginals(again)["Q"].all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"facts": {"R": pd.DataFrame({"u": [1, None], "v": [2, 3]})}}, "missing.*row 1, under 'u'"),
        ({"facts": {"P": pd.Series([True, None], ["A", "B"])}}, "missing.*row 'B'"),
        ({"probabilities": {"T": SHARES.replace(0.25, np.nan)}}, "missing.*row 5.*under 'Y'"),
        ({"probabilities": {"T": SHARES.replace(0.75, 75)}}, "from 0 to 1, but row 5.* has 75"),
        ({"probabilities": {"T": 0 * SHARES.rename_axis(columns="b")}}, "add up to 0"),
        ({"probabilities": {"P": pd.Series([0.1, 0.2], ["A", "A"])}}, "both 0.1 and 0.2"),
        ({"probabilities": {"P": np.array([0.1, 0.2])}}, "no labels"),
        ({"facts": {"P": ["A"]}, "probabilities": {"P": {"A": 0.0}}}, "0 or 1 is a fact"),
        ({"facts": {"P": pd.Series({101: 1, 102: 0})}}, "astype"),
        ({"facts": {"P": pd.Series([1, 0, 0, 1])}}, "constants or truths"),
        ({"facts": {"P": pd.Series(["Yes", "no"])}}, "constants or truths"),
        ({"facts": {"P": pd.Series({"A": "yes", "B": "maybe"})}}, "true or false, but row 'B'.*'maybe'"),
        (
            {"facts": {"R": pd.DataFrame({"id": [5], "u": "A", "v": "X"})}},
            r"\('id', 'u', 'v'\).*drop the extra",
        ),
        ({"facts": {"R": pd.DataFrame({"year": [1999], "a": "A", "b": "X"})}}, "1999, under 'year'"),
        ({"facts": {"R": pd.DataFrame({"Unnamed: 0": [0, 1], "u": 5, "v": [1, 0]})}}, "column 'Unnamed: 0'"),
        ({"facts": {"R": [("A", "X"), ("B",)]}}, "2 values in row 0, but 1 in row 1"),
        ({"probabilities": {"R": pd.DataFrame({"u": ["A"], "v": "X", "p": 0.5, "by": "me"})}}, "'by'.*extra"),
        ({"probabilities": {"R": pd.DataFrame({"u": [0], "v": 1, "p": 0.5, "q": 0.5})}}, "'q'.*extra"),
        ({"probabilities": {"R": pd.DataFrame({"u": [0, 1], "v": 1, "p": 1})}}, "could be rows"),
        (
            {"probabilities": {"R": pd.DataFrame({"u": [7.0], "v": 8.0, "p": 0.5})}},
            "float ids under 'u' and 'v'",
        ),
        ({"facts": {"R": 1 * WIDE}}, "astype"),
        ({"probabilities": {"R": (0.5 * WIDE).reset_index()}}, "put them in the index"),
        ({"facts": {"T": [("A", "X"), ("A", "Y")]}}, "takes one value"),
        ({"facts": {"R": [("A", "X", 0.5)]}}, "true or false"),
        ({"facts": {"R": [("A", "X", "Y", "Z")]}}, "a column for each argument"),
        ({"facts": {"P": ["A"]}, "strict": True}, "'A' in the data for P is no a"),
        ({"facts": {"Q": ["A"]}}, "no predicate 'Q'"),
        ({"facts": WIDE}, "must map predicates"),
    ],
)
def test_bad_data_is_refused(options, message):
    with pytest.raises(lj.InputError, match=message):
        plain().with_data(**options)


def test_soft_evidence_and_masks_go_by_label_where_they_have_labels():
    model = lj.MLN.parse("a = {A, B, C}\nb = {Y, X}\nP(a)\nR(a, b)")
    expected = model.with_soft_evidence("P", [-1, 0, 2])
    assert model.with_soft_evidence("P", pd.Series({"C": 2.0, "A": -1.0})) == expected
    assert model.with_soft_evidence("P", {"C": 2, "A": -1}) == expected
    assert model.with_soft_evidence("P", pd.Series([-1, 0, 2])) == expected
    assert model.with_soft_evidence("R", 2 * WIDE) == model.with_soft_evidence("R", [[0, 2], [2, 0], [0, 0]])
    assert model.with_evidence("R", true=WIDE) == model.with_evidence("R", true=[(0, 1), (1, 0)])
    assert lj.score(expected, {"P": pd.Series({"C": 1, "B": 0, "A": 0}), "R": WIDE}) == 2
    with pytest.raises(lj.InputError, match="read by label"):
        model.with_soft_evidence("P", pd.Series([-1, 0, 2], [4, 5, 6]))


def test_an_integer_is_a_position_only_where_no_constant_is_a_number():
    model = lj.MLN.parse("a = {1, 2, 3}\nb = {X, Y, Z}\nP(a)\nQ(b)\nR(a, b)\nS(c)")
    for one in ([1], [1.0], [(1,)], np.array([1], np.uint8), pd.Series([1], dtype="Int64"), 1):
        assert model.with_evidence("P", true=one) == model.with_evidence({"P(1)": True})
    for row in ([(1, 2)], [("1", 2)], [(1, "Z")], np.array([[1, 2]]), pd.DataFrame({"b": [2], "a": [1]})):
        assert model.with_evidence("R", true=row) == model.with_evidence({"R(1, Z)": True})
    assert model.with_evidence("S", true=[70, 0]).domains["c"] == ("70", "0")
    for wrong, message in (
        ([3], "from 0 to 2"),
        ([1.0], "an integer"),
        ([1, 0, 1], "a mask must be Boolean"),
    ):
        with pytest.raises(lj.InputError, match=message):
            model.with_evidence("Q", true=wrong)
    with pytest.raises(lj.InputError, match="0 to 2 are not all of type a"):
        model.with_soft_evidence("P", pd.Series([0.5, 1, 2]))
    for missing in (["X", np.nan], ["X", None], [0, np.nan], pd.Series(["X", pd.NA])):
        with pytest.raises(lj.InputError, match=r"missing.* in row 1"):
            model.with_evidence("Q", true=missing)


def test_a_released_checkpoint_with_quoted_constants_opens():
    model = lj.MLN.parse(QUOTED)
    opened = lj.infer(model, resume=Path(__file__).parents[1] / "data" / "quoted-7acc193.npz", time_limit=0)
    assert opened.exact and opened.marginals.to_dict() == pytest.approx(marginals(model).to_dict())
    assert opened.marginals["S(ann)"] == opened.marginals['S("ann")']


def test_learning_from_frames_and_predicting_a_frame():
    rules = lj.MLN.parse("*Has(paper, word)\nTopic(paper, topic!)\n3 Has(x, +w) ^ Topic(x, +t)")
    has = pd.DataFrame({"id": np.arange(100, 140), "word": ["deep net", "gene"] * 20})
    topics = pd.Series([8, 9] * 16 + [9, 8] * 4, has["id"])
    frames = {"Has": has, "Topic": topics}
    fitted = lj.learn(rules, frames, query="Topic", prior=np.inf)
    twin = lj.learn(rules, [rules.with_data(frames)], query="Topic", prior=np.inf, unit_clauses=False)
    for model in (fitted, twin):
        new = model.with_data({"Has": pd.DataFrame({"id": [1, 2, 2], "word": ["gene", "deep net", "new"]})})
        found = marginals(new).to_pandas("Topic")
        np.testing.assert_allclose(found.loc[[1, 2], [8, 9]], [[0.2, 0.8], [0.8, 0.2]], atol=1e-3)
        assert not new.weights[['"new"' in formula for formula in new.formulas]].any()


@pytest.mark.parametrize("star", ["", "*"])
def test_probabilities_are_evidence_and_not_labels_for_learning(star):
    rules = lj.MLN.parse(f"{star}P(a)\nP(x)")
    guesses = pd.Series([0.2] * 10 + [0.0] * 10)
    model = rules.with_data(probabilities={"P": guesses})
    labels = {"P": pd.Series([3, 4, 5, 6, 7])}
    for given, database in ((model, labels), (rules, model.with_data(labels))):
        fitted = lj.learn(given, database, query="P", prior=np.inf)
        assert fitted.weights == pytest.approx([np.log(4)], abs=1e-3)


@pytest.mark.parametrize(
    ("domain", "label", "constant"),
    [
        ('"1.0", "2.0"', 2, '"2.0"'),
        ("1, 2", 2.0, "2"),
        ('"0.1", "0.2"', np.float32(0.1), '"0.1"'),
        ('"007", "8"', 7, '"007"'),
        ("Yes, No", False, "No"),
        ("TRUE, FALSE", np.True_, "TRUE"),
        ("1, 0", True, "1"),
    ],
)
def test_a_value_finds_the_constant_that_means_it(domain, label, constant):
    model = lj.MLN.parse(f"a = {{A}}\nb = {{{domain}}}\nT(a, b!)")
    expected = model.with_evidence({f"T(A, {constant})": True})
    assert model.with_evidence("T", true=[("A", label)]) == expected
    assert model.with_data({"T": pd.DataFrame({"u": ["A"], "v": np.array([label])})}) == expected


def test_true_is_refused_where_no_constant_means_it():
    with pytest.raises(lj.InputError, match="means True"):
        lj.MLN.parse("b = {Low, High}\nT(a, b!)").with_data({"T": [("A", True)]})


def test_truths_are_not_taken_for_a_missing_argument():
    with pytest.raises(lj.InputError, match="besides that of truths"):
        lj.MLN.parse("R(a, a)").with_data({"R": pd.DataFrame({"from": ["A"], "holds": [True]})})


def test_stray_spaces_make_no_new_constant():
    rows = pd.DataFrame({"from": ["Oak", "Red elm"], " to": [" Red\u00a0elm", " Ash\u200b"]})
    model = lj.MLN.parse("*R(a, a)").with_data({"R": rows})
    assert model.domains["a"] == ("Oak", "Red elm", "Ash")
    assert marginals(model).to_pandas("R").loc["Red elm", rows[" to"][1]] == 1
    assert marginals(model)["R(Oak, Red elm)"] == 1
