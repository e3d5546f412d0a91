"""The parameters of the two models."""

from typing import NamedTuple

from jaxlogit._xp import Array


class Params(NamedTuple):
    """Binary model: `P(y = 1 | x) = sigmoid(intercept + x @ coef)`.

    `coef` is (d,) and `intercept` is a scalar.
    """

    coef: Array
    intercept: Array


class SoftmaxParams(NamedTuple):
    """Multinomial model: `P(y = k | x) = softmax(intercept + coef @ x)[k]`.

    `coef` is (K, d) and `intercept` is (K,). A batch of binary fits has the same shapes, so the
    type, never the shape, says which model is meant.
    """

    coef: Array
    intercept: Array
