"""A race between functions that should return the same numbers."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from benchmarks import timing
from benchmarks.results import OURS, Result, Row


def compare(
    title: str,
    ours: Callable[[], Any],
    peers: Mapping[str, Callable[[], Any]],
    within: float = 1e-6,
) -> Result:
    """Each error is the largest difference from the first peer, over its largest value."""
    rows, answers = [], []
    for name, call in {OURS: ours, **peers}.items():
        with warnings.catch_warnings():
            if name != OURS:
                warnings.simplefilter("ignore")
            first = timing.once(call)
            earlier = [first.seconds] if first.seconds > 1 else []  # too slow to discard
            rows.append(Row(name, timing.least(call, earlier), first_seconds=first.seconds))
        parts = first.answer if isinstance(first.answer, tuple) else [first.answer]
        answers.append(np.concatenate([np.ravel(np.asarray(part, float)) for part in parts]))
    reference, rows[1].note = answers[1], "the reference"
    for row, answer in zip(rows, answers, strict=True):
        row.error = float(np.abs(answer - reference).max() / np.abs(reference).max())
    return Result(title, rows, measure="difference", accurate=rows[0].error <= within)
