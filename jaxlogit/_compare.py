"""`compare_gradients`: the hand-derived gradient beside autodiff and finite differences."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlogit import model
from jaxlogit._calls import on_block, screened
from jaxlogit._designs.choose import as_design
from jaxlogit._input import Data, as_array, call_jax, cast, check_finite, is_traced, is_tracing
from jaxlogit._input.model_input import (
    Model,
    as_likelihood_input,
    as_params,
    check_model_values,
    traceable_rows,
)
from jaxlogit._mesh import sums_over_rows
from jaxlogit._params import AnyParams
from jaxlogit._storage.protocol import Block
from jaxlogit._text import aligned, by_class
from jaxlogit._xp import Array

# Forward mode and finite differences read X for each entry, so a large model gets a spread of them.
_PROBED_ENTRIES = 64
_PRINTED_ROWS = 12
_METHODS = ("hand-derived", "jax.grad", "forward mode", "finite diff.", "yours")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class GradientComparison:
    """The result of `compare_gradients`. Print it for a table.

    Each gradient is a flat vector in the order of `names`. Unprobed entries are NaN.
    """

    ok: Array  # whether every method agrees with the hand-derived gradient
    gradients: dict[str, Array]  # by method
    errors: dict[str, Array]  # each entry's gap to the hand-derived one, in tolerances
    vanishes: Array  # whether the gradient is 0 within tolerance, where agreement shows little
    names: tuple[str, ...] = jax.tree.static()

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.ok):
            return f"GradientComparison(ok={self.ok!r})"
        methods = [method for method in _METHODS if method in self.gradients]
        worst = np.max([self.errors[method] for method in methods[1:]], axis=0)
        shown = sorted(np.argsort(worst <= 1, kind="stable")[:_PRINTED_ROWS])  # failures first
        table = [["", *methods]]
        table += [[self.names[j], *(_cell(self.gradients[m][j]) for m in methods)] for j in shown]
        table += [["gap / tolerance", "", *(f"{self.errors[m].max():.2g}" for m in methods[1:])]]

        title = f"Gradient of the negative log-likelihood, in {self.gradients['jax.grad'].dtype}"
        if len(shown) < len(self.names):
            title += f" ({len(shown)} of {len(self.names)} entries)"
        wrong = [method for method in methods[1:] if not self.errors[method].max() <= 1]
        verdict = "All agree."
        if wrong:
            verdict = f"DISAGREES with the hand-derived sum: {', '.join(wrong)}"
        elif self.vanishes:
            verdict += " But the gradient is about 0 here, so compare away from the optimum too."
        return "\n".join([title, *aligned(table), verdict])


def compare_gradients(
    params: Model,
    X: Any,
    y: Any,
    *,
    gradient: Callable[..., Any] | None = None,
    weights: Any = None,
    offset: Any = None,
) -> GradientComparison:
    """Check `analytic_gradient` against `jax.grad`, forward mode and central finite differences.

    `gradient` is your own gradient of `negative_log_likelihood`, to check as well. It is called as
    `gradient(params, X, y)`, with `weights=` and `offset=` if you gave them, and returns a pair
    `(coef, intercept)` such as a `Params`.
    """
    params, data = as_likelihood_input(as_params("params", params), X, y, weights, offset)
    if not is_tracing():
        check_model_values(data, params.family)
        check_finite("params.coef", params.coef)
    yours = None if gradient is None else _call_users(gradient, params, data)
    params, rows = params._replace(names=None), traceable_rows(data)
    ok, gradients, errors, vanishes = call_jax(data.host, _compare, params, rows, yours)
    names = ("intercept", *(data.names or (f"coef[{j}]" for j in range(data.X.shape[1]))))
    names = by_class(names, params.family.n_classes)
    return GradientComparison(ok, gradients, errors, vanishes, names)


def _call_users(gradient: Callable[..., Any], params: AnyParams, data: Data) -> AnyParams:
    given = {"weights": data.weights, "offset": data.offset}
    extras = {name: value for name, value in given.items() if value is not None}
    X = cast(data.X, data.dtype, data.host)
    result = call_jax(data.host, gradient, params, X, data.y, **extras)
    parts = [as_array("gradient", part) for part in result] if isinstance(result, tuple) else []
    if [part.shape for part in parts] != [part.shape for part in params]:
        raise ValueError(
            f"gradient must return a {type(params).__name__}, with coef of shape "
            f"{params.coef.shape} and intercept of shape {params.intercept.shape}."
        )
    return type(params)(*(cast(part, data.dtype, data.host) for part in parts))


@jax.jit
@jax.numpy_rank_promotion("allow")
@sums_over_rows
def _compare(
    params: AnyParams, rows: Block, yours: AnyParams | None
) -> tuple[Array, dict[str, Array], dict[str, Array], Array]:
    reference = on_block(model.analytic_gradient, params, rows).theta.ravel()
    autodiff = jax.grad(_loss)(params, rows).theta.ravel()
    logit_sizes = _logit_sizes(params, rows)
    tolerance = _rounding_of_sums(params, rows, logit_sizes)

    size = len(reference)
    probed = np.linspace(0, size - 1, min(size, _PROBED_ENTRIES)).round().astype(int)
    probe = functools.partial(_probe, params, rows, logit_sizes)
    forward, differences, their_error = lax.map(probe, probed)
    everywhere = np.arange(size)
    candidates = {
        "jax.grad": (everywhere, autodiff, 0),
        "forward mode": (probed, forward, 0),
        "finite diff.": (probed, differences, their_error),
    }
    if yours is not None:
        candidates["yours"] = (everywhere, yours.theta.ravel(), 0)

    gradients, errors = {"hand-derived": reference}, {}
    for method, (entries, values, slack) in candidates.items():
        gap = jnp.abs(values - reference[entries]) / (tolerance[entries] + slack)
        gradients[method] = jnp.full_like(reference, jnp.nan).at[entries].set(values)
        errors[method] = jnp.zeros_like(reference).at[entries].set(gap)
    ok = jnp.stack([(gaps <= 1).all() for gaps in errors.values()]).all()
    return ok, gradients, errors, (jnp.abs(reference) <= tolerance).all()


_loss = functools.partial(on_block, model.negative_log_likelihood)


def _screened(params: AnyParams, rows: Block) -> tuple[Array, ...]:
    eta = model.logits(params, as_design(rows.x), offset=rows.offset)
    return screened(params, eta, rows.y, rows.weights)


def _logit_sizes(params: AnyParams, rows: Block) -> Array:
    """(n,): the size of the terms in each row's logits, which sets their rounding."""
    sizes = jax.tree.map(lambda a: jnp.where(jnp.isinf(a), 0, jnp.abs(a)), (params, rows.offset))
    total = model.logits(sizes[0], as_design(rows.x).map(abs), offset=sizes[1])
    return jnp.atleast_2d(total).max(axis=0)


