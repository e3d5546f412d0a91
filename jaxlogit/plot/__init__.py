"""Pictures of fits, runs and estimates. Each is drawn on `ax`, or new axes, which are returned."""

from jaxlogit._optional import require

require("matplotlib", "plot")

from jaxlogit.plot._estimates import coefficients, cross_validation, path  # noqa: E402
from jaxlogit.plot._models import boundary, calibration, curve  # noqa: E402
from jaxlogit.plot._runs import gradients, losses  # noqa: E402

__all__ = [
    "boundary",
    "calibration",
    "coefficients",
    "cross_validation",
    "curve",
    "gradients",
    "losses",
    "path",
]
