"""From a data frame to a fitted model. Formulaic and pandas load on the first call."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from jaxlogit._fit import fit_concrete
from jaxlogit._inference.infer import check_covariance, default_covariance
from jaxlogit._input import as_data, is_tracing
from jaxlogit._optional import require
from jaxlogit._request import Settings, as_penalties, make_request

if TYPE_CHECKING:
    from jaxlogit._formula.model import FormulaFit


def fit_formula(
    formula: str,
    frame: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    clusters: Any = None,
    cov: str | None = None,
    event: Any = None,
    firth: bool = False,
    l2: Any = 0.0,
    l1: Any = 0.0,
    context: Mapping[str, Any] | None = None,
) -> "FormulaFit":
    """Fit a binary model from a formula, such as `"y ~ a * b + C(c) + np.log(x)"`.

    Rows with missing values are dropped, and the result says how many.

    Args:
        formula: in R's grammar, with Python inside calls. The response is a boolean, two levels, a
            number in [0, 1], or counts written as `successes + failures`.
        frame: a data frame (pandas, polars, lazy or not, or pyarrow), or a dict of columns.
        weights, offset, clusters: a column's name, or one value for each row.
        cov: as in `infer`.
        event: the level whose probability is modelled. The default is the second, as in R.
        firth, l2, l1: as in `fit`.
        context: what names mean that are not columns. The default is the caller's variables.
    """
    if is_tracing():
        raise ValueError("fit_formula cannot run under jit or vmap. Use `fit` and `infer` there.")
    require("formulaic", "formula")
    from formulaic.utils.context import capture_context

    from jaxlogit._formula.design import build_design
    from jaxlogit._formula.model import FormulaFit

    check_covariance(cov, clusters is not None)
    caller = capture_context(1) if context is None else context
    extras = {"weights": weights, "offset": offset, "clusters": clusters}
    design = build_design(formula, frame, caller or {}, event, **extras)
    data = as_data(design.X, design.response.y, design.weights, design.offset)
    cov = cov or default_covariance(design.clusters is not None, data.weights)
    settings = Settings(design.has_intercept, firth=firth)
    inputs, options = make_request(data, as_penalties(data, l2, l1), settings)
    result = fit_concrete(inputs, options, data)
    return FormulaFit(formula, result, cov, design.recipe, design)
