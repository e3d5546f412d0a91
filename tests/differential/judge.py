"""Hold an answer to the promise: near the optimum if there is one, and a failure if not."""

import enum
from typing import NamedTuple

import numpy as np

from .exact import Design, NoVerdict, Optimum, make_design, solve
from .existence import aliased_columns, is_separated
from .problems import Problem

STANDARD_ERRORS = {"float64": 1e-3, "float32": 1e-2}
RELATIVE_GAP = {"float64": 1e-6, "float32": 1e-4}


class Outcome(enum.StrEnum):
    RIGHT = "right"
    REFUSED = "rightly refused"
    WRONG = "WRONG"
    FALSE_FAILURE = "FALSE FAILURE"
    NO_VERDICT = "no verdict"


class Answer(NamedTuple):
    status: str  # the name of a `Status`, or an unexpected error
    params: np.ndarray | None = None  # (K, d + 1), with the intercept first
    aliased: np.ndarray | None = None  # (d,)
    suspects: tuple[int, ...] = ()  # the columns blamed for separation


class Verdict(NamedTuple):
    outcome: Outcome
    reason: str = ""
    error: float = np.nan  # in units of the promise

    @property
    def failed(self) -> bool:
        return self.outcome in (Outcome.WRONG, Outcome.FALSE_FAILURE)


def judge(problem: Problem, answer: Answer, other: Answer | None = None) -> Verdict:
    """If `other` is given, it must also agree with the answer."""
    try:
        if answer.status != "CONVERGED":
            return _judge_failure(problem, answer)
        return _judge_success(problem, answer, other)
    except NoVerdict as doubt:
        return Verdict(Outcome.NO_VERDICT, str(doubt))


def find_optimum(design: Design, start: np.ndarray | None = None) -> Optimum | None:
    """None if the data are separated."""
    if start is not None:
        try:
            optimum = solve(design, start, most_steps=15)
        except NoVerdict:
            pass
        else:
            # A negligible Newton step proves that an optimum exists (Stiemke's lemma), unless
            # the rows that would show otherwise are lost in the rounding of a flat direction.
            if optimum.minimum.condition < 1e5 or optimum.point.p.min() > 1e-9:
                return optimum
            return None if is_separated(design) else optimum
    if is_separated(design):
        return None
    try:
        return solve(design, start)
    except NoVerdict:  # from beyond saturation, Newton's method can wander
        if start is None:
            raise
        return solve(design, 0.98 * start)


def _judge_failure(problem: Problem, answer: Answer) -> Verdict:
    if answer.status not in ("SEPARATED", "NOT_CONVERGED"):
        return Verdict(Outcome.FALSE_FAILURE, answer.status)
    design = make_design(problem)
    aliased, grey = aliased_columns(design, problem.X.dtype)
    if is_separated(design.without(aliased), answer.suspects):
        return Verdict(Outcome.REFUSED, answer.status)
    if grey and answer.status == "SEPARATED":
        raise NoVerdict("a column within rounding of dependence may separate")
    return Verdict(Outcome.FALSE_FAILURE, answer.status)


def _judge_success(problem: Problem, answer: Answer, other: Answer | None) -> Verdict:
    params, dtype = answer.params, problem.X.dtype
    design = make_design(problem)
    if params.dtype != dtype or not np.isfinite(params).all():
        return Verdict(Outcome.WRONG, f"the parameters are not finite {dtype} numbers")
    claimed = answer.aliased
    aliased, _ = aliased_columns(design, dtype, claimed)
    if (aliased != claimed).any():
        lists = np.flatnonzero(claimed), np.flatnonzero(aliased)
        return Verdict(Outcome.WRONG, "aliased {}, not {}".format(*lists))
    design = design.without(aliased)
    if params[:, ~design.terms].any():
        return Verdict(Outcome.WRONG, "a term that is left out is not 0")
    optimum = find_optimum(design, params)
    if optimum is None:
        return Verdict(Outcome.WRONG, "CONVERGED on separated data")

    allowed = allowed_errors(optimum, dtype, params != 0)
    errors = {
        "coefficients": distance(params, optimum.params, allowed),
        "objective": relative_gap(optimum, params),
    }
    if problem.n_classes:
        free = np.r_[True, problem.unpenalised]
        shift = abs(params.mean(axis=0, dtype=float)) / allowed.max(axis=0)
        errors["sum over classes"] = shift[free].max()
    if other is not None and other.status == "CONVERGED":
        if (other.aliased != aliased).any():
            return Verdict(Outcome.WRONG, "the two forms alias different columns")
        allowed = allowed_errors(optimum, dtype, (params != 0) | (other.params != 0))
        errors["the two forms"] = distance(params, other.params, allowed)
    worst = max(errors, key=lambda name: np.nan_to_num(errors[name], nan=np.inf))
    outcome = Outcome.RIGHT if errors[worst] <= 1 else Outcome.WRONG
    return Verdict(outcome, worst, float(errors[worst]))


def allowed_errors(optimum: Optimum, dtype: np.dtype, support: np.ndarray) -> np.ndarray:
    rounding = 4 * np.finfo(dtype).eps * abs(optimum.params).max(axis=0).astype(float)
    statistical = STANDARD_ERRORS[dtype.name] * optimum.standard_errors(support)
    return np.maximum(np.maximum(statistical, rounding), 1e-200)


def distance(params: np.ndarray, expected: np.ndarray, allowed: np.ndarray) -> float:
    """The worst coefficient's, in units of the promise."""
    difference = params.astype(np.longdouble) - expected
    if len(difference) > 1:  # a shift of all classes changes the penalty alone, which the gap sees
        difference -= difference.mean(axis=0)
    return float((abs(difference) / allowed).max())


def relative_gap(optimum: Optimum, params: np.ndarray) -> float:
    """In units of the promise."""
    design, least = optimum.design, optimum.point.value
    gap = design.objective.at(design.centred(params)).value - least
    allowed = RELATIVE_GAP[params.dtype.name] * least
    if gap < -1e-3 * RELATIVE_GAP["float64"] * least:
        raise NoVerdict("the fit is better than the exact solver's")
    return gap / (allowed + rounding_cost(optimum, params.dtype))


def rounding_cost(optimum: Optimum, dtype: np.dtype) -> float:
    """The most that the objective can rise when each parameter moves by half its last digit."""
    design, point, objective = optimum.design, optimum.point, optimum.design.objective
    half = np.spacing(abs(optimum.params[:, design.terms]).astype(dtype)).astype(float) / 2
    shifts = objective.by_class(half @ abs(objective.z + design.centre.astype(float)).T)
    move = np.sort(shifts, axis=0)[-2:].sum(axis=0)
    # Along such a move, a row's curvature grows at most exponentially, and its slope by at most 1.
    variance = np.minimum(point.rest.min(axis=0), 0.25)
    rises = np.minimum(variance * (np.expm1(np.minimum(move, 700)) - move), move)
    return objective.weights @ rises
