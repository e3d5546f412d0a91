"""Each proof's distance is an upper bound on the true one, and no fit converges without a proof."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from differential.exact import make_design, solve
from differential.problems import Problem as Posed
from oracles import logistic_data
from scipy import sparse

import jaxlogit as jl
from jaxlogit._families.bernoulli import Bernoulli
from jaxlogit._families.softmax import Softmax
from jaxlogit._penalties.combined import Penalties
from jaxlogit._problem import Options, Problem, Target
from jaxlogit._solver.curvature import full_curvature
from jaxlogit._solver.minimise import measure_hessian
from jaxlogit._solver.objective import build_objective
from jaxlogit._solver.penalty_proof import by_penalty
from jaxlogit._solver.pooled_proof import probed_share
from jaxlogit._solver.proof import MOST_CHANGE, Proof, by_hessian
from jaxlogit._storage.device import DeviceStorage
from jaxlogit._storage.host import HostStorage
from jaxlogit._storage.protocol import Block

N, D = 4000, 20
ANY_DISTANCE = Target(10.0, 10.0, 1.0)
PENALTIES = {"ridge": (0.5, 0.0), "lasso": (0.0, 8.0), "net": (0.5, 8.0)}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the drivers silence them


def near_the_optimum(n_classes, l2, l1):
    """An objective, and points with their true distances. The first two columns are near twins."""
    rng = np.random.default_rng(0)
    X, y, _ = jl.datasets.correlated(N, D, 0.5, n_classes=n_classes)
    X[:, 1] = X[:, 0] + 1e-2 * X[:, 1]
    X, y, weights = X * np.geomspace(30, 0.1, D), y * 1.0, rng.uniform(0, 2, N)
    l2, l1 = np.full(D, l2), np.full(D, l1)
    optimum = solve(make_design(Posed(X, y, l2, l1, weights, n_classes=n_classes)))

    options = Options(Softmax(n_classes) if n_classes else Bernoulli(), X.dtype, ())
    rows = HostStorage(Block(X, y, weights))
    objective = build_objective(Problem(rows, options, Penalties(l2, l1).simplified()))
    best = objective.from_caller(optimum.params.astype(float).reshape(objective.shape))
    support = objective.identified & ((best != 0) | (not l1.any()))
    factor = full_curvature(objective, objective.hessian(best, False), 1e-16, support).factor
    points = []
    for size in np.geomspace(1e-4, 1e-2, 8):
        point = objective.evaluate(best + size * factor @ rng.standard_normal(len(best)))
        points.append((point, np.sqrt(2 * (point.value - float(optimum.point.value)))))
    return objective, factor, best, points


def looseness(proofs, points):
    assert all(proof.change <= MOST_CHANGE for proof in proofs)
    return np.array(
        [proof.distance / true for proof, (_, true) in zip(proofs, points, strict=True)]
    )


@pytest.mark.parametrize("n_classes", [None, 3])
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize(("stride", "staleness", "most"), [(1, 0, 1.02), (1, 2, 1.5), (8, 1, 5)])
def test_any_hessian_bounds_the_distance(n_classes, penalty, stride, staleness, most):
    objective, factor, best, points = near_the_optimum(n_classes, *PENALTIES[penalty])
    anchor = best + staleness * factor @ np.random.default_rng(1).standard_normal(len(best))
    measured = measure_hessian(objective.sample(stride), anchor)
    proofs = [
        by_hessian(objective, ANY_DISTANCE, point, measured, proposed=best - point.theta)
        for point, _ in points
    ]
    ratios = looseness(proofs, points)
    assert ratios.min() >= 1 and ratios.max() < most


@pytest.mark.parametrize("n_classes", [None, 3])
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("stiff", [False, True])
def test_the_penalty_bounds_the_distance(n_classes, penalty, stiff):
    objective, _, _, points = near_the_optimum(n_classes, *PENALTIES[penalty])
    mean_squares = None if stiff else np.r_[1, objective.rows.data.x.var(axis=0)]
    proofs = [by_penalty(objective, ANY_DISTANCE, point, mean_squares) for point, _ in points]
    ratios = looseness(proofs, points)
    assert ratios.min() >= 1 and np.isfinite(ratios).all()
    if stiff and penalty == "ridge":  # only the four smallest columns are left to the ridge
        assert ratios.max() < 8


@pytest.mark.slow
@pytest.mark.parametrize("kept", [1, 1e-1, 1e-3, 1e-7, 0])
def test_the_probe_finds_a_direction_that_has_lost_its_curvature(kept):
    X, y = logistic_data(0, N, D)
    X[:, 3] = np.arange(N) < 200
    weights, options = np.where(X[:, 3], kept, 1.0), Options(Bernoulli(), X.dtype, range(D))
    with jax.enable_x64(True):
        pool, member = (
            build_objective(
                Problem(DeviceStorage(Block(*rows), False), options, Penalties(jnp.zeros(D)))
            )
            for rows in jax.device_put([(X, y), (X, y, weights)])
        )
        curvature = full_curvature(pool, pool.hessian(pool.null, False), 1e-16)
        own = curvature.factor.T @ member.hessian(pool.null, False) @ curvature.factor
        share = float(probed_share(member, pool.null, curvature, True))
    least = max(np.linalg.eigvalsh(own)[0], 0)
    assert share <= least
    assert share > least / 100 or kept < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((200, 3), {}),
        ((200, 3), {"firth": True}),
        ((200, 3), {"l1": 1.0}),
        ((20_000, 15), {"l2": 1.0}),
        ((1500, 150), {"l2": 1.0}),
        ((1500, 150), {"l1": 10.0}),
        ((3000, 30), {"l2": 1.0, "n_classes": 3}),
        ((3000, 30), {"n_classes": 3}),
        ((300, 400), {"l2": 1.0, "sparse": True}),
    ],
)
def test_nothing_converges_without_a_proof(monkeypatch, shape, options):
    X, y, _ = jl.datasets.correlated(*shape, n_classes=options.get("n_classes"))
    X = sparse.csr_array(X) if options.pop("sparse", False) else X
    assert jl.fit(X, y, **options, max_steps=200).converged
    monkeypatch.setattr(Proof, "shortfall", property(lambda _: np.float64(np.inf)))
    with pytest.raises(jl.ConvergenceError):
        jl.fit(X, y, **options, max_steps=200)
