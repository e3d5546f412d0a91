"""A seeded slice of the differential tester, and tests of the tester itself."""

from dataclasses import replace

import mpmath
import numpy as np
import pytest
import statsmodels.api as sm
from differential.__main__ import main
from differential.exact import NoVerdict, make_design, solve
from differential.existence import aliased_columns, is_separated
from differential.judge import Answer, Outcome, Verdict, judge
from differential.problems import SHAPES, Problem, make_problem
from differential.routes import ROUTES, Route, run
from oracles import labels_for, logistic_data
from sklearn.linear_model import LogisticRegression

ONCE_FAILED = 160, 429, 593, 2220, 2337, 2722, 3425, 5277, 5331, 100609, 106448, 106631
# A compiled route's seeds share one shape, and so one program. Each has a multiple of 5.
SLICE = {
    "single": [*range(100), *ONCE_FAILED],
    "forms": [*range(20), 51484],
    "faults": [*range(12), 195],
    "jit": range(0, 110, 11),
    "jit-x64": [0],
    "vmap": [*range(3, 40, 9), 50002],
    "many": [40],
    "bootstrap": [10],
    "path": [*range(6), 50102],
    "long-path": [15],
    "sharded": [45],
    "train": range(1, 47, 9),
}


@pytest.mark.parametrize(
    "route",
    [pytest.param(name, marks=[pytest.mark.slow] * bool(r.shapes)) for name, r in ROUTES.items()],
)
def test_the_promise_holds(route):
    results = [result for seed in SLICE[route] for result in run(route, seed)]
    doubtful = [r for r in results if r.verdict.outcome not in (Outcome.RIGHT, Outcome.REFUSED)]
    assert not doubtful, "\n".join(map(repr, doubtful))
    assert any(result.verdict.outcome is Outcome.RIGHT for result in results)


def test_the_slice_has_every_shape():
    assert {make_problem(seed).traits[0] for seed in SLICE["single"]} == set(SHAPES)


@pytest.mark.parametrize(("outcome", "status"), [(Outcome.RIGHT, 0), (Outcome.WRONG, 1)])
def test_the_command_names_failures(monkeypatch, capsys, outcome, status):
    route = Route(lambda problem, seed: [(problem, Verdict(outcome, "objective", 2.0), 0.1)], 1)
    monkeypatch.setitem(ROUTES, "single", route)
    assert main(["--fits", "2", "--start", "7", "--routes", "single"]) == status
    assert ("single 8: WRONG (objective, 2 x the promise)" in capsys.readouterr().out) == status


def pose(X, y, l2=0.0, l1=0.0, **options):
    d = X.shape[1]
    return Problem(X, y, l2 + np.zeros(d), l1 + np.zeros(d), **options)


def exact(problem):
    optimum = solve(make_design(problem))
    return optimum.params.astype(float), optimum.standard_errors()


def verdict(problem, params, aliased=()):
    flags = np.isin(np.arange(problem.X.shape[1]), aliased)
    return judge(problem, Answer("CONVERGED", params.astype(problem.X.dtype), flags))


def classes_data(n, d, n_classes):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    eta = X[:, :3] @ rng.standard_normal((3, n_classes)) + rng.gumbel(size=(n, n_classes))
    return X, eta.argmax(axis=1)


def visits(n=60):
    """A start and an end in Unix seconds. The label depends on the few seconds between them."""
    rng = np.random.default_rng(0)
    start, length = 1.7e9 + rng.integers(0, 30_000_000, n), rng.integers(0, 6, n)
    return np.c_[start, start + length], labels_for(rng, length - 2.5)


def test_exact_matches_statsmodels():
    rng = np.random.default_rng(0)
    X, _ = logistic_data(0)
    y, weights, offset = rng.integers(0, 5, 300) / 4, rng.uniform(1, 9, 300), rng.normal(size=300)
    kish = weights * weights.sum() / (weights @ weights)
    family = sm.families.Binomial()
    peer = sm.GLM(y, sm.add_constant(X + 7), family, offset, var_weights=kish).fit(tol=1e-13)
    params, se = exact(pose(X + 7, y, weights=weights, offset=offset))
    np.testing.assert_allclose(params[0], peer.params, rtol=1e-9)
    np.testing.assert_allclose(se[0], peer.bse, rtol=5e-3)


