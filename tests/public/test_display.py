import itertools
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure

import lifted_jax as lj
from lifted_jax import _progress
from lifted_jax._runtime.clock import Clock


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


def labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_observed_atoms_are_marked_and_intervals_drawn(smokers, ax):
    result = lj.infer(smokers)
    both = SimpleNamespace(estimate=0.3, lower=0.2, upper=0.5)
    lj.plot.marginals(result, "Smokes", intervals={"Smokes( Bram )": (0.1, 0.6), "$\\a$ ^ B": both}, ax=ax)
    ax.figure.draw_without_rendering()
    assert labels(ax) == [*smokers.domains["person"], "$\\a$ ^ B"] and ax.patches[-1].get_width() == 0.3
    assert [text.get_position()[1] for text in ax.texts] == [0, 7]
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[0.1, 1], [0.6, 1]], [[0.2, 8], [0.5, 8]]]
    for wrong in ({"Smokes(Nobody)": (0, 1)}, {"Smokes": (0, 1)}, {"Smokes(Bram)": 0.5}, [(0, 1)]):
        with pytest.raises(lj.InputError):
            lj.plot.marginals(result, intervals=wrong, ax=ax)


@pytest.mark.parametrize("count", [2, 20])
def test_a_graph_is_drawn_with_its_names(count, ax):
    names, tables = [f"$\\v{i}$" for i in range(count)], lj.Factors([[0, 1]], np.eye(2))
    graph = lj.FactorGraph([2] * count, [tables], names=names, states=[["no", "yes"]] * count)
    result = lj.infer(graph.with_evidence({names[0]: "yes"}))
    lj.plot.marginals(result, ax=ax).figure.draw_without_rendering()
    assert labels(ax)[1] == (names[1] if count == 20 else f"{names[0]} = yes")
    assert any("observed" in text.get_text() for text in ax.texts)
    ax.clear()
    lj.plot.marginals(result, names[1], intervals={(names[1], "no"): (0.2, 0.3)}, ax=ax)
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([1 / (1 + np.e), np.e / (1 + np.e)])


def test_the_other_tasks_answer_is_none(smokers, ax):
    best, summed = lj.infer(smokers, task="map"), lj.infer(smokers)
    assert best.marginals is None and summed.assignment is None and best.to_dict()["marginals"] is None
    with pytest.raises(lj.InputError, match=r'result\.assignment .* task="sum"'):
        lj.plot.marginals(best, ax=ax)


def test_a_bar_is_for_a_slow_run_that_is_watched(smokers, capsys, monkeypatch):
    def drawn(shown):
        with _progress.progress_bar(Clock(10), shown) as show:
            show("status")
            time.sleep(0.05)
        return "status" in capsys.readouterr().err

    monkeypatch.setattr(_progress, "_DELAY", 0.0)
    assert not drawn(None) and drawn(True)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert drawn(None) and not drawn(False)
    monkeypatch.setattr(_progress, "_DELAY", 1e3)
    for progress in (None, True):
        lj.infer(smokers, progress=progress)
        assert ("%|" in capsys.readouterr().err) == bool(progress)
