"""Bounds agree with glmnet's `lower.limits` and `upper.limits`. See `recorded/make_real.R`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from recorded.real_data import all_terms, arguments, recorded

import jaxlogit as jl

FITS, PATHS = recorded()["bounded"], recorded()["bounded_paths"]


def bounds(case):
    """A side that has one infinite number for all columns is None."""
    sides = {side: np.array(case[side], float) for side in ("lower", "upper")}
    return {
        side: wall if wall.ndim else None if np.isinf(wall) else float(wall)
        for side, wall in sides.items()
    }


def assert_matches(fit, case):
    assert np.all(fit.converged)
    expected = np.array(case["terms"], float)
    assert_allclose(all_terms(fit), expected, rtol=0, atol=1e-6, strict=True)

    lower, upper = np.array(case["lower"], float), np.array(case["upper"], float)
    assert np.all((lower <= fit.coef) & (fit.coef <= upper))
    coef = expected[..., 1:]
    at_a_wall = (coef == lower) | (coef == upper)
    assert at_a_wall.any() and not at_a_wall.all()
    held = at_a_wall | (coef == 0)
    assert_array_equal(fit.coef[held], coef[held])


@pytest.mark.parametrize("case", FITS.values(), ids=FITS)
def test_a_fit(case):
    n_classes = len(case["terms"]) if np.ndim(case["terms"]) == 2 else None
    options = {"l1": case["l1"], "l2": case["l2"], "n_classes": n_classes}
    assert_matches(jl.fit(**arguments(case["data"]), **options, **bounds(case)), case)


@pytest.mark.parametrize("case", PATHS.values(), ids=PATHS)
def test_a_lasso_path(case):
    path = jl.fit_path(**arguments(case["data"]), l1_grid=case["l1"], **bounds(case))
    assert_matches(path.fits, case)
