"""The parameters of the two models."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import jax

from jaxlogit._xp import Array, namespace


class _Pair(NamedTuple):
    coef: Array
    intercept: Array


class _Names:
    """The names in a pytree's structure. Absent ones equal any, so that the parameters of a fit
    and hand-made ones can meet in `jax.tree.map` or in a loop's carry.

    `jit` may therefore reuse the trace of one for the other, so this package removes the names
    before it calls its own compiled code.
    """

    def __init__(self, names: tuple[str, ...] | None) -> None:
        self.names = names

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Names) and (
            self.names is None or other.names is None or self.names == other.names
        )

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return f"names={self.names}"


_NO_NAMES = _Names(None)  # one object, which spares `jit` a call of `__eq__`


class Parameters(_Pair):
    """The names are no field, so that this still unpacks into two and has two leaves."""

    names: tuple[str, ...] | None = None

    def __new__(cls, coef: Array, intercept: Array, *, names: Iterable[Any] | None = None) -> Self:
        self = tuple.__new__(cls, (coef, intercept))
        if names is not None:
            self.names = tuple(map(str, names))
        return self

    def __init_subclass__(cls) -> None:
        keys = [*map(jax.tree_util.GetAttrKey, cls._fields)]
        jax.tree_util.register_pytree_with_keys(
            cls,
            lambda self: ([*zip(keys, self, strict=True)], _flatten(self)[1]),
            functools.partial(_unflatten, cls),
            _flatten,
        )

    @property
    def family(self) -> Any:
        return family_of(self)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.coef.shape[: -1 - len(self.family.shape)]

    @property
    def theta(self) -> Array:
        """(..., d + 1): the intercept, and then `coef`."""
        return namespace(*self).concatenate([self.intercept[..., None], self.coef], axis=-1)

    @classmethod
    def from_theta(cls, theta: Array) -> Self:
        return cls(theta[..., 1:], theta[..., 0][()])

    def _replace(self, /, **changes: Any) -> Self:
        return type(self)(**self._asdict() | {"names": self.names} | changes)

    __replace__ = _replace

    def __repr__(self) -> str:
        pair = super().__repr__()
        return pair if self.names is None else f"{pair[:-1]}, names={self.names})"


@functools.singledispatch
def family_of(params: Parameters) -> Any:
    """Each family registers the class of its parameters here."""
    raise NotImplementedError(type(params))


def _flatten(params: Parameters) -> tuple[Iterable[Array], _Names]:
    return params, _NO_NAMES if params.names is None else _Names(params.names)


def _unflatten[P: Parameters](kind: type[P], tag: _Names, leaves: Iterable[Array]) -> P:
    params = tuple.__new__(kind, leaves)
    params.names = tag.names
    return params


class Params(Parameters):
    """Binary model: `P(y = 1 | x) = sigmoid(intercept + x @ coef)`.

    A named tuple of `coef`, (d,), and `intercept`, a scalar. If it has `names`, as it does from a
    fit to a data frame, they pick the columns of any frame that it is used with.
    """


class SoftmaxParams(Parameters):
    """Multinomial model: `P(y = k | x) = softmax(intercept + coef @ x)[k]`.

    `coef` is (K, d), `intercept` is (K,), and `names` are as in `Params`. A batch of binary fits
    has the same shapes, so the type, never the shape, says which model is meant.
    """


type AnyParams = Params | SoftmaxParams
