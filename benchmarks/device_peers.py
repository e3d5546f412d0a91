"""What a researcher would write by hand for an accelerator. All start from 0, with ridge 1."""

import functools

import jax
import jax.numpy as jnp
import optax
from jax import lax

from benchmarks.race import Peer

_dot = functools.partial(jnp.dot, precision=lax.Precision.HIGHEST)


def newton_loop(X, y, weights, steps):
    def step(_, theta):
        p = jax.nn.sigmoid(_dot(X, theta[1:]) + theta[0])
        residual, curvature = weights * (p - y), weights * p * (1 - p)
        gradient = jnp.append(residual.sum(), _dot(residual, X) + theta[1:])
        # The Hessian only steers, so it gets the device's fast default precision.
        gram = X.T @ (curvature[:, None] * X) + jnp.eye(X.shape[1], dtype=X.dtype)
        cross = curvature @ X
        hessian = jnp.block([[curvature.sum(), cross], [cross[:, None], gram]])
        return theta - jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(hessian), gradient)

    theta = lax.fori_loop(0, steps, step, jnp.zeros(X.shape[1] + 1, X.dtype))
    return theta[1:], theta[0]


@jax.jit
def _newton(X, y, weights, steps):
    if X.ndim == 3:
        return jax.vmap(lambda X, y: newton_loop(X, y, 1.0, steps))(X, y)
    if weights is None:
        return newton_loop(X, y, 1.0, steps)
    # Each member has its own weighted copy of X, so they are vmapped 128 at a time.
    size = min(128, len(weights))
    return lax.map(lambda w: newton_loop(X, y, w, steps), weights, batch_size=size)


def newton(X, y, weights=None) -> Peer:
    """It is vmapped over X (B, n, d) or over weights (B, n), and keeps X's precision."""

    def solve(steps):
        with jax.enable_x64(X.dtype == "float64"):
            return _newton(X, y, weights, steps)

    name = "JAX Newton" if X.ndim == 2 and weights is None else "JAX Newton, vmapped"
    return Peer(name, solve, "benchmarks.device_peers", compiles=True, always=True)


@functools.partial(jax.jit, static_argnames="n_classes")
def _optax_lbfgs(X, y, steps, n_classes):
    def mean_loss(params):
        coef, intercept = params
        eta = _dot(X, coef.T) + intercept
        if n_classes is None:
            losses = optax.sigmoid_binary_cross_entropy(eta, y)
        else:
            losses = optax.softmax_cross_entropy_with_integer_labels(eta, y)
        return (losses.sum() + jnp.sum(coef**2) / 2) / len(y)

    def step(_, carry):
        params, state = carry
        value, grad = optax.value_and_grad_from_state(mean_loss)(params, state=state)
        updates, state = lbfgs.update(
            grad, state, params, value=value, grad=grad, value_fn=mean_loss
        )
        return optax.apply_updates(params, updates), state

    lbfgs, classes = optax.lbfgs(), () if n_classes is None else (n_classes,)
    start = jnp.zeros((*classes, X.shape[1]), X.dtype), jnp.zeros(classes, X.dtype)
    return lax.fori_loop(0, steps, step, (start, lbfgs.init(start)))[0]


def optax_lbfgs(X, y, n_classes=None) -> Peer:
    solve = functools.partial(_optax_lbfgs, X, y, n_classes=n_classes)
    return Peer("optax L-BFGS", solve, compiles=True, effort=8)


def torch_lbfgs(X, y, n_classes=None) -> Peer:
    def solve(steps):
        import torch
        from torch.nn import functional

        features, labels = torch.from_dlpack(X), torch.from_dlpack(y)  # no copy
        classes = () if n_classes is None else (n_classes,)
        coef = features.new_zeros((X.shape[1], *classes), requires_grad=True)
        intercept = features.new_zeros(classes, requires_grad=True)
        lbfgs = torch.optim.LBFGS(
            [coef, intercept],
            max_iter=steps,
            max_eval=25 + 2 * steps,
            history_size=10,
            tolerance_grad=0,
            tolerance_change=0,
            line_search_fn="strong_wolfe",
        )

        def mean_loss():
            lbfgs.zero_grad()
            eta = features @ coef + intercept
            if n_classes is None:
                loss = functional.binary_cross_entropy_with_logits(eta, labels)
            else:
                loss = functional.cross_entropy(eta, labels.long())
            loss = loss + coef.square().sum() / (2 * len(y))
            loss.backward()
            return loss

        lbfgs.step(mean_loss)
        return coef.detach().cpu().numpy().T, intercept.detach().cpu().numpy()

    return Peer("PyTorch L-BFGS", solve, "torch", compiles=True, effort=8)
