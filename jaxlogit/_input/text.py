"""Text where numbers were wanted: which cell is the cause, and what to do about it."""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np

_SHOWN_LABELS = 5
_PLAIN_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_PUNCTUATED_NUMBER = re.compile(r"\s*[-+]?\d+(([.,'\s]\d\d)*[.,'\s]\d{3})*([.,]\d+)?\s*")


def diagnose(name: str, array: np.ndarray) -> tuple[tuple[int, ...], str]:
    """The position to blame in an array that holds some text, and the remedy."""
    index = _first(array, lambda text: not _PLAIN_NUMBER.fullmatch(text))
    if index is None:
        remedy = "These are numbers stored as text: cast them, as with `.astype(float)`."
        return _first(array, bool) or (), remedy
    rows: tuple[slice | int, ...] = (slice(None), *index[1:])
    column = array[rows].tolist()
    # As text, since a cell may be unhashable. NaN is then a gap, like None.
    counts = Counter(str(cell) for cell in column if cell is not None)
    del counts["nan"]
    n_numbers = sum(n for text, n in counts.items() if _is_number(text))
    if 2 * n_numbers >= counts.total():
        return index, number_advice(str(array[index]))
    if name == "X":
        return index, "Make indicator columns for its categories, or use `fit_formula`."
    if name != "y":
        return index, "Convert it to numbers."
    culprit, remedy = _label_advice(counts)
    return _first(array, lambda text: text == culprit) or index, remedy


def number_advice(cell: str) -> str:
    """The remedy for a cell that made a column of numbers be read as text."""
    marks = re.findall(r"\d([.,'\s])(?=\d)", cell)
    if not (marks and _PUNCTUATED_NUMBER.fullmatch(cell)):
        return (
            f"If it marks a gap, read the file with `na_values=[{cell!r}]` (pandas) or "
            f"`null_values=[{cell!r}]` (polars); otherwise correct it."
        )
    thousands = f"read the file with `thousands={marks[0]!r}` (pandas), or remove the separators."
    if marks[-1] != "," or marks.count(",") > 1:
        return f"For digits in groups, {thousands}"
    return (
        "For a decimal comma, read the file with `decimal=','` (pandas) or `decimal_comma=True` "
        f"(polars). For digits in groups, {thousands}"
    )


def _first(array: np.ndarray, test: Callable[[str], bool]) -> tuple[int, ...] | None:
    cells = np.ndenumerate(array)
    return next((index for index, cell in cells if isinstance(cell, str) and test(cell)), None)


def _is_number(text: str) -> bool:
    return bool(_PLAIN_NUMBER.fullmatch(text) or _PUNCTUATED_NUMBER.fullmatch(text))


def _label_advice(counts: Counter[str]) -> tuple[str, str]:
    spellings: dict[str, str] = {}
    for label, _ in counts.most_common():
        usual = spellings.setdefault(label.strip().casefold(), label)
        if usual != label:
            return label, (
                f"It differs from {usual!r} only by case or spaces. Clean the labels, as with "
                "`y.str.strip().str.lower()`, and then code them as numbers."
            )
        if not label.strip():
            return label, "A blank label is a missing value. Drop those rows, or fill them in."
    if len(counts) <= 2:
        first = next(iter(counts))
        return first, f"Code the labels as numbers, with 1 for the event, as in `y == {first!r}`."
    rarest = counts.most_common()[::-1]
    shown = ", ".join(f"{label!r} ({count})" for label, count in rarest[:_SHOWN_LABELS])
    return rarest[0][0], (
        f"There are {len(counts)} labels, from the rarest: {shown}. Clean any that are stray. For "
        "several classes, pass `np.unique(y, return_inverse=True)[1]` with `n_classes`."
    )
