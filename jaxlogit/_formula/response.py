"""Turn the left side of a formula into labels."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxlogit._formula.columns import is_number, levels_of


class Response(NamedTuple):
    y: np.ndarray
    trials: np.ndarray | None
    event: Any  # the value of the response whose probability is modelled
    description: str


def as_response(sides: dict[str, pd.Series], event: Any) -> Response:
    """`sides` has one column, or counts of successes and of failures."""
    if len(sides) == 2 and event is None:
        return _from_counts(sides)
    if len(sides) != 1:
        raise ValueError(
            "The left side must be one response, or `successes + failures` with no `event`, "
            f"not {' + '.join(sides)!r}."
        )
    ((name, values),) = sides.items()
    if event is None and is_number(values) and not name.startswith("C("):
        y = values.to_numpy(np.float64)
        if (outside := (y < 0) | (y > 1)).any():
            raise ValueError(
                f"The response {name!r} has the value {y[outside][0]:g}, but numbers must be in "
                "[0, 1]. For two other codes, name one with `event=`; for counts, write "
                "`successes + failures ~ ...`."
            )
        binary = ((y == 0) | (y == 1)).all()
        return Response(y, None, 1, f"{name} = 1" if binary else f"{name}, a proportion")
    levels = levels_of(values)
    if len(levels) != 2:
        shown = ", ".join(map(repr, levels[:6])) + ", ..." * (len(levels) > 6)
        remedy = (
            f"For one against the rest, write `I({name} == {levels[-1]!r}) ~ ...`; for a "
            "multinomial model, use `fit` with `n_classes`."
            if len(levels) > 2
            else "Check the rows that are left."
        )
        raise ValueError(f"The response {name!r} must have two levels, but has {shown}. {remedy}")
    if event is not None and event not in levels:
        raise ValueError(f"event is {event!r}, but the levels of {name!r} are {levels}.")
    other, event = levels if event is None or event == levels[1] else levels[::-1]
    y = (values == event).to_numpy(np.float64)
    return Response(y, None, event, f"{name} = {event!r} (against {other!r})")


def _from_counts(sides: dict[str, pd.Series]) -> Response:
    for name, values in sides.items():
        if not is_number(values) or (values < 0).any():
            raise ValueError(f"{name!r} must hold counts, which are numbers and not negative.")
    successes, failures = (values.to_numpy(np.float64) for values in sides.values())
    trials, (first, second) = successes + failures, sides
    y = successes / np.where(trials > 0, trials, 1)
    return Response(y, trials, first, f"{first} (against {second}), as counts")
