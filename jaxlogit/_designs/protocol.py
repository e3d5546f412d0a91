"""What the rest of the package may ask of some rows of the design matrix `Z = [1, x - shift]`."""

from typing import Any

from jaxlogit._xp import Array, namespace


class Design:
    """Z is never built unless asked for. Rows lie on the last axis of `values` and of logits.

    A new design writes the methods that raise. `theta` is (..., d + 1), with the intercept first.
    """

    x: Any  # (n, d)
    shift: Array | None = None  # (d,)

    def times(self, theta: Array) -> Array:
        """`theta @ Z.T`."""
        coef, intercept, dtype = theta[..., 1:], theta[..., :1], self.x.dtype
        if self.shift is not None:
            intercept = intercept - (coef @ self.shift)[..., None]
        return self._by_columns(coef.astype(dtype)) + intercept.astype(dtype)

    def times_each(self, *thetas: Array) -> Any:
        """`times`, for several of one shape. A design may share its reads among them."""
        return [self.times(theta) for theta in thetas]

    def project(self, values: Array) -> Array:
        """`values @ Z`."""
        total, product = values.sum(axis=-1, keepdims=True), self._by_rows(values)
        if self.shift is not None:
            product = product - total * self.shift
        return namespace(values).concatenate([total, product], axis=-1)

    def squares(self, values: Array) -> Array:
        """`values @ (Z * Z)`."""
        return self.map(lambda z: z * z).project(values)

    def map(self, function: Any) -> "Design":
        """Apply to each entry of `x - shift` a function that leaves 0 alone, such as `abs`."""
        raise NotImplementedError

    def gram(self, weights: Array, float32: bool = False) -> Array:
        """`Z.T @ diag(weights) @ Z`. With `float32`, it may be summed in that."""
        raise NotImplementedError

    def dense(self) -> Array:
        """Z itself."""
        raise NotImplementedError

    def _by_columns(self, coef: Array) -> Array:
        """`coef @ x.T`."""
        raise NotImplementedError

    def _by_rows(self, values: Array) -> Array:
        """`values @ x`."""
        raise NotImplementedError


def bordered(corner: Array, edge: Array, inner: Array) -> Array:
    """A symmetric matrix, from the intercept's entries and the columns' own."""
    xp = namespace(edge)
    top = xp.concatenate([corner[None], edge])
    return xp.concatenate([top[None], xp.concatenate([edge[:, None], inner], axis=1)])