def test_exact_softmax_matches_statsmodels():
    X, y = classes_data(300, 3, 3)
    peer = sm.MNLogit(y, sm.add_constant(X + 2)).fit(disp=False)
    centring = np.kron((np.eye(3) - 1 / 3)[:, 1:], np.eye(4))
    params, se = exact(pose(X + 2, y, n_classes=3))
    np.testing.assert_allclose(params.ravel(), centring @ peer.params.T.ravel(), rtol=1e-8)
    variance = np.diag(centring @ peer.cov_params() @ centring.T)
    np.testing.assert_allclose(se.ravel(), np.sqrt(variance), rtol=5e-3)


@pytest.mark.parametrize(
    ("n", "d", "n_classes", "l2", "l1"),
    [(30, 90, 2, 2, 0), (30, 90, 3, 2, 0), (80, 12, 2, 0, 3), (80, 12, 3, 0, 3), (30, 40, 3, 1, 1)],
)
@pytest.mark.parametrize("intercept", [True, False])
def test_exact_matches_scikit_learn(n, d, n_classes, l2, l1, intercept):
    X, y = classes_data(n, d, n_classes)
    peer = LogisticRegression(
        alpha=l1 + l2,
        l1_ratio=l1 / (l1 + l2),
        fit_intercept=intercept,
        solver="saga" if l1 else "newton-cholesky",
        tol=1e-11,
        max_iter=100_000,
        random_state=0,
    ).fit(X, y)
    softmax = n_classes if n_classes > 2 else None
    params, _ = exact(pose(X, y, l2, l1, intercept=intercept, n_classes=softmax))
    np.testing.assert_allclose(params[:, 1:], peer.coef_, atol=1e-7)
    np.testing.assert_allclose(params[:, 0], peer.intercept_, atol=1e-7)
    assert ((params[:, 1:] == 0) == (peer.coef_ == 0)).all()


def test_standard_errors_in_the_span_of_the_rows():
    X, y = logistic_data(0, n=20, d=80)
    X, l2 = X + 3, np.r_[0, np.geomspace(0.1, 10, 79)]
    params, se = exact(pose(X, y, l2))
    Z = sm.add_constant(X)
    hessian = Z.T / (2 + 2 * np.cosh(Z @ params[0])) @ Z + np.diag(np.r_[0, l2])
    np.testing.assert_allclose(se[0], np.sqrt(np.diag(np.linalg.inv(hessian))), rtol=5e-3)


@pytest.mark.parametrize(("l1", "intercept"), [(0, True), (0, False), (1, True)])
def test_exact_matches_mpmath_on_a_flat_direction(l1, intercept):
    X, y = visits()
    params, se = (a[0, 1 - intercept :] for a in exact(pose(X, y, l1=l1, intercept=intercept)))
    slopes = np.r_[0, l1, l1][1 - intercept :] * np.sign(params)
    assert params.all()
    with mpmath.workdps(60):
        Z = mpmath.matrix(np.c_[np.ones(len(y)), X][:, 1 - intercept :].tolist())
        theta = mpmath.matrix(params.tolist())
        for _ in range(4):
            p = (Z * theta).apply(mpmath.sigmoid)
            covariance = (Z.T * mpmath.diag([q * (1 - q) for q in p]) * Z) ** -1
            gradient = Z.T * (p - mpmath.matrix(y.tolist())) + mpmath.matrix(slopes.tolist())
            theta -= covariance * gradient
    assert np.max(abs(params - np.array(list(theta), float)) / se) < 1e-6
    np.testing.assert_allclose(se**2, np.array(covariance.tolist(), float).diagonal(), rtol=1e-2)


def test_exact_gives_no_verdict_without_an_optimum():
    X, _ = logistic_data(0, n=40)
    with pytest.raises(NoVerdict):
        solve(make_design(pose(X, X[:, 0] > 0)), most_steps=100)


