"""Inference, formulas and experiments on the same tables, beside statsmodels and scikit-learn."""

import functools

import jax
import numpy as np
from scipy.optimize import newton
from scipy.special import chdtri, expit

import jaxlogit as jl
from benchmarks import peers, tables
from benchmarks.agreement import compare
from benchmarks.cases.batches import bootstrap_counts, race_cross_validation, scikit_learn_loops
from benchmarks.cases.functions import on_tables
from benchmarks.race import race
from benchmarks.yardstick import Problem, Yardstick

WITHIN = 1e-3  # these start from fits, which stop within 1e-3 standard errors


@on_tables("infer")
def inference(table):
    """Each side starts from the data, because statsmodels does part of this work in its fit."""
    from statsmodels.api import Logit

    design, groups = peers.with_ones(table.X), np.arange(len(table.y)) % 50

    def logit(columns=None, **options):
        return Logit(table.y, design[:, :columns], check_rank=False).fit(disp=0, **options)

    def after_fit(function, data=(table.X, table.y), **options):
        return function(jl.fit(*data), *data, **options)

    def standard_errors(data):
        return lambda: after_fit(jl.infer, data).se

    calls = {
        f"infer, {interface}": (standard_errors(table.through(interface)), lambda: logit().bse)
        for interface in tables.INTERFACES
    }
    clustered = {"groups": groups, "use_correction": False}
    calls |= {
        "infer, HC0": (
            lambda: after_fit(jl.infer, cov="HC0").se,
            lambda: logit(cov_type="HC0").bse,
        ),
        "infer, clustered": (
            lambda: after_fit(jl.infer, cov="cluster", clusters=groups).se,
            lambda: logit(cov_type="cluster", cov_kwds=clustered).bse * np.sqrt(50 / 49),
        ),
        "fit_statistics": (
            lambda: after_fit(jl.fit_statistics).mcfadden_r2,
            lambda: logit().prsquared,
        ),
        "influence": (
            lambda: after_fit(jl.influence).leverage,
            lambda: logit().get_influence().hat_matrix_diag,
        ),
        "likelihood_ratio_test": (
            lambda: after_fit(jl.likelihood_ratio_test, terms=[table.X.shape[1]]).statistic,
            lambda: 2 * (logit().llf - logit(columns=-1).llf),
        ),
        "wald_test": (
            lambda: after_fit(jl.infer).wald_test([1, 2]).statistic,
            lambda: logit().wald_test(np.eye(design.shape[1])[1:3], scalar=True).statistic,
        ),
        "profile_intervals, one term": (
            lambda: after_fit(jl.profile_intervals, terms=[1]),
            lambda: _profile_by_loop(logit(), term=1),
        ),
    }
    for name, (ours, theirs) in calls.items():
        yield compare(f"fit and {name}: {table.title}", ours, {"statsmodels": theirs}, WITHIN)


def _profile_by_loop(fit, term: int) -> list[float]:
    """statsmodels has no profile, so: secant steps from the Wald limits, on warm-started fits."""
    from statsmodels.api import Logit

    y, design = fit.model.endog, fit.model.exog
    others, start = np.delete(design, term, axis=1), np.delete(fit.params, term)

    def excess(value):
        held = Logit(y, others, offset=value * design[:, term], check_rank=False)
        return 2 * (fit.llf - held.fit(start, disp=0, skip_hessian=True).llf) - chdtri(1, 0.05)

    se = fit.bse[term]
    return [newton(excess, at, x1=at + se / 100, tol=se / 1e3) for at in fit.conf_int()[term]]


