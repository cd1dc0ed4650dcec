import itertools
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import lifted_jax as lj


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def result():
    return list(itertools.islice(lj.anytime(lj.examples.complete(100), lj.WMB(1)), 8))[-1]


def test_the_interval_is_drawn_with_its_splits(result, ax):
    upper, lower, splits = result.plot(ax=ax).lines
    np.testing.assert_allclose(
        (upper.get_ydata() - lower.get_ydata())[1:], [p.upper - p.lower for p in result.trace[2:]]
    )
    assert np.isnan(lower.get_ydata()[0])  # too far below to share the axes
    assert list(splits.get_xdata()) == [p.seconds for p in result.trace if p.event == "split"]


def test_labels_stay_text(result, ax):
    lj.plot.interval(
        {"$\\no$": result, "json": result.to_dict()}, x="cost", y="width", ax=ax
    ).figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["$\\no$", "json"]
    model = lj.MLN.parse('P(t)\n1 P("<b>") v P(x)')
    for shown in (model, lj.infer(model).marginals):
        assert "&lt;b&gt;" in shown._repr_html_() and "<b>" not in shown._repr_html_()


def test_the_partition_follows_the_evidence(result, ax):
    (points,) = lj.plot.partition(result, "V", ax=ax).collections
    classes = int(ax.get_title().split()[1])
    assert 3 < classes < 100 and (np.diff(points.get_array()) != 0).sum() < 60


def test_marginals_as_pandas_and_bars(smokers, ax):
    result = lj.infer(smokers)
    assert result.marginals.to_pandas("Smokes")["Bram"] == result.marginals["Smokes(Bram)"]
    assert result.marginals.to_pandas("Friends").loc["Ada", "Bram"] == result.marginals["Friends(Ada,Bram)"]
    assert result.marginals.to_pandas().to_dict() == result.marginals.to_dict()
    widths = [bar.get_width() for bar in lj.plot.marginals(result, "Cancer", ax=ax).patches]
    assert widths == result.marginals["Cancer"].tolist() and "exact" in result._repr_html_()
    assert lj.infer(lj.examples.grid(3)).marginals.to_pandas().sum(axis=1).tolist() == pytest.approx([1] * 9)


@pytest.mark.parametrize("options", [(), ("--time-limit", 0), ("--method", "bp")])
def test_the_plot_option(cli, write, options):
    assert cli("infer", write("m", "P\nQ\n1 P v Q"), "--plot", "p.svg", *options).exit_code == 0
    assert "<svg" in Path("p.svg").read_text()
