"""Independent answers for the solver's tests: plain float64 NumPy and SciPy, with no jaxlogit."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import linprog
from scipy.special import expit


def logistic_data(seed, n=300, d=3, scale=1.0, intercept=-0.3):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    return X, labels_for(rng, intercept + scale * X @ rng.standard_normal(d) / np.sqrt(d))


def labels_for(rng, eta):
    return (rng.random(len(eta)) < expit(eta)).astype(float)


def terms(fit):
    return np.r_[np.asarray(fit.intercept, float), np.asarray(fit.coef, float)]


def optimum(X, y, weights=None, offset=None, l2=0.0):
    """The optimum and its standard errors at the Kish sample size, by damped Newton with QR."""
    X, y = np.asarray(X, float), np.asarray(y, float)
    w = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    offset = np.zeros(len(y)) if offset is None else np.asarray(offset, float)
    X, y, offset, w = X[w > 0], y[w > 0], offset[w > 0], w[w > 0]
    kish, centre = w.sum() / (w @ w), np.median(X, axis=0)
    Z, w = np.column_stack([np.ones(len(y)), X - centre]), w * kish
    ridge = np.r_[0, np.broadcast_to(l2, X.shape[1]) * kish]

    def value(theta):
        eta = offset + Z @ theta
        losses = y * np.logaddexp(0, -eta) + (1 - y) * np.logaddexp(0, eta)
        return w @ losses + ridge @ theta**2 / 2

    theta = np.zeros(Z.shape[1])
    theta[0] = np.log(w @ y / (w @ (1 - y))) - np.average(offset, weights=w)
    for _ in range(300):
        eta = offset + Z @ theta
        gradient = (w * ((1 - y) * expit(eta) - y * expit(-eta))) @ Z + ridge * theta
        root = np.sqrt(w * expit(eta) * expit(-eta))
        R = np.linalg.qr(np.vstack([Z * root[:, None], np.diag(np.sqrt(ridge))]), mode="r")
        inverse = solve_triangular(R, np.eye(len(R)))
        step, ceiling = inverse @ (gradient @ inverse), value(theta) * (1 + 1e-11)
        done = np.max(np.abs(Z @ step) / (1 + np.abs(eta))) < 1e-7
        while not done and value(theta - step) > ceiling:
            step /= 2
        theta -= step
        if done:
            uncentre = np.eye(len(theta))
            uncentre[0, 1:] = -centre
            return uncentre @ theta, np.linalg.norm(uncentre @ inverse, axis=1)
    raise AssertionError("the oracle found no optimum")


def assert_optimal(fit, X, y, **problem):
    """Within 1e-3 standard errors in float64 and 1e-2 in float32, or the dtype's rounding."""
    expected, se = optimum(X, y, **problem)
    dtype = np.asarray(fit.coef).dtype
    allowed = (1e-3 if dtype == np.float64 else 1e-2) * se + 4 * np.finfo(dtype).eps * abs(expected)
    assert fit.converged
    assert np.max(np.abs(terms(fit) - expected) / allowed) <= 1


def is_separated(X, y, n_classes=2):
    """Konis's linear programme: can a direction favour some labels and disfavour none?"""
    X = np.asarray(X, float) - np.median(X, axis=0)
    Z = np.column_stack([np.ones(len(y)), X / np.maximum(abs(X).max(axis=0), 1e-300)])
    classes = np.eye(n_classes)
    comparisons = np.array(
        [
            np.outer(classes[int(label)] - classes[rival], z).ravel()
            for z, label in zip(Z, y, strict=True)
            for rival in range(n_classes)
            if rival != label
        ]
    )
    result = linprog(-comparisons.sum(0), -comparisons, np.zeros(len(comparisons)), bounds=(-1, 1))
    assert result.success, result.message
    return -result.fun > 1e-6


def kkt_violation(fit, X, y, l1=0.0, l2=0.0):
    """The largest violation of the optimality conditions, over each column's norm."""
    coef, intercept = np.asarray(fit.coef, float), np.asarray(fit.intercept, float)
    eta = X @ coef.T + intercept
    if coef.ndim == 1:
        residual = expit(eta) - y
    else:
        odds = np.exp(eta - eta.max(axis=1, keepdims=True))
        residual = odds / odds.sum(axis=1, keepdims=True) - np.eye(len(coef))[np.asarray(y, int)]
    gradient = (X.T @ residual).T + l2 * coef
    excess = np.where(coef == 0, np.maximum(abs(gradient) - l1, 0), gradient + l1 * np.sign(coef))
    norms = np.sqrt(np.asarray((X * X).sum(axis=0), float) + l2 + 1e-300)
    return max(np.max(abs(excess) / norms), np.max(abs(residual.sum(axis=0))) / np.sqrt(len(y)))