@on_tables("formula")
def formulas(table):
    from statsmodels.formula.api import logit

    X, y = table.through("pandas")
    frame = X.assign(y=y, level=np.array(list("abcde"))[np.arange(len(y)) % 5])
    additive = f"y ~ {' + '.join(X)}"
    formula = f"{additive} + C(level) + x1:x2"
    ours, theirs = jl.fit_formula(formula, frame), logit(formula, frame).fit(disp=0)

    def predictions():
        return theirs.get_prediction(frame).conf_int()

    calls = {
        # The two order their terms differently.
        "fit_formula and conf_int": (
            lambda: np.sort(jl.fit_formula(formula, frame).conf_int(), axis=0),
            lambda: np.sort(logit(formula, frame).fit(disp=0).conf_int(), axis=0),
        ),
        "fit_formula and marginal_effects": (
            lambda: jl.fit_formula(additive, frame).marginal_effects()["se"][X.columns],
            lambda: logit(additive, frame).fit(disp=0).get_margeff().margeff_se,
        ),
        "predict with intervals": (lambda: ours.predict(frame)[["low", "high"]], predictions),
    }
    for name, (our_call, their_call) in calls.items():
        yield compare(f"{name}: {table.title}", our_call, {"statsmodels": their_call}, WITHIN)


@on_tables("experiments", "anes96", "breast_cancer")
def experiments(table):
    """Their large cases are in the groups `batches` and `models`."""
    from jaxlogit._experiments.draws import permutations

    (X, y), key, draws, timed = table[1:3], jax.random.key(0), 200, 10

    def against_loops(name, ours, problems, members=draws):
        loops, judge = scikit_learn_loops(problems, members), functools.partial(Yardstick, problems)
        return race(f"{name}: {table.title}", ours, loops, judge, match=False)

    counts = np.asarray(bootstrap_counts(key, draws, len(y)), float)
    resampled = [Problem(X, y, weights=weights) for weights in counts[:timed]]
    for interface in tables.INTERFACES:
        data = table.through(interface)
        yield against_loops(
            f"bootstrap, {draws} draws, {interface}",
            lambda data=data: jl.bootstrap(key, *data, draws=draws, l2=1.0).fits.params,
            resampled,
        )
    yield against_loops(
        f"fit_many, {draws} sets of weights",
        lambda: jl.fit_many(X, y, weights=counts, l2=1.0).params,
        resampled,
    )
    grid = np.geomspace(1e3, 1e-1, 20)
    yield against_loops(
        f"fit_path, {len(grid)} ridge penalties",
        lambda: jl.fit_path(X, y, l2_grid=grid).fits.params,
        [Problem(X, y, l2=l2) for l2 in grid],
        len(grid),
    )
    yield race_cross_validation(f"cross_validate: {table.title}", X, y, grid)

    shuffled = y[np.asarray(permutations(key, 0, draws, len(y)))]
    yield compare(
        f"permutation_test, {draws} draws: {table.title}",
        lambda: jl.permutation_test(key, X, y, draws=draws, l2=1.0).null_statistics,
        {"scikit-learn newton-cholesky, loop": lambda: _statistics_by_loop(X, shuffled)},
        WITHIN,
    )


def _statistics_by_loop(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression

    def log_likelihood(y, p):
        return np.log(np.where(y, p, 1 - p)).sum()

    def statistic(y):
        model = LogisticRegression(solver="newton-cholesky").fit(X, y)
        coef, p = model.coef_[0], expit(X @ model.coef_[0] + model.intercept_)
        return 2 * (log_likelihood(y, p) - log_likelihood(y, y.mean())) - coef @ coef

    return np.array([statistic(y) for y in labels])


@on_tables("estimators", "anes96", "digits", "simulated")
def estimators(table):
    """The same call with one import changed. The ridge fits are in the `fit` cases."""
    from sklearn import linear_model

    ours = jl.sklearn.LogisticRegression().fit(table.X, table.y)
    theirs = linear_model.LogisticRegression()
    theirs.coef_, theirs.intercept_, theirs.classes_ = ours.coef_, ours.intercept_, ours.classes_
    for method in "predict_proba", "predict":
        yield compare(
            f"sklearn.LogisticRegression.{method}: {table.title}",
            functools.partial(getattr(ours, method), table.X),
            {"scikit-learn": functools.partial(getattr(theirs, method), table.X)},
        )
    if table.name != "anes96":
        return

    def scores(library, **options):
        model = library.LogisticRegressionCV(scoring="neg_log_loss", **options)
        return model.fit(table.X, table.y).scores_

    yield compare(
        f"sklearn.LogisticRegressionCV: {table.title}",
        lambda: scores(jl.sklearn),
        {"scikit-learn newton-cholesky": lambda: scores(linear_model, solver="newton-cholesky")},
        WITHIN,
    )
