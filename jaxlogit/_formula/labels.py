"""Refuse text that would make a wrong category: numbers, dates, gap marks and twin labels.

Each check reads the distinct labels, not the rows. `name` is spelt as in a formula.
"""

import re
import string
import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit._input.text import number_advice

_SAMPLE = 500  # of the labels, which is enough to tell what a column holds
_MOST_CODES = 12  # of a category whose labels are like "1", "2", "3+", or "5 mg", "10 mg"
_GAP_MARKS = {".", "..", "...", "-", "--", "?", "??", "*", "\\n", "<na>"}
_GAP_MARKS |= {"na", "n/a", "n.a", "nan", "null", "#n/a", "#na", "#null!", "#value!", "#div/0!"}
_GAP_MARKS |= {f".{letter}" for letter in string.ascii_lowercase}  # of Stata and SAS
# Curly quotes and dashes become plain ones, and what cannot be seen is dropped.
_TYPOGRAPHY = str.maketrans(
    "\u2018\u2019\u201c\u201d\u2013\u2014\u2212", "''\"\"---", "\0\u00ad\u200b\ufeff"
)
_SIGN = r"[-+\u2212\u2013($\u20ac\u00a3\u00a5'=\"\s]*"
_DIGITS = r"[.,]?\d(?:[\d.,'\u2019_\s]*\d)?\.?(?:[eE][-+]?\d+)?"
_NUMBER = re.compile(rf"{_SIGN}{_DIGITS}[-%)$\u20ac\u00a3\"\s]*")
_QUANTITY = re.compile(rf"(?:[<>]=?|[A-Z]{{3}}\s)?{_SIGN}{_DIGITS}\s*[^\d\s]{{0,8}}\s*")
_DATE = re.compile(
    r"\s*(?:\d{1,4}([-/.])\d{1,2}\1\d{2,4}|\d{1,2}[-\s]?[A-Za-z]{3,9}[-\s]?\d{4}"
    r"|\d{1,2}-[A-Za-z]{3}-\d\d|[A-Za-z]{3,9}\.? \d{1,2}, \d{4})(?:[T\s].*)?"
)
_CLOCK = re.compile(r"\s*\d{1,3}(?::[0-5]\d){1,2}(?:[.,]\d+)?\s*(?:[AaPp][Mm])?\s*")
_TIMES = ("date", "datetime", "datetime64", "period", "time", "timedelta", "timedelta64")


def check_not_times(name: str, values: pd.Series) -> None:
    if values.dtype.kind in "mM" or (
        values.dtype == object and pd.api.types.infer_dtype(values, skipna=True) in _TIMES
    ):
        raise ValueError(
            f"{name} holds dates or times, such as {values.dropna().iloc[0]}. Convert them to "
            f"numbers, as `pd.to_datetime({name}).dt.year` does, or `.dt.days` for "
            f"durations. {_or_category(name)}"
        )


