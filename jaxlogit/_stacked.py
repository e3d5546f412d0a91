"""An eager `vmap` for NumPy, so that the solver fits many problems at once with nothing to compile.

A `Stacked` acts as one member's array, and hides an axis of members in front of it. What members
share stays a plain array, so it is computed once, and a product with it is one call of BLAS.
`_xp`'s control flow runs each alternative for the members that take it. The others are idle: their
values are discarded, so sweeps and factorisations pass them over.
"""

import functools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

_WORTH_GATHERING = 0.9  # the share of members at work, below which the others are left out


class Stacked:
    __slots__ = ("ndim", "values")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, values: np.ndarray) -> None:
        self.values, self.ndim = values, values.ndim - 1

    shape = property(lambda self: self.values.shape[1:])
    size = property(lambda self: math.prod(self.shape))
    dtype = property(lambda self: self.values.dtype)
    T = property(lambda self: Stacked(self.values.transpose(0, *range(self.ndim, 0, -1))))
    mT = property(lambda self: Stacked(self.values.mT))

    def __len__(self) -> int:
        return self.values.shape[1]

    def __iter__(self) -> Iterator["Stacked"]:
        return map(Stacked, self.values.swapaxes(0, 1))

    def __bool__(self) -> bool:
        raise TypeError("Members may differ. Use `choose`, `if_needed` or `loop`, as in a trace.")

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError("A Stacked is no single array. Use `each` for code that needs one.")

    def __getitem__(self, index: Any) -> "Stacked":
        if type(index) is Stacked and not index.ndim:
            return Stacked(self.values[np.arange(len(self.values)), index.values])
        parts = index if type(index) is tuple else (index,)
        kinds = [type(part) for part in parts]
        # NumPy may move the axis of several array indices in front of the members'.
        if Stacked in kinds or (np.ndarray in kinds and kinds.count(slice) < len(kinds) - 1):
            return each(lambda array, index: array[index], self, index)
        return Stacked(self.values[(slice(None), *parts)])

    def astype(self, dtype: Any, copy: bool = False) -> "Stacked":
        return Stacked(self.values.astype(dtype, copy=copy))

    def copy(self, order: Any = "C") -> "Stacked":
        return Stacked(self.values.copy(order))

    def reshape(self, *shape: Any) -> "Stacked":
        shape = shape[0] if len(shape) == 1 and type(shape[0]) is tuple else shape
        return Stacked(self.values.reshape(len(self.values), *shape))

    def ravel(self) -> "Stacked":
        return self.reshape(self.size)

    def diagonal(self) -> "Stacked":
        return Stacked(self.values.diagonal(axis1=1, axis2=2))

    def __matmul__(self, other: Any) -> "Stacked":
        return _matmul(self, other)

    def __rmatmul__(self, other: Any) -> "Stacked":
        return _matmul(other, self)

    def __pow__(self, power: Any) -> "Stacked":
        base, power = _aligned(self, power)
        return Stacked(base**power)  # unlike `np.power`, this knows squares and roots

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if ufunc is np.matmul and not kwargs:
            return _matmul(*args)
        kwargs.pop("out", None)  # `shared += stacked` only rebinds its name
        if method != "__call__":
            return each(functools.partial(getattr(ufunc, method), **kwargs), *args)
        return Stacked(ufunc(*_aligned(*args), **kwargs))

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        if rule := _RULES.get(function):
            return rule(*args, **kwargs)
        return each(lambda args, kwargs: function(*args, **kwargs), args, kwargs)


class _Namespace:
    """NumPy by another name, for `xp is np` says that Python may branch on any value."""

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, value := getattr(np, name))
        return value

    @staticmethod
    def asarray(array: Any, dtype: Any = None) -> Any:
        if type(array) is Stacked:
            return array.astype(dtype or array.dtype)
        return np.asarray(array, dtype)


stacked_numpy = _Namespace()


class _Working(threading.local):
    members: np.ndarray | None = None  # a mask; None for all


_working = _Working()


def any_member(flag: Any) -> bool:
    return bool(_among_working(flag.values).any() if type(flag) is Stacked else flag)


