"""What is drawn is the right numbers, and the caller's text stays text."""

import importlib
import io
import sys

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.special import expit
from statsmodels.stats.proportion import proportion_confint

import jaxlogit as jl

NAMES = ["_hidden", r"$\nonsense$", "$5 to $9"]
X, y, _ = jl.datasets.correlated(300, 3, 0.3)
FRAME = pd.DataFrame(X + 1, columns=NAMES)


@pytest.fixture
def ax():
    """Axes that are rendered afterwards, which is when mathtext would fail."""
    axes = Figure().subplots()
    yield axes
    axes.figure.savefig(io.BytesIO(), format="svg")


@pytest.fixture(scope="module")
def fit():
    return jl.fit(FRAME, y)


@pytest.fixture(scope="module")
def oracle():
    return sm.Logit(y, sm.add_constant(FRAME.to_numpy())).fit(disp=0)


def texts(artists):
    return [artist.get_text() for artist in artists]


def legend(ax):
    return texts(ax.get_legend().get_texts())


def test_curve_and_band_match_statsmodels_with_other_columns_at_their_means(ax, fit, oracle):
    inference = jl.infer(fit, FRAME, y)
    assert jl.plot.curve(fit, FRAME, y, feature=NAMES[1], inference=inference, ax=ax) is ax
    x, p = ax.lines[0].get_data()
    rows = np.tile(np.r_[1, FRAME.mean()], (len(x), 1))
    rows[:, 2] = x
    expected = oracle.get_prediction(rows)
    assert_allclose(p, expected.predicted, rtol=1e-6)
    band = ax.collections[1].get_paths()[0].vertices
    heights = band[band[:, 0] == x[100], 1]
    assert_allclose(np.sort(heights), expected.conf_int()[100], rtol=1e-6)
    assert ax.get_xlabel() == NAMES[1]


@pytest.mark.parametrize("convert", [jnp.asarray, scipy.sparse.csr_matrix, np.ndarray.tolist])
def test_curve_takes_any_kind_of_data(ax, convert):
    jl.plot.curve(jl.Params([1.0, 2.0, 0.0], -1.0), convert(X), y, ax=ax)
    x, p = ax.lines[0].get_data()
    assert_allclose(p, expit(x + 2 * X[:, 1].mean() - 1), rtol=1e-5)


def test_boundary_lies_where_the_logit_is_zero(ax, fit):
    jl.plot.boundary(fit, FRAME, y, features=(2, NAMES[0]), ax=ax)
    across, up = ax.collections[0].get_paths()[0].vertices.T
    rows = np.column_stack([up, np.full_like(up, FRAME.iloc[:, 1].mean()), across])
    assert len(rows) > 10
    assert_allclose(jl.logits(fit.params, rows), 0, atol=1e-3)


def test_boundaries_of_several_classes_lie_where_the_top_two_tie(ax):
    params = jl.SoftmaxParams(np.array([[1.0, 0], [-1, 1], [0, -1]]), np.zeros(3))
    jl.plot.boundary(params, X[:, :2], np.arange(300) % 3, ax=ax)
    edges = np.vstack([contour.get_paths()[0].vertices for contour in ax.collections[:-1]])
    eta = jl.logits(params, edges)
    assert_allclose(*np.sort(eta)[:, 1:].T, atol=0.03)
    assert set(eta.argmin(axis=1)) == {0, 1, 2}  # so all three edges are there


def test_calibration_has_wilson_intervals_and_weights_are_copies(ax):
    p, labels, weights = [0.2, 0.2, 0.7, 0.7, 0.9], [0, 1, 0, 1, 1], [15, 5, 4, 16, 0]
    jl.plot.calibration(p, labels, weights=weights, label="_first", ax=ax)
    jl.plot.calibration(np.repeat(p, weights), np.repeat(labels, weights), label=NAMES[1], ax=ax)
    expected = np.transpose(proportion_confint([5, 16], 20, method="wilson"))
    for line, bars in zip(ax.lines[1::2], ax.collections, strict=True):
        assert_allclose(line.get_xydata(), [[0.2, 0.25], [0.7, 0.8]])
        assert_allclose(np.array(bars.get_segments())[..., 1], expected)
    assert legend(ax) == ["_first", NAMES[1]]


@pytest.mark.slow
def test_losses_mark_the_runs_that_failed(ax):
    rates = jnp.array([1e-5, 0.01, 1e30])
    runs = jax.vmap(lambda rate: jl.train(X, y, learning_rate=rate, steps=200))(rates)
    optimum = jl.fit(X, y)
    jl.plot.losses(runs, labels=rates, optimum=optimum, ax=ax)
    assert legend(ax) == ["1e-05 (not converged)", "0.01", "1e+30 (diverged)"]
    assert_allclose(ax.lines[0].get_ydata()[:-1], runs.losses[0] - optimum.objective, rtol=1e-5)
    assert ax.get_ylim()[1] < 1e4
    with pytest.raises(ValueError, match="2 labels for 3 runs"):
        jl.plot.losses(runs, labels=["a", "b"], ax=ax)


