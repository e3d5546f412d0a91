"""Refuse at once what a slip of the finger asks for. `docs/failures.md` states these limits."""

import math
import numbers
from typing import Any

MOST_FITS = 10**7  # of one call: draws, or targets x folds x penalties
MOST_GRID_POINTS = 10**5
MOST_FOLDS = 10**5
MOST_COEFFICIENTS = 2**31  # of one call's results
MOST_PARAMETERS = 2**26  # of one fit: the solver keeps about 50 vectors of this length
MOST_COLUMNS = 8192  # whose rank can be checked: a Gram matrix of 512 MB in float64
MOST_SOFTMAX_TERMS = 4096
MOST_HESSIAN_TERMS = 2**16
MOST_STEPS = 10**8  # of `train`, which keeps a loss for each
MOST_CLASSES = 2**15  # the proof of convergence holds a matrix of classes x classes
MOST_CLASSES_BEYOND_ROWS = 2**12
MOST_TRAINED_LOGITS = 2**35
MOST_BINS = 10**7
MOST_SIMULATED_NUMBERS = 2**32

RECODE = "Number the labels from 0, with `np.unique(y, return_inverse=True)[1]`."


def check_integer(name: str, value: Any, least: int = 1) -> None:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a plain integer of at least {least}, not {value!r}.")


def check_count(limit: int, remedy: str, factors: dict[str, int], stored: bool = False) -> None:
    """Raise if the product of `factors`, each named by what it counts, is over `limit`."""
    total = math.prod(map(int, factors.values()))  # NumPy's integers would overflow
    if total > limit:
        parts = [f"{count:,} {name}" for name, count in factors.items() if count != 1]
        size = f" numbers, or {8 * total // 10**9:,} GB in float64" if stored else ""
        product = f", which makes {total:,}{size}" if stored or len(parts) > 1 else ""
        raise ValueError(
            f"This call asks for {' x '.join(parts)}{product}; the limit is {limit:,}. {remedy}"
        )


def check_results(remedy: str, fits: dict[str, int], d: int, n_classes: int | None) -> None:
    """For a call that keeps the coefficients of all its `fits`."""
    terms = {"classes": n_classes or 1, "terms": d + 1}
    check_count(MOST_COEFFICIENTS, remedy, fits | terms, stored=True)


def check_classes(n_classes: int, n: int) -> None:
    most = min(MOST_CLASSES, max(n, MOST_CLASSES_BEYOND_ROWS))
    check_count(most, f"X has {n:,} rows. {RECODE}", {"classes": n_classes})


def check_trained_softmax(n: int, d: int, n_classes: int) -> None:
    remedy = "Use fewer rows, or `fit`, which reads blocks."
    check_count(MOST_TRAINED_LOGITS, remedy, {"rows": n, "classes": n_classes}, stored=True)
    check_results("Use fewer columns or classes.", {}, d, n_classes)
    check_classes(n_classes, n)


def holds_hessian(n_logits: int, d: int) -> bool:
    return d <= MOST_COLUMNS if n_logits == 1 else n_logits * (d + 1) <= MOST_SOFTMAX_TERMS


def check_hessian(size: int, itemsize: int) -> None:
    if size > MOST_HESSIAN_TERMS:
        raise ValueError(
            f"The Hessian of {size:,} terms would take {size**2 * itemsize / 1e9:,.0f} GB; the "
            f"limit is {MOST_HESSIAN_TERMS:,} terms. For its product with a vector, apply "
            "`jax.jvp` to `analytic_gradient`."
        )
