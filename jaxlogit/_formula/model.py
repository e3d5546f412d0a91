"""The result of `fit_formula`."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from jaxlogit._formula.aliasing import Aliasing
from jaxlogit._formula.columns import Table
from jaxlogit._formula.design import Design
from jaxlogit._formula.effects import average_effects
from jaxlogit._formula.hypotheses import tested_positions
from jaxlogit._formula.recipe import Recipe
from jaxlogit._formula.summary import Facts, Summary
from jaxlogit._inference.checks import FitStatistics, fit_statistics, influence
from jaxlogit._inference.distributions import ChiSquaredTest, interval, two_sided_p
from jaxlogit._inference.infer import infer
from jaxlogit._inference.profile import profile_intervals
from jaxlogit._inference.ratio import likelihood_ratio_test, ratio_statistics
from jaxlogit._inference.result import Inference
from jaxlogit._inference.table import coefficient_cells
from jaxlogit._input import as_array, check_finite
from jaxlogit._result import Fit


@dataclass(frozen=True, repr=False, eq=False)
class FormulaFit:
    """A model fitted on a data frame. Its tables are pandas frames."""

    formula: str
    fit: Fit  # on the formula's columns
    cov: str  # the kind of covariance behind every standard error and Wald interval
    _recipe: Recipe
    _data: Design | None  # None once loaded from a file, which fills the cached properties
    _limits_by_level: dict[float, np.ndarray] = dataclasses.field(default_factory=dict, init=False)

    @property
    def event(self) -> Any:
        """The level of the response whose probability is modelled."""
        return self._facts.event

    @property
    def n_dropped(self) -> int:
        """How many rows had missing values."""
        return self._facts.n_dropped

    @property
    def coef(self) -> pd.Series:
        """The coefficients by name, with the intercept. Aliased ones are NaN."""
        return self._by_term(estimate=np.where(self._aliased, np.nan, self._theta))["estimate"]

    @functools.cached_property
    def inference(self) -> Inference:
        found = self._on_data(infer, cov=self.cov, clusters=self._design.clusters)
        return dataclasses.replace(found, names=self._names)

    @functools.cached_property
    def statistics(self) -> FitStatistics:
        return self._on_data(fit_statistics)

    def summary(self, level: float = 0.95, *, profile: bool | None = None) -> Summary:
        """The coefficients with their tests and intervals, and the measures of fit.

        `profile` is as in `conf_int`, and chooses the tests too.
        """
        facts, notes = {"Event": self._facts.response, "Rows": self._facts.rows}, []
        shown = slice(0 if self.fit.has_intercept else 1, None)
        if self._penalised:
            cells = [["", "estimate"], *([str(k), f"{v:.5g}"] for k, v in self.coef.items())]
            notes.append("No standard errors or p-values: the penalty biases the estimates.")
        else:
            found, profile, ratios = self.inference, self._uses_profile(profile), None
            facts["Standard errors"] = self._facts.errors(self.cov)
            if profile:
                ratios = self._ratios[shown], self._limits(level)[shown]
                facts["Tests, intervals"] = self._method(profile)
            estimate, se = found.estimate[shown], found.se[shown]
            cells = coefficient_cells(found.names[shown], estimate, se, level, ratios)
            facts |= self._facts.measures(self.statistics)
        if aliased := ", ".join(np.compress(self._aliased, self._names)):
            notes.append(f"Not estimated, because earlier columns explain them: {aliased}.")
        title = "Firth's logistic regression" if self.fit.firth else "Logistic regression"
        return Summary(f"{title}: {self.formula}", facts, cells, notes)

    def conf_int(self, level: float = 0.95, *, profile: bool | None = None) -> pd.DataFrame:
        """Intervals for the coefficients: Wald's, or from the profile likelihood.

        The profile is the default for a Firth fit with `cov="model"`. The table's `columns.name`
        says which it holds.
        """
        profile = self._uses_profile(profile)
        limits = self._limits(level) if profile else self.inference.conf_int(level)
        table = self._by_term(low=limits[:, 0], high=limits[:, 1])
        return table.rename_axis(columns=self._method(profile))

    def odds_ratios(self, level: float = 0.95, *, profile: bool | None = None) -> pd.DataFrame:
        """`exp` of each coefficient and of its `conf_int`, and the p-value by the same method."""
        profile = self._uses_profile(profile)
        with np.errstate(over="ignore"):
            table = np.exp(self.conf_int(level, profile=profile))
            table.insert(0, "odds_ratio", np.exp(self.coef))
        z = np.sqrt(self._ratios) if profile else self.inference.z
        return table.assign(p_value=two_sided_p(z[-len(table) :]))

    def predict(
        self, frame: Any = None, *, level: float = 0.95, offset: Any = None
    ) -> pd.DataFrame:
        """The event's `probability` in each row of `frame`, or else in each fitted row.

        `low` and `high` are the logit's Wald limits, as probabilities; a penalised fit has none.
        Rows with missing values give NaN. `offset` is needed if the fit's was not a named column.
        """
        z, shift, index = self._rows_to_predict(frame, offset)
        eta = z @ self._theta + shift
        table = {"probability": expit(eta)}
        if not self._penalised:
            table["low"], table["high"] = expit(interval(eta, self._se_of(z), level)).T
        return pd.DataFrame(table, index=index)

    def marginal_effects(self, level: float = 0.95) -> pd.DataFrame:
        """The weighted mean effect of each variable on the probability, with delta-method errors.

        For a number it is the derivative, through every term that uses the variable. For a category
        it is the change from the first level to each other one, and for a column of 0 and 1, or a
        boolean, the change from 0 to 1.
        """
        self._require_row_by_row()
        found = list(average_effects(self._design, self._theta, self._warn_if_undetermined))
        se = self._se_of(np.reshape([effect.gradient for effect in found], (-1, len(self._names))))
        # A variable that moves no estimated term has no known effect, which is not an effect of 0.
        effect = np.where(se > 0, [effect.estimate for effect in found], np.nan)
        se = np.where(se > 0, se, np.nan)
        z, (low, high) = effect / se, interval(effect, se, level).T
        table = {"effect": effect, "se": se, "z": z, "p_value": two_sided_p(z)}
        return pd.DataFrame(table, [effect.label for effect in found]).assign(low=low, high=high)

    def influence(self) -> pd.DataFrame:
        """The `leverage` and `cooks_distance` of each fitted row."""
        return pd.DataFrame(self._on_data(influence)._asdict(), index=self._design.index)

    def wald_test(self, *terms: str) -> ChiSquaredTest:
        """Test that these columns, or these terms and all that contain them, are 0."""
        positions = self._positions(terms)
        return self.inference.wald_test([j for j in positions if not self._aliased[j]] or positions)

    def likelihood_ratio_test(self, *terms: str) -> ChiSquaredTest:
        """Fit again without these columns, or these terms and all that contain them.

        The statistic is the rise in deviance on the same rows: for a Firth fit, the penalised one.
        """
        self._require_model_errors("A likelihood-ratio test")
        return self._on_data(likelihood_ratio_test, terms=self._positions(terms), cov=self.cov)

    def __repr__(self) -> str:
        event = self._facts.response
        head = f"FormulaFit({self.formula!r})\n  event: {event}\n  rows: {self._facts.rows}"
        table = self.coef.to_string(float_format="{:.6g}".format, max_rows=40)
        return "\n  ".join([head, *table.splitlines()])

    @property
    def _names(self) -> tuple[str, ...]:
        return ("Intercept", *self._recipe.names)

    @property
    def _theta(self) -> np.ndarray:
        return self.fit.params.theta

    @property
    def _aliased(self) -> np.ndarray:
        return np.r_[False, self.fit.aliased]

    @property
    def _penalised(self) -> bool:
        return self.fit.l1.any() or self.fit.l2.any()

    @property
    def _design(self) -> Design:
        if self._data is None:
            raise ValueError(
                "This needs the fitted rows, which a model from `load` does not have. It has "
                "`predict(frame)`, `wald_test`, and its tables with the default intervals or "
                "Wald's. For the rest, call `fit_formula` on the data again."
            )
        return self._data

    @functools.cached_property
    def _facts(self) -> Facts:
        return Facts.of(self._design, self.cov)

    @functools.cached_property
    def _is_row_by_row(self) -> bool:
        return self._design.is_row_by_row()

    @functools.cached_property
    def _ratios(self) -> np.ndarray:
        """Each term's likelihood-ratio statistic."""
        return self._on_data(ratio_statistics)

    def _limits(self, level: float) -> np.ndarray:
        """Of the profile likelihood."""
        known = self._limits_by_level
        if level not in known:
            known[level] = self._on_data(profile_intervals, level=level, cov=self.cov)
        return known[level]

    def _uses_profile(self, profile: bool | None) -> bool:
        if profile is None:
            return self.fit.firth and self.cov == "model"
        if profile:
            self._require_model_errors("A profile interval")
        return profile

    def _method(self, profile: bool) -> str:
        if profile:
            return "profile penalised likelihood" if self.fit.firth else "profile likelihood"
        return "Wald" if self.cov == "model" else f"Wald ({self.cov})"

    def _on_data(self, function: Callable[..., Any], **options: Any) -> Any:
        design = self._design
        extras = {"weights": design.weights, "offset": design.offset}
        return function(self.fit, design.X.to_numpy(), design.response.y, **extras, **options)

    def _by_term(self, **values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, index=self._names).iloc[0 if self.fit.has_intercept else 1 :]

    def _positions(self, terms: tuple[str, ...]) -> list[int]:
        known = {"1": [0]} if self.fit.has_intercept else {}
        known |= {term.label: term.positions for term in self._recipe.terms}
        return tested_positions(terms, known, self._names)

    def _se_of(self, combinations: np.ndarray) -> np.ndarray:
        return np.linalg.norm(combinations @ np.nan_to_num(self.inference.root), axis=1)

    def _require_model_errors(self, what: str) -> None:
        if self.cov != "model":
            counts = " To take the weights as counts, though not whole, fit with cov='model'."
            advice = counts if self._facts.sampling_weights else ""
            raise ValueError(
                f"{what} assumes that the model is right and the rows independent, but this fit "
                f"has cov={self.cov!r}. Use the Wald form, which follows `cov`.{advice}"
            )

    def _require_row_by_row(self) -> None:
        if not self._is_row_by_row:
            raise ValueError(
                "This formula computes a row's columns from other rows, as `I(x - x.mean())` does, "
                "so it cannot be applied to new values. Use `center(x)` or `scale(x)`, which "
                "remember the fitted data, or add the column to the frame."
            )

    def _rows_to_predict(self, frame: Any, offset: Any) -> tuple[np.ndarray, Any, pd.Index]:
        if frame is None:
            design = self._design
            if offset is not None:
                raise ValueError("`offset` goes with a new frame. Pass one, or leave it out.")
            return design.with_ones(), 0 if design.offset is None else design.offset, design.index
        self._require_row_by_row()
        table, offset = Table(frame), self._facts.offset_name if offset is None else offset
        if offset is None and self._facts.has_offset:
            raise ValueError("The fit had an offset. Pass `offset=` for these rows, or 0 for none.")
        shift = 0 if offset is None else as_array("offset", table.read("offset", offset).values)
        rows, complete = self._recipe.read(table)
        z = np.full((len(table), len(self._names)), np.nan)
        z[complete, 0], z[complete, 1:] = 1, self._recipe.columns(rows)
        check_finite("X", np.where(np.isnan(z), 0, z)[:, 1:], self._names[1:])
        self._warn_if_undetermined(z)
        return z, shift, table.index

    def _warn_if_undetermined(self, z: np.ndarray) -> None:
        if self._aliased.any():
            self._aliasing.warn_if_broken(z)

    @functools.cached_property
    def _aliasing(self) -> Aliasing:
        return Aliasing.of(self._design, self._aliased)
