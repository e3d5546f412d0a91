"""Small data with known answers, for the tests of what a formula means."""

import re

import numpy as np
import pandas as pd
import pytest

import jaxlogit as jl

# At x = 0, 10 ones and 30 zeros; at x = 1, 30 ones and 10 zeros.
X, Y = np.repeat([0, 1], 40), np.repeat([1, 0, 1, 0], [10, 30, 30, 10])
COEF = np.log([1 / 3, 9])
COUNTS = {"x": [0, 1], "s": [10, 30], "n": [40, 40]}


def coef(formula, frame, **options):
    return jl.fit_formula(formula, frame, **options).coef


def refused(*parts):
    return pytest.raises(ValueError, match="(?s)" + ".*".join(map(re.escape, parts)))


def people():
    rng = np.random.default_rng(0)
    age, u, v = rng.integers(20, 100, 300), rng.random(300) < 0.5, rng.random(300) < 0.5
    return pd.DataFrame(
        {
            "y": (rng.logistic(size=300) < (age - 60) / 30 + u).astype(int),
            "age": age,
            "z": rng.normal(5, 1, 300),
            "u": u,
            "v": v,
            "g": rng.choice(list("abc"), 300),
            "h": rng.choice(list("pq"), 300),
        }
    )