def split[T](condition: Stacked, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    """Run each alternative for the members that take it, if there are any."""
    true, false = _among_working(condition.values), _among_working(~condition.values)
    if not false.any():
        return if_true()
    if not true.any():
        return if_false()
    return jax.tree.map(
        lambda a, b: a if a is b else _where(condition, a, b),
        _for_members(true, if_true),
        _for_members(false, if_false),
    )


def without_idle[T](function: Callable[..., T], *args: Any) -> T:
    """`function(*args)`, for costly work. Idle members may get the results of others."""
    mask = _working.members
    if mask is None or mask.mean() > _WORTH_GATHERING:
        return _for_members(None, function, *args)
    return _spread(_for_members(None, function, *_members(args, np.flatnonzero(mask))), mask)


def each(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, on plain arrays for one member after another."""
    leaves, structure = jax.tree.flatten(args)
    mask = _working.members
    if mask is None:
        mask = np.ones(next(len(a.values) for a in leaves if type(a) is Stacked), bool)
    working = np.flatnonzero(mask)
    members = ([a.values[i] if type(a) is Stacked else a for a in leaves] for i in working)
    results = [function(*jax.tree.unflatten(structure, member)) for member in members]
    stacked = jax.tree.map(lambda *parts: Stacked(np.stack(parts)), *results)
    return stacked if mask.all() else _spread(stacked, mask)


def unstacked(array: Any, count: int) -> np.ndarray:
    """With its axis of members in sight."""
    if type(array) is Stacked:
        return array.values
    return np.broadcast_to(array, (count, *np.shape(array)))


def _among_working(mask: np.ndarray) -> np.ndarray:
    return mask if _working.members is None else mask & _working.members


def _for_members[T](mask: np.ndarray | None, function: Callable[..., T], *args: Any) -> T:
    before, _working.members = _working.members, mask
    try:
        return function(*args)
    finally:
        _working.members = before


def _members[T](tree: T, indices: np.ndarray) -> T:
    return jax.tree.map(lambda a: Stacked(a.values[indices]) if type(a) is Stacked else a, tree)


def _spread[T](tree: T, mask: np.ndarray) -> T:
    return _members(tree, mask.cumsum() - 1)


def _aligned(*args: Any) -> list[Any]:
    """Plain arrays that broadcast as the members' own would."""
    ndim = 0
    for arg in args:  # every operation comes through here, so it calls no function
        if type(arg) is Stacked:
            ndim = arg.ndim if arg.ndim > ndim else ndim
        elif type(arg) is np.ndarray and arg.ndim > ndim:
            ndim = arg.ndim
    return [
        a if type(a) is not Stacked else a.values if a.ndim == ndim else _padded(a.values, ndim)
        for a in args
    ]


def _padded(values: np.ndarray, ndim: int) -> np.ndarray:
    return values[(slice(None),) + (None,) * (ndim + 1 - values.ndim)]


def _matmul(a: Any, b: Any) -> Stacked:
    if type(a) is not Stacked and a.ndim <= 2 and b.ndim == 1:
        a, b = b, a.T
    if type(b) is not Stacked and b.ndim <= 2 and (a.ndim == 1 or a.values.flags.c_contiguous):
        *leading, length = a.values.shape
        flat = a.values.reshape(math.prod(leading), length)
        # For a short result, `@` keeps the GIL. But `dot` would copy a strided matrix.
        product = np.dot(flat, b) if b.flags.forc else flat @ b
        return Stacked(product.reshape(*leading, *b.shape[1:]))
    if a.ndim == b.ndim == 1:
        return Stacked(np.vecdot(*_aligned(a, b)))
    product = np.matmul(*_aligned(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b))
    return Stacked(
        product[..., 0, :] if a.ndim == 1 else product[..., 0] if b.ndim == 1 else product
    )


def _elementwise(function: Any, reflected: bool = False) -> Callable[..., Stacked]:
    if reflected:
        return lambda a, b: Stacked(function(*_aligned(b, a)))
    return lambda *args: Stacked(function(*_aligned(*args)))


def _along_axis(function: Callable[..., Any], default: int | None = None) -> Callable[..., Stacked]:
    def rule(array: Stacked, axis: Any = default, **kwargs: Any) -> Stacked:
        if axis is None:
            whole = function(array.ravel().values, axis=1, **kwargs)
            return Stacked(_padded(whole, array.ndim) if kwargs.get("keepdims") else whole)
        axes = tuple(_axis(array, a) for a in axis) if type(axis) is tuple else _axis(array, axis)
        return Stacked(function(array.values, axis=axes, **kwargs))

    return rule


def _axis(array: Any, axis: int) -> int:
    return normalize_axis_index(axis, array.ndim) + 1


def _joining(function: Callable[..., Any]) -> Callable[..., Stacked]:
    def rule(arrays: Any, axis: int = 0) -> Stacked:
        count = next(len(array.values) for array in arrays if type(array) is Stacked)
        return Stacked(function([unstacked(a, count) for a in arrays], axis + (axis >= 0)))

    return rule


def _like(function: Callable[..., Any]) -> Callable[..., np.ndarray]:
    """The result is the same for all members."""
    return lambda array, *args, **kwargs: function(array.values[0], *args, **kwargs)


def _repeat(array: Stacked, repeats: int) -> Stacked:
    return Stacked(array.ravel().values.repeat(repeats, axis=1))


def _take_along_axis(array: Any, indices: Any, axis: int) -> Stacked:
    values, chosen = (a.values if type(a) is Stacked else a[None] for a in (array, indices))
    return Stacked(np.take_along_axis(values, chosen, _axis(array, axis)))


_where = _elementwise(np.where)
_RULES: dict[Any, Callable[..., Any]] = {
    np.where: _where,
    np.clip: _elementwise(np.clip),
    np.dot: _matmul,
    np.concatenate: _joining(np.concatenate),
    np.stack: _joining(np.stack),
    np.sort: _along_axis(np.sort, -1),
    np.diagonal: Stacked.diagonal,
    np.diag: lambda a: a.diagonal() if a.ndim == 2 else _where(np.eye(len(a), dtype=bool), a, 0),
    np.repeat: _repeat,
    np.tile: lambda array, repeats: np.concatenate([array] * repeats, axis=-1),
    np.take_along_axis: _take_along_axis,
    np.shape: lambda array: array.shape,
    np.ndim: lambda array: array.ndim,
    **{function: _like(function) for function in (np.zeros_like, np.ones_like, np.full_like)},
}

for _name in ("sum", "mean", "max", "min", "any", "all", "argmax", "argmin"):
    _RULES[getattr(np, _name)] = _rule = _along_axis(getattr(np.ndarray, _name))
    setattr(Stacked, _name, _rule)

for _name, _ufunc in {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"floordiv": np.floor_divide, "mod": np.mod, "and": np.bitwise_and, "or": np.bitwise_or},
}.items():
    setattr(Stacked, f"__{_name}__", _elementwise(_ufunc))
    setattr(Stacked, f"__r{_name}__", _elementwise(_ufunc, reflected=True))

for _name, _ufunc in {
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal, "neg": np.negative, "abs": np.abs, "invert": np.invert},
}.items():
    setattr(Stacked, f"__{_name}__", _elementwise(_ufunc))