def _rounding_of_sums(params: AnyParams, rows: Block, logit_sizes: Array) -> Array:
    eta, y, weights = _screened(params, rows)
    info = jnp.finfo(eta.dtype)
    # Adding up n terms one by one gathers about sqrt(n) roundings.
    adding = 8 + len(y) ** 0.5 / 2
    from_logits = 8 * params.family.variance(eta) * logit_sizes
    terms = weights * (adding + from_logits)
    return info.eps * as_design(rows.x).map(abs).project(terms).ravel() + info.tiny


def _probe(
    params: AnyParams, rows: Block, logit_sizes: Array, entry: Array
) -> tuple[Array, Array, Array]:
    """One entry by forward mode and by central differences, and a bound on the latter's error."""
    theta, shape = params.theta.ravel(), params.theta.shape
    unit = (jnp.arange(len(theta)) == entry).astype(theta.dtype)

    def loss_terms(theta: Array) -> Array:
        eta, y, weights = _screened(params.from_theta(theta.reshape(shape)), rows)
        return weights * params.family.loss(eta, y)

    direction = params.from_theta(unit.reshape(shape))
    _, forward = jax.jvp(lambda at: _loss(at, rows), (params,), (direction,))

    _, _, weights = _screened(params, rows)
    column = jnp.abs(jnp.atleast_2d(as_design(rows.x).times(direction.theta))).max(axis=0)
    reach = jnp.where(weights == 0, 0, column).max()
    eps = jnp.finfo(theta.dtype).eps
    centre = jnp.where(jnp.isinf(theta[entry]), 0, theta[entry])
    # A move of the logits by cbrt(eps) balances truncation against rounding.
    step = jnp.maximum(jnp.cbrt(eps) / jnp.where(reach > 0, reach, 1), 4 * eps * jnp.abs(centre))
    above, below = loss_terms(theta + step * unit), loss_terms(theta - step * unit)
    rounding = 4 * eps * (above + weights * (1 + logit_sizes)).sum() / step
    truncation = (step * reach) ** 2 * (weights * column).sum() / 6
    return forward, (above - below).sum() / (2 * step), rounding + truncation


def _cell(value: Array) -> str:
    return "-" if np.isnan(value) else f"{value:.8g}"