def check_not_numbers(name: str, values: pd.Series, escape: str | None = None) -> None:
    """`values` is a categorical of text. `escape` says how to insist that it is a category."""
    escape = _or_category(name) if escape is None else escape
    every = values.cat.categories
    labels = [x for x in every[:: len(every) // _SAMPLE + 1].tolist() if not _is_gap_mark(x)]
    dates = [label for label in labels if _DATE.fullmatch(str(label))]
    if 2 * len(dates) > len(labels):
        raise ValueError(
            f"{name} holds dates as text, such as {_cell(values, dates[0])}. Read them as dates "
            "(`parse_dates=` in pandas, `try_parse_dates=True` in polars), and convert them to "
            f"numbers, as `{name}.dt.year` does. {escape}".strip()
        )
    times = [label for label in labels if _CLOCK.fullmatch(str(label))]
    if len(labels) > _MOST_CODES and 2 * len(times) > len(labels):
        raise ValueError(
            f"{name} holds times as text, such as {_cell(values, times[0])}. Convert them to "
            f"numbers, such as hours or seconds. {escape}".strip()
        )
    pattern = _NUMBER if len(labels) <= _MOST_CODES else _QUANTITY
    others = [str(label) for label in labels if not pattern.fullmatch(str(label))]
    if 2 * len(others) >= len(labels):
        return
    codes = [label for label in others if re.search(r"\d", label)]
    if len(labels) > _MOST_CODES or values.isin(codes).sum() <= len(codes):  # once is a slip
        cause = _why_text(values)
        raise ValueError(f"{name} holds numbers that were read as text: {cause} {escape}".strip())


def check_labels(
    name: str, values: pd.Series, escape: str | None = None, meant: Collection[str] = ()
) -> None:
    """Refuse marks for gaps, and labels that differ only in form, unless they are `meant`."""
    escape = _or_category(name) if escape is None else escape
    labels = [label for label in values.cat.categories.tolist() if isinstance(label, str)]
    plain = list(map(_plain, labels))
    distinct = set(plain)
    marks = distinct & _GAP_MARKS - ({"-", "--"} if "+" in distinct else set())
    if len(distinct) == len(labels) and not marks:
        return
    used, seen = set(values.dropna().unique()), dict[str, str]()
    for label, key in zip(labels, plain, strict=True):
        if label in used and key in marks and label not in meant:
            raise ValueError(
                f"{name} has the label {_cell(values, label)}, which looks like a missing value. "
                f"{number_advice(label)} {escape}".strip()
            )
        twins = {seen.setdefault(key, label), label} if label in used else set()
        if len(twins) > 1 and not twins.issubset(meant):
            first, second = sorted([seen[key], label], key=lambda x: -(values == x).sum())
            if first.strip().lower() == second.strip().lower():
                cleaned = f"{name}.str.strip().str.lower()"
                cause = f"case or spaces. Clean the column, as `{cleaned}` does"
            else:
                cause = f"how they were typed. Replace {second!a} by {first!a}"
            raise ValueError(
                f"{name} has the labels {_cell(values, first)} and {_cell(values, second)}, which "
                f"differ only by {cause}. {escape}".strip()
            )


def check_spelling(name: str, values: pd.Series, written: Collection[str]) -> None:
    """Refuse a label that nearly equals text `written` in the formula, and so would not match."""
    spellings = {_plain(text): text for text in written}
    for label in values.dropna().unique().tolist() if written else ():
        shown = f"{label:.17g}" if isinstance(label, float) else str(label)
        if label not in written and (text := spellings.get(_plain(shown))) is not None:
            raise ValueError(
                f"The formula compares {name} with {text!r}, but it has {_cell(values, label)}, "
                "which is not equal to that. Write both in the same way."
            )


def _why_text(values: pd.Series) -> str:
    """The cell that kept the reader from seeing numbers, and the reader's option for it."""
    labels = values.cat.categories
    unread = labels[pd.to_numeric(labels.astype(object), errors="coerce").isna()].tolist()
    if not unread:
        padded = (x for x in labels if isinstance(x, str) and x != x.strip())
        cell = _cell(values, next(padded, labels[0]))
        return f"it has {cell}. Strip any spaces, also in blank cells, and convert it to numbers."
    label = next((x for x in unread if not _QUANTITY.fullmatch(str(x))), unread[0])
    if _QUANTITY.fullmatch(str(label)) and re.search(r"[^-+\d.,'\s]|^'|-$", str(label)):
        return f"it has {_cell(values, label)}. Make it a plain number, and convert the column."
    return f"it has {_cell(values, label)}. {number_advice(str(label))}"


def _is_gap_mark(label: Any) -> bool:
    return isinstance(label, str) and _plain(label) in _GAP_MARKS


def _plain(label: str) -> str:
    """Without what a keyboard, a word processor or an export may have changed."""
    if not (label.isascii() and label.isprintable()):
        label = unicodedata.normalize("NFKC", label).translate(_TYPOGRAPHY)
    plain = " ".join(label.casefold().split())
    return plain.rstrip(".") or plain


def _or_category(name: str) -> str:
    return f"To keep each as a level, write `C({name})`."


def _cell(values: pd.Series, label: Any) -> str:
    return f"{label!r} (row {np.argmax((values == label).to_numpy())})"
