"""What the solver may ask of a penalty. Each overrides what it has, and inherits the rest.

Arguments and results have an entry for each coefficient. A penalty may be smooth, or linear between
kinks, where a coefficient can come to rest.
"""

import numpy as np

from jaxlogit._xp import Array, namespace


class Penalty:
    def value(self, theta: Array) -> Array:
        """For autodiff too."""
        return 0 * theta

    def is_valid(self) -> Array:
        return True

    def kinks(self) -> Array:
        """Which coefficients have any."""
        return False

    def change(self, theta: Array, step: Array) -> Array:
        """What `step` adds to the linear pieces, spelt so that the rounding of theta loses none."""
        return 0

    def slopes(self, theta: Array) -> tuple[Array, Array]:
        """Of the linear pieces, to the left and to the right. They differ only at a kink."""
        return 0, 0

    def room(self, theta: Array) -> tuple[Array, Array]:
        """The steps down and up that end exactly on the next kink."""
        return -np.inf, np.inf

    def confine(self, theta: Array) -> Array:
        """The nearest values that are allowed."""
        return theta


def step_to(target: Array, theta: Array) -> Array:
    """`target - theta`, lengthened if rounding would leave `theta + step` short of a kink there."""
    xp, step = namespace(target, theta), target - theta
    short = xp.where(step > 0, theta + step < target, theta + step > target)
    return xp.where(short, step * (1 + 2 * float(np.finfo(step.dtype).eps)), step)
