"""The model functions, `train` and `fit`, through each interface, beside the fastest peer."""

import functools

import jax
import numpy as np
from scipy import optimize, special

import jaxlogit as jl
from benchmarks import peers, tables
from benchmarks.agreement import compare
from benchmarks.race import GAP, installed, missing, race
from benchmarks.registry import case
from benchmarks.results import OURS, Result
from benchmarks.yardstick import Problem, Yardstick

RATIO = 2


def on_tables(prefix: str, *names: str):
    """Register a generator of results for each table, as the case `prefix-table`."""

    def register(function):
        def run(scale, table):
            if absent := [
                name for name in (peers.SKLEARN, peers.STATSMODELS) if not installed(name)
            ]:
                yield Result(f"{prefix}, {table}", note=missing(absent[0]))
                return
            with jax.enable_x64(True):  # so that JAX arrays hold the same numbers
                for result in function(tables.load(table, scale)):
                    yield result.require(RATIO)

        for name in names or ("anes96", "simulated"):
            case("functions", f"{prefix}-{name}", table=name)(run)
        return function

    return register


@on_tables("model")
def model_functions(table):
    for interface in tables.INTERFACES:
        for name, (ours, theirs) in _model_calls(table, interface).items():
            result = compare(f"{name}, {interface}: {table.title}", ours, theirs)
            if "statsmodels" in theirs:
                result.note = "statsmodels' model is built beforehand, so it checks no input here."
            yield result


def _model_calls(table: tables.Table, interface: str) -> dict:
    from sklearn.linear_model import LogisticRegression
    from statsmodels.api import Logit

    X, y = table.through(interface)
    theirs = X if interface == "pandas" else table.X
    coef, intercept = jl.fit(table.X, table.y).params
    coef, intercept = coef / 2, intercept / 2  # away from the optimum, where the gradient is 0
    theta, rate = np.append(intercept, coef), 1e-8
    params = jl.Params(coef, intercept)
    eta = table.X @ coef + intercept
    eta, p, host_eta, host_p = [eta, special.expit(eta)] * 2
    if interface == "JAX":
        params, eta, p = jax.device_put((params, eta, p))
    logit = Logit(table.y, peers.with_ones(table.X))
    learner = LogisticRegression()
    learner.coef_, learner.intercept_, learner.classes_ = coef[None], theta[:1], np.arange(2)

    def bind(function, **keywords):
        return functools.partial(function, params, X, y, **keywords)

    def against_statsmodels(ours, call):
        return ours, {"statsmodels": call}

    calls = {
        "logits": (
            lambda: jl.logits(params, X),
            {
                "scikit-learn": lambda: learner.decision_function(theirs),
                "statsmodels": lambda: logit.predict(theta, which="linear"),
            },
        ),
        "predict_proba": (
            lambda: jl.predict_proba(params, X),
            {
                "scikit-learn": lambda: learner.predict_proba(theirs)[:, 1],
                "statsmodels": lambda: logit.predict(theta),
            },
        ),
        "predict": (
            lambda: jl.predict(params, X),
            {"scikit-learn": lambda: learner.predict(theirs)},
        ),
        "log_likelihood": against_statsmodels(
            bind(jl.log_likelihood), lambda: logit.loglike(theta)
        ),
        "negative_log_likelihood": against_statsmodels(
            bind(jl.negative_log_likelihood), lambda: -logit.loglike(theta)
        ),
        "analytic_gradient": against_statsmodels(
            lambda: jl.analytic_gradient(params, X, y)[::-1], lambda: -logit.score(theta)
        ),
        "analytic_hessian": against_statsmodels(
            bind(jl.analytic_hessian), lambda: -logit.hessian(theta)
        ),
        "gradient_step": against_statsmodels(
            lambda: jl.gradient_step(params, X, y, learning_rate=rate)[::-1],
            lambda: theta + rate * logit.score(theta),
        ),
    }
    if interface != "pandas":
        calls["sigmoid"] = lambda: jl.sigmoid(eta), {"SciPy": lambda: special.expit(host_eta)}
        calls["log_odds"] = lambda: jl.log_odds(p), {"SciPy": lambda: special.logit(host_p)}
    return calls


@on_tables("loops")
def loops(table):
    from statsmodels.api import Logit

    table = table._replace(X=(table.X - table.X.mean(axis=0)) / table.X.std(axis=0))
    logit = Logit(table.y, peers.with_ones(table.X))
    zero, rate, steps = np.zeros(table.X.shape[1] + 1), 0.5 / len(table.y), 50

    def by_hand():
        theta, losses = zero, []
        for _ in range(steps):
            losses.append(-logit.loglike(theta))
            theta = theta + rate * logit.score(theta)
        return np.array(losses)

    def check_by_scipy():
        optimize.check_grad(logit.loglike, logit.score, zero)
        return -logit.score(zero)

    for interface in "NumPy", "JAX":
        X, y = table.through(interface)
        yield compare(
            f"train, {steps} steps, {interface}: {table.title}",
            lambda X=X, y=y: jl.train(X, y, learning_rate=rate, steps=steps).losses,
            {"a loop over statsmodels": by_hand},
        )
        check = functools.partial(jl.compare_gradients, jl.Params(zero[1:], zero[0]), X, y)
        yield compare(
            f"compare_gradients, {interface}: {table.title}",
            lambda check=check: check().gradients["jax.grad"],
            {"SciPy check_grad": check_by_scipy},
        )


@on_tables("fit", "anes96", "breast_cancer", "digits", "simulated")
def fit(table):
    """Raw columns, with ridge 1. The peers always get NumPy arrays."""
    from jaxlogit.sklearn import LogisticRegression

    problem = Problem(table.X, table.y, n_classes=table.n_classes)
    solvers = ["newton-cholesky", "newton-cg", "lbfgs"]
    rivals = [peers.scikit_learn(problem, solver) for solver in solvers]
    if table.n_classes is None:
        rivals.append(peers.glum(problem))
    if table.name in ("anes96", "simulated"):  # the others are separated, so they need the ridge
        rivals.append(peers.statsmodels(problem))

    def fit_through(interface):
        X, y = table.through(interface)
        return lambda: jl.fit(X, y, l2=1.0, n_classes=table.n_classes).params

    def estimator():
        model = LogisticRegression().fit(table.X, table.y)
        return model.coef_, model.intercept_

    routes = {f"fit, {interface}": fit_through(interface) for interface in tables.INTERFACES}
    routes["sklearn.LogisticRegression"] = estimator
    first, *others = routes.values()
    also = {f"jaxlogit {i}": call for i, call in enumerate(others)}
    judge = functools.partial(Yardstick, problem)
    rows = race(table.title, first, rivals, judge, also=also, match=False).rows
    for route, row in zip(routes, rows, strict=False):
        row.name = OURS
        contenders = [row, *rows[len(routes) :]]
        yield Result(f"{route}: {table.title}", contenders, accurate=row.error <= GAP)