def test_gradients_name_the_method_that_disagrees(ax):
    def flipped(params, X, y):
        return jax.tree.map(np.negative, jl.analytic_gradient(params, X, y))

    comparison = jl.compare_gradients(jl.Params(np.zeros(3), 0.0), FRAME, y, gradient=flipped)
    jl.plot.gradients(comparison, ax=ax)
    expected = (0.5 - y) @ sm.add_constant(FRAME.to_numpy())
    assert_allclose([bar.get_width() for bar in ax.patches], expected)
    assert [label for label in legend(ax) if "DISAGREES" in label] == ["yours: DISAGREES"]
    assert texts(ax.get_yticklabels()) == ["intercept", *NAMES]


@pytest.mark.parametrize("odds_ratios", [False, True])
def test_coefficients_match_statsmodels(ax, fit, oracle, odds_ratios):
    jl.plot.coefficients(jl.infer(fit, FRAME, y), level=0.9, odds_ratios=odds_ratios, ax=ax)
    scale = np.exp if odds_ratios else np.asarray
    assert_allclose(ax.lines[0].get_xdata(), scale(oracle.params[1:]), rtol=1e-6)
    limits = np.array(ax.collections[0].get_segments())[..., 0]
    assert_allclose(limits, scale(oracle.conf_int(0.1)[1:]), rtol=1e-6)
    assert texts(ax.get_yticklabels()) == NAMES


def test_coefficients_of_a_formula_show_what_was_not_estimated(ax):
    with pytest.warns(UserWarning):
        model = jl.fit_formula("y ~ a + b", {"y": y, "a": X[:, 0], "b": 2 * X[:, 0]})
    jl.plot.coefficients(model, ax=ax)
    assert texts(ax.get_yticklabels()) == ["a", "b (not estimated)"]


def test_coefficients_of_a_firth_formula_have_its_profile_limits(ax):
    data = {"y": y, "a": X[:, 0], "b": (X[:, 1] > 1) * y}
    model = jl.fit_formula("y ~ 0 + a + b", data, firth=True)
    jl.plot.coefficients(model, ax=ax)
    limits = np.array(ax.collections[0].get_segments())[..., 0]
    assert_allclose(limits, model.conf_int(profile=True))


def test_a_frames_columns_are_found_by_name(ax, fit):
    for frame in (FRAME, FRAME[NAMES[::-1]].assign(note="text")):
        jl.plot.curve(fit, frame, y, feature=NAMES[0], ax=ax)
    assert_allclose(ax.lines[2].get_data(), ax.lines[0].get_data())


def test_coefficients_of_a_bootstrap(ax):
    boot = jl.bootstrap(jax.random.key(0), FRAME, y, draws=8)
    jl.plot.coefficients(boot, terms=[NAMES[2], 0], ax=ax)
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], boot.conf_int()[[3, 0]])


def test_coefficients_of_several_classes_are_contrasts(ax):
    labels = np.arange(300) % 3
    inference = jl.infer(jl.fit(X, labels, n_classes=3), X, labels)
    jl.plot.coefficients(inference, terms="x1", ax=ax)
    assert texts(ax.get_yticklabels()) == ["1 vs 0: x1", "2 vs 0: x1"]
    assert_allclose(ax.lines[0].get_xdata(), inference.estimate[:, 2])


def test_path_sorts_its_grid_and_shows_the_choice(ax):
    grid = np.array([10.0, 0.0, 1.0])
    cv = jl.cross_validate(jax.random.key(0), FRAME, y, l1_grid=grid, folds=3)
    path = jl.fit_path(FRAME, y, l1_grid=grid)
    jl.plot.path(path, cv=cv, ax=ax)
    for line, name in zip(ax.lines[:3], legend(ax), strict=False):
        assert_allclose(line.get_xdata(), [0, 1, 10])
        assert_allclose(line.get_ydata(), path.fits.coef[[1, 2, 0], NAMES.index(name)])
    assert ax.get_xlim() == (0, 10)

    alone = jl.plot.cross_validation(cv, ax=Figure().subplots())
    for losses, choice in ax.figure.axes[1].lines, alone.lines[3:]:
        assert_allclose(losses.get_ydata(), cv.losses[[1, 2, 0]])
        assert choice.get_xdata()[0] == cv.l1


def test_without_axes_it_makes_a_figure(fit):
    matplotlib.use("agg")
    from matplotlib import pyplot

    ax = jl.plot.curve(fit, FRAME, y)
    assert ax is pyplot.gca()
    pyplot.close(ax.figure)


def test_bad_input_is_named(fit):
    failed = jl.Params(np.full(3, np.nan), np.nan)
    for message, call in {
        "failed fit": lambda: jl.plot.curve(failed, X, y),
        "no column 'age'": lambda: jl.plot.curve(fit, FRAME, y, feature="age"),
        "2 columns, but the model has 3": lambda: jl.plot.boundary(fit, X[:, :2], y),
        "two different columns": lambda: jl.plot.boundary(fit, X, y, features=(1, 1)),
        "-1/\\+1": lambda: jl.plot.curve(fit, X, 2 * y - 1),
        "probabilities must": lambda: jl.plot.calibration(X[:, 0], y),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="`infer`, `bootstrap` or `fit_formula`, not a Fit"):
        jl.plot.coefficients(fit)


def test_missing_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "jaxlogit.plot", raising=False)
    with pytest.raises(ImportError, match="'plot' extra"):
        importlib.import_module("jaxlogit.plot")
