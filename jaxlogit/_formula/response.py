"""Turn the left side of a formula into labels."""

import ast
from typing import Any, NamedTuple

import numpy as np

from jaxlogit._formula.code import Code
from jaxlogit._formula.encoding import Levels, Numbers, Values, as_values, with_levels
from jaxlogit._text import listed

_STRAY = 0.02  # a third label on fewer of the rows than this is more likely a slip than a class


class Response(NamedTuple):
    y: np.ndarray
    trials: np.ndarray | None
    event: Any  # the value of the response whose probability is modelled
    description: str


def check_ratio(response: tuple[Code, ...], has_weights: bool) -> None:
    """SAS takes the `n` of `s / n` for the trials, and R does not."""
    match response:
        case [Code(text, ast.BinOp(top, ast.Div(), bottom))] if not has_weights:
            if not isinstance(bottom, ast.Constant):
                s, n = Code.of(top).text, Code.of(bottom)
                raise ValueError(
                    f"The response {text} is a proportion, but has no weights. If {n.text} counts "
                    f"trials, write `{s} + ({n.text} - {s}) ~ ...` or pass `weights={n.label!r}`. "
                    f"For every row to count once, write `I({text}) ~ ...`."
                )


def as_response(sides: list[tuple[Code, Values]], rows: Any, event: Any) -> Response:
    """`sides` has one response, or counts of successes and of failures."""
    if len(sides) == 2:
        return _from_counts(sides, rows, event)
    ((code, values),) = sides
    if isinstance(values, Numbers):
        y = _one_column(code, values)
        if event is None and not values.is_boolean:
            return _from_numbers(code.label, y[rows])
        y = y == 1 if values.is_boolean else y
        values = as_values(code, y, len(y), levels=[])
        assert isinstance(values, Levels)
        values = with_levels(code, values, rows)
    return _from_levels(code, values, rows, event)


def _one_column(code: Code, values: Numbers) -> np.ndarray:
    if len(values.columns) != 1:
        raise ValueError(
            f"The response {code.label!r} must be one column, or `successes + failures`."
        )
    return next(iter(values.columns.values()))


def _from_numbers(name: str, y: np.ndarray) -> Response:
    if (outside := (y < 0) | (y > 1)).any():
        raise ValueError(
            f"The response {name!r} has the value {y[outside][0]:g}, but numbers must be in "
            "[0, 1]. If it marks a gap, make it NaN. For two other codes, name one with `event=`; "
            "for counts, write `successes + failures ~ ...`."
        )
    binary = ((y == 0) | (y == 1)).all()
    return Response(y.copy(), None, 1, f"{name} = 1" if binary else f"{name}, a proportion")


def _from_levels(code: Code, values: Levels, rows: Any, event: Any) -> Response:
    name, levels, codes = code.label, values.levels, values.codes(rows)
    if len(levels) != 2:
        advice = _advice(code, levels, np.bincount(codes, minlength=len(levels)))
        raise ValueError(
            f"The response {name!r} must have two levels, but has {listed(levels, 6)}. {advice}"
        )
    if event is not None and event not in levels:
        raise ValueError(f"event is {event!r}, but the levels of {name!r} are {levels}.")
    j = _default_event(values) if event is None else levels.index(event)
    description = f"{name} = {levels[j]!r} (against {levels[1 - j]!r})"
    return Response((codes == j).astype(np.float64), None, levels[j], description)


def _default_event(values: Levels) -> int:
    """The second level, where someone chose the order."""
    (first, second), category = values.levels, values.category
    if (reference := getattr(category.contrasts, "base", None)) in (first, second):
        return int(reference == first)
    if category.levels is None and {first, second} == {0, 1}:
        return int(second == 1)
    is_text = isinstance(first, str) and isinstance(second, str)
    if is_text and category.levels is None and first < second and not category.values.cat.ordered:
        return int(first.strip().casefold() <= second.strip().casefold())  # 'Yes' is after 'no'
    return 1


def _advice(code: Code, levels: list[Any], counts: np.ndarray) -> str:
    if len(levels) < 2:
        return "Check the rows that are left."
    order = np.argsort(-counts, kind="stable")
    if counts[order[2]] <= max(1, _STRAY * counts.sum()):
        rest = ", ".join(f"{levels[j]!r} ({counts[j]})" for j in order[2:7])
        return f"Few rows have {rest}. Correct those labels, or make them missing values."
    return (
        f"For one against the rest, write `I({code.text} == {levels[-1]!r}) ~ ...`; for a "
        "multinomial model, use `fit` with `n_classes`."
    )


def _from_counts(sides: list[tuple[Code, Values]], rows: Any, event: Any) -> Response:
    if event is not None:
        raise ValueError("`successes + failures` takes no `event`. Put the event's counts first.")
    counts = []
    for code, values in sides:
        if not isinstance(values, Numbers) or ((x := _one_column(code, values)[rows]) < 0).any():
            raise ValueError(
                f"{code.label!r} must hold counts, which are numbers and not negative."
            )
        counts.append(x)
    trials, (first, second) = counts[0] + counts[1], (code.label for code, _ in sides)
    y = counts[0] / np.where(trials > 0, trials, 1)
    return Response(y, trials, first, f"{first} (against {second}), as counts")
