"""A `Stacked` acts as each of its members would alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogit as jl
from jaxlogit._solver.linalg import inverse_factor
from jaxlogit._stacked import Stacked, each, unstacked
from jaxlogit._xp import choose, loop

# All axes are as long as the members', so that mistaking one for another raises no error.
RNG = np.random.default_rng(0)
MATRICES, VECTORS = RNG.normal(size=(4, 4, 4)), RNG.normal(size=(4, 4))
SHARED = RNG.normal(size=(4, 4))

OPERATIONS = {
    "broadcasting": lambda m, v: (m - v) * SHARED[0] + v[0] / SHARED,
    "products": lambda m, v: m @ v + v @ m + (v @ v) * (SHARED @ v) + v @ SHARED,
    "matrix products": lambda m, v: SHARED @ m.T @ m @ SHARED + m @ SHARED[0],
    "reductions": lambda m, v: m.sum(axis=0) + m.max(axis=-1) + m.min(keepdims=True) + v.argmax(),
    "indices": lambda m, v: m[v.argmin()] + m[:, np.array([3, 1, 1, 0])] + m[v.argmax(), 1],
    "joins": lambda m, v: np.concatenate([np.stack([v, SHARED[0]], axis=-1), m], axis=1),
    "diagonals": lambda m, v: np.diag(v) + np.diag(m),
    "choices": lambda m, v: np.where(v > 0, m, np.clip(SHARED, v.min(), 0)),
    "no rule": lambda m, v: np.linalg.solve(m, v) + np.cumsum(v),
    "factors": lambda m, v: inverse_factor(m @ m.T, v > -0.5, abs(v[0])),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_operations(name):
    found = OPERATIONS[name](Stacked(MATRICES), Stacked(VECTORS))
    assert_allclose(found.values, list(map(OPERATIONS[name], MATRICES, VECTORS)), rtol=1e-10)


def test_each_member_takes_its_own_branches_and_turns():
    seen = []

    def collatz(start):
        def advance(state):
            n, steps = state
            return choose(n % 2 == 0, lambda: n // 2, lambda: tripled(n)), steps + 1

        return loop(lambda state: state[0] > 1, advance, (start, np.int64(0)))[1]

    def tripled(n):
        return each(lambda n: seen.append(n) or 3 * n + 1, n)

    assert_array_equal(unstacked(collatz(Stacked(np.array([1, 4, 6, 5]))), 4), [0, 2, 8, 5])
    assert sorted(seen) == [3, 5, 5]  # idle members cost nothing


@pytest.mark.parametrize("misuse", [bool, np.asarray])
def test_code_for_one_member_is_refused(misuse):
    with pytest.raises(TypeError, match="Use `"):
        misuse(Stacked(VECTORS[0]))


@pytest.mark.parametrize(("shape", "l2"), [((60, 10, 2), 0.0), ((8, 40, 200), 1.0)])
def test_members_with_their_own_rows_match_single_fits(shape, l2):
    """Some of the first are separated, and the second are too wide for a built design."""
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal(shape), rng.integers(2, size=shape[:2])
    fits = jl.fit_many(X, y, l2=l2)
    for i in np.flatnonzero(fits.converged):
        assert_allclose(fits.coef[i], jl.fit(X[i], y[i], l2=l2).coef, atol=1e-6)
    for i in np.flatnonzero(~fits.converged):
        with pytest.raises(jl.SeparationError):
            jl.fit(X[i], y[i], l2=l2)
    assert fits.converged.all() == bool(l2)
