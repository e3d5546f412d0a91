"""Logistic regression for researchers, on JAX."""

from jaxlogit._params import Params, SoftmaxParams

__all__ = ["Params", "SoftmaxParams"]
