"""Every penalty's slopes, kinks and changes are those of its value."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxlogit._penalties.combined import Penalties

SIZE = 600
ZERO, L1 = np.zeros(SIZE), np.resize([0, 0.5, 2], SIZE)
WALLS = np.resize([-np.inf, -0.7, 0, 0.1], SIZE), np.resize([np.inf, 0.3, 0.1, 1.1, 7], SIZE)
PENALTIES = {
    "ridge": Penalties(L1),
    "lasso": Penalties(ZERO, L1),
    "bounds": Penalties(ZERO, None, *WALLS),
    "all": Penalties(L1[::-1], L1, *WALLS),
}


@pytest.fixture(params=PENALTIES)
def penalty(request):
    return PENALTIES[request.param]


@pytest.fixture
def theta(penalty):
    rng = np.random.default_rng(0)
    return penalty.confine(rng.standard_normal(SIZE) * (rng.random(SIZE) < 0.8))


def test_a_change_is_that_of_the_value(penalty, theta):
    step = penalty.confine(np.random.default_rng(1).standard_normal(SIZE)) - theta
    ridge = penalty.l2 @ (step * (theta + step / 2))
    expected = penalty.value(theta + step) - penalty.value(theta)
    assert penalty.change(theta, step).sum() + ridge == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("side", [0, 1])
def test_a_slope_holds_up_to_the_next_kink(penalty, theta, side):
    slope, room = penalty.slopes(theta)[side], np.broadcast_to(penalty.room(theta)[side], SIZE)
    assert (np.isinf(slope) == (room == 0)).all()
    step = np.where(np.isinf(room), np.sign(room) * 9, room)
    assert_allclose(penalty.change(theta, step), np.where(step, slope, 0) * step, atol=1e-14)
    assert (penalty.at_kink(theta + step) == np.isfinite(room)).all()
    assert not penalty.at_kink(theta + 0.999 * step)[step != 0].any()
    assert penalty.kinks()[np.isfinite(room)].all() and penalty.smooth != penalty.kinks().any()