@pytest.mark.parametrize(("dtype", "promise"), [(np.float64, 1e-3), (np.float32, 1e-2)])
@pytest.mark.parametrize("options", [{}, {"l2": 5.0}, {"l1": 1.0}, {"n_classes": 3, "l2": 1e-6}])
def test_the_judge_rejects_a_fit_that_is_slightly_off(dtype, promise, options):
    X, y = classes_data(500, 3, options.get("n_classes", 2))
    problem = pose(X.astype(dtype), y, weights=np.full(500, 1e3), **options)
    params, se = exact(problem)
    nudge = np.zeros_like(params)
    nudge[:, 2] = promise * se[0, 2] * (np.r_[1, -0.5, -0.5] if problem.n_classes else 1)
    assert verdict(problem, params + 0.9 * nudge).outcome is Outcome.RIGHT
    outcome, reason, error = verdict(problem, params + 1.1 * nudge)
    assert (outcome, reason) == (Outcome.WRONG, "coefficients")
    assert error == pytest.approx(1.1, rel=0.02)


def test_the_judge_sees_the_gap_of_a_separable_probe():
    problem = pose(*logistic_data(0, n=20, d=80), l2=1e-6)
    params, se = exact(problem)
    assert np.max(abs(0.01 * params) / se) < 1e-3
    assert verdict(problem, 1.01 * params)[:2] == (Outcome.WRONG, "objective")


@pytest.mark.parametrize("l1", [0.0, 1.0])
def test_the_judge_sees_a_flat_direction_that_was_missed(l1):
    X, y = visits()
    stalled = np.c_[exact(pose(X[:, :1], y, l1=l1))[0], 0]
    outcome, _, error = verdict(pose(X, y, l1=l1), stalled)
    assert outcome is Outcome.WRONG and error > 1000


def test_the_judge_accepts_any_optimum_of_a_lasso():
    X, y = logistic_data(0, scale=3)
    params, _ = exact(pose(X, y, l1=1.0))
    problem, shared = pose(np.c_[X, X[:, 2]], y, l1=1.0), np.c_[params, params[:, 3]]
    assert verdict(problem, shared * [1, 1, 1, 0.3, 0.7]).outcome is Outcome.RIGHT
    assert verdict(problem, shared * [1, 1, 1, 1.3, -0.3]).outcome is Outcome.WRONG


def test_the_judge_compares_two_forms():
    problem = pose(*logistic_data(0))
    params, se = exact(problem)
    one, other = (Answer("CONVERGED", params + k * se, np.zeros(3, bool)) for k in (8e-4, -8e-4))
    assert judge(problem, one, one).outcome is Outcome.RIGHT
    assert judge(problem, one, other)[:2] == (Outcome.WRONG, "the two forms")


@pytest.mark.parametrize("n_classes", [None, 3])
def test_the_judge_tells_separation_from_false_failure(n_classes):
    X, y = classes_data(2000, 3, n_classes or 2)
    level = np.isin(np.arange(2000), np.flatnonzero(y == 1)[:3])
    separated = pose(np.c_[X, X[:, 0] + 1e-3 * level], y, n_classes=n_classes)
    assert judge(separated, Answer("SEPARATED")).outcome is Outcome.REFUSED
    far = np.c_[exact(pose(X, y, n_classes=n_classes))[0], np.zeros(n_classes or 1)]
    far[1 if n_classes else 0, [1, 4]] += [-5e4, 5e4]
    assert verdict(separated, far)[:2] == (Outcome.WRONG, "CONVERGED on separated data")

    penalised = replace(separated, l2=np.r_[0, 0, 0, 1e-6])
    assert judge(penalised, Answer("NOT_CONVERGED")).outcome is Outcome.FALSE_FAILURE
    level[np.flatnonzero(y == 0)[7]] = level[np.flatnonzero(y == y.max())[7]] = True
    assert not is_separated(make_design(pose(np.c_[X, level], y, n_classes=n_classes)))


def test_rank_is_grey_only_near_rounding():
    X, y = logistic_data(0)
    year = np.round(2010 + 5 * X[:, 2])
    columns = np.c_[X[:, :2], X[:, 0] * 2, year, year**2, np.full(300, 7), X[:, 0] + X[:, 1]]
    design = make_design(pose(columns, y))
    for claim in (False, True):
        aliased, grey = aliased_columns(design, columns.dtype, np.full(7, claim))
        assert grey and aliased.tolist() == [False, False, True, False, False, True, claim]

    params, _ = exact(pose(X[:, :2], y))
    assert verdict(pose(X, y), np.c_[params, 0], aliased=[2]).outcome is Outcome.WRONG
