"""A formula model as a header and arrays: its fit, its recipe, and what it found from the rows."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxlogit._formula.aliasing import Aliasing
from jaxlogit._formula.model import FormulaFit
from jaxlogit._formula.summary import Facts
from jaxlogit._inference.checks import FitStatistics
from jaxlogit._inference.result import Inference
from jaxlogit._saving.archive import Arrays, Header, require
from jaxlogit._saving.fits import restore_fit, store_fit
from jaxlogit._saving.plain import from_json
from jaxlogit._saving.recipes import restore_recipe, store_recipe, store_value

_LEVEL = 0.95  # of the profile intervals that a Firth fit's tables show


def store_formula(model: FormulaFit) -> tuple[Header, Arrays]:
    (header, arrays), facts = store_fit(model.fit), model._facts
    header |= {
        "formula": model.formula,
        "cov": model.cov,
        "facts": facts._asdict() | {"event": store_value("the response", facts.event)},
        "recipe": store_recipe(model._recipe, facts.n_rows),
        "row_by_row": model._is_row_by_row,
    }
    if not model._penalised:
        arrays["root"] = model.inference.root
        arrays |= {f"statistics.{name}": value for name, value in vars(model.statistics).items()}
        if model._uses_profile(None):
            arrays["ratios"], arrays["limits"] = model._ratios, model._limits(_LEVEL)
    if model._aliased.any():
        arrays["aliasing.scale"], arrays["aliasing.null"] = model._aliasing
    return header, arrays


def restore_formula(header: Header, arrays: Arrays, context: Mapping[str, Any]) -> FormulaFit:
    fit = restore_fit(header, arrays)
    require(fit.coef.ndim == 1 and fit.converged, "fit")
    recipe = restore_recipe(header["recipe"], fit.names or (), context)
    facts = Facts(**{name: from_json(header["facts"][name]) for name in Facts._fields})
    model = FormulaFit(header["formula"], fit, header["cov"], recipe, None)
    size = len(fit.coef) + 1

    def array(name: str, *shape: int) -> Any:
        require(arrays[name].shape == shape, name)
        return arrays[name][()]

    known = vars(model)  # where its cached properties look first
    known |= {"_facts": facts, "_is_row_by_row": bool(header["row_by_row"])}
    if not model._penalised:
        absent = model._aliased | np.r_[not fit.has_intercept, np.zeros(size - 1, bool)]
        estimate = np.where(absent, np.nan, model._theta)
        root = array("root", size, arrays["root"].shape[-1])
        known["inference"] = Inference(estimate, root, model._names, model.cov, False)
        fields = dataclasses.fields(FitStatistics)
        known["statistics"] = FitStatistics(*(array(f"statistics.{f.name}") for f in fields))
        if model._uses_profile(None):
            known["_ratios"] = array("ratios", size)
            model._limits_by_level[_LEVEL] = array("limits", size, 2)
    if n_aliased := int(model._aliased.sum()):
        scale, null = array("aliasing.scale", size), array("aliasing.null", size, n_aliased)
        known["_aliasing"] = Aliasing(scale, null)
    return model
