"""Random problems with the columns that real tables have. One integer seed makes each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import sparse
from scipy.special import expit, softmax

PENALTIES = {"none": 0.3, "l2": 0.4, "l1": 0.2, "net": 0.1}
RIDGE_OR_NONE = {"none": 0.4, "l2": 0.6}
RIDGE = {"l2": 1.0}
ANY_PENALTY = {"l2": 0.7, "l1": 0.2, "net": 0.1}
LASSO = {"l1": 0.7, "net": 0.3}
SHAPES = {  # in percent
    "small": 40,  # exact Newton steps
    "tall": 15,  # the Hessian of a sample
    "very tall": 1,  # long sums, and a thin sample
    "full": 6,  # the Hessian of all rows
    "square": 4,  # the same, near or past separation
    "kronecker": 9,
    "words": 12,  # sparse, with a diagonal curvature
    "levels": 1,  # sparse and unpenalised
    "wide": 6,  # dense, with a diagonal curvature
    "screened": 5,  # a lasso on a working set
    "many terms": 1,  # a lasso with too many terms to factorise
}


@dataclass(frozen=True, repr=False, eq=False)
class Problem:
    X: np.ndarray  # always dense here; `arguments` gives the form to fit
    y: np.ndarray
    l2: np.ndarray  # (d,)
    l1: np.ndarray  # (d,)
    weights: np.ndarray | None = None
    offset: np.ndarray | None = None
    intercept: bool = True
    n_classes: int | None = None
    sparse: bool = False
    traits: tuple[str, ...] = ()

    def arguments(self) -> dict[str, Any]:
        """For `jaxlogit.fit(**problem.arguments())`."""
        names = "y", "weights", "offset", "l2", "l1", "intercept", "n_classes"
        X = sparse.csr_array(self.X) if self.sparse else self.X
        return {"X": X} | {name: getattr(self, name) for name in names}

    @property
    def unpenalised(self) -> np.ndarray:
        return (self.l2 == 0) & (self.l1 == 0)

    def __repr__(self) -> str:
        n, d = self.X.shape
        parts = [f"{n} x {d} {'sparse ' * self.sparse}{self.X.dtype}"]
        if self.n_classes:
            parts.append(f"{self.n_classes} classes")
        for name, penalty in ("l2", self.l2), ("l1", self.l1):
            if penalty.any():
                parts.append(f"{name}={np.median(penalty[penalty > 0]):.2g}")
        if not self.intercept:
            parts.append("no intercept")
        return ", ".join([*parts, *self.traits])


class Shape(NamedTuple):
    """What a compiled program depends on. The seed chooses whatever is None."""

    name: str
    n: int
    d: int
    n_classes: int | None = None
    penalties: dict[str, float] = PENALTIES
    density: float = 1.0
    dtype: type | None = None
    intercept: bool | None = None
    weights_and_offset: bool | None = None

    @property
    def logits(self) -> tuple[int, ...]:
        return (self.n, self.n_classes) if self.n_classes else (self.n,)


def make_problem(seed: int, shape: Shape | None = None) -> Problem:
    """Every fifth seed has nearly dependent columns."""
    rng = np.random.default_rng(seed)
    shape = shape or _random_shape(rng)
    dtype = shape.dtype or (np.float32 if rng.random() < 0.35 else np.float64)
    intercept = rng.random() < 0.88 if shape.intercept is None else shape.intercept
    traits = [shape.name]

    X, causes, special = _design(rng, shape, dtype, seed % 5 == 0, traits)
    offset = weights = None
    if shape.weights_and_offset is not False:
        offset, weights = _offset(rng, shape, traits), _weights(rng, shape.n, traits)
    y, weights = _labels(rng, shape, causes, offset, weights, traits)
    if shape.weights_and_offset:
        offset = np.zeros(shape.logits) if offset is None else offset
        weights = np.ones(shape.n) if weights is None else weights
    X = X.astype(dtype)
    l2, l1 = _penalties(rng, shape, X, weights, special, traits)

    rows = np.arange(shape.n)
    if rng.random() < 0.25:
        by_label = rng.random() < 0.6
        rows = np.argsort(y if by_label else X[:, rng.choice(special or shape.d)], kind="stable")
        traits.append("sorted by label" if by_label else "sorted by a column")
    y, weights, offset = (a if a is None else a[rows].astype(dtype) for a in (y, weights, offset))
    is_sparse = shape.density < 1
    return Problem(
        X[rows], y, l2, l1, weights, offset, intercept, shape.n_classes, is_sparse, tuple(traits)
    )


def with_fault(problem: Problem, seed: int) -> Problem:
    """Add a factor, and labels that some direction separates, or would but for a row or two."""
    rng, (n, d) = np.random.default_rng([seed, 2]), problem.X.shape
    count = rng.integers(70, 120) if problem.sparse else rng.integers(2, 6)
    level = rng.choice(count, n, p=rng.dirichlet(np.full(count, rng.choice([0.5, 50, 50]))))
    columns = np.eye(count, dtype=problem.X.dtype)[level][:, rng.integers(2) :]
    y, label = problem.y.copy(), rng.integers(2)
    match fault := rng.choice(["no fault", "pure level", "pure first level", "threshold", "plane"]):
        case "pure level" | "pure first level":
            rows = level == (fault == "pure level")
            y[rows] = label
        case "threshold" | "plane":
            used = problem.X[:, : 1 if fault == "threshold" else d].astype(float)
            score = used @ (1 / np.maximum(used.std(axis=0), 1e-9))
            rows = score != np.median(score)
            y[rows] = (score > np.median(score))[rows]
        case _:
            rows = np.zeros(n, bool)
    if rows.any() and rng.random() < 0.4:
        spared = rng.choice(np.flatnonzero(rows), rng.integers(1, 3))
        y[spared], fault = y[spared] == 0, f"nearly a {fault}"
    y[np.flatnonzero(problem.weights)[: problem.n_classes or 2]] = range(problem.n_classes or 2)
    place, zeros = [rng.integers(d + 1)], np.zeros(columns.shape[1])
    X, l2, l1 = (
        np.concatenate([np.split(old, place, -1)[0], new, np.split(old, place, -1)[1]], axis=-1)
        for old, new in ((problem.X, columns), (problem.l2, zeros), (problem.l1, zeros))
    )
    return replace(problem, X=X, y=y, l2=l2, l1=l1, traits=(*problem.traits, "a factor", fault))


def _pick[T](rng: Generator, shares: dict[T, float]) -> T:
    chances = np.array(list(shares.values()))
    return list(shares)[rng.choice(len(shares), p=chances / chances.sum())]


def _log_uniform(rng: Generator, low: float, high: float, size: int | None = None) -> Any:
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def _random_shape(rng: Generator) -> Shape:
    """Most lie just past a threshold of the solver's plan, where they are cheapest."""

    def between(low: int, high: int) -> int:
        return round(_log_uniform(rng, low, high))

    def classes(chance: float, most: int) -> int | None:
        return between(3, most) if rng.random() < chance else None

    def rows_past_small(terms: int) -> int:
        return int(min(2**18 / terms, 2**25 / terms**2) * rng.uniform(1.02, 1.2))

    match name := _pick(rng, SHAPES):
        case "small":
            d, density = between(2, 16), 0.3 if rng.random() < 0.15 else 1.0
            return Shape(name, between(8 * d, 1500), d, classes(0.25, 5), density=density)
        case "tall":
            d, density = between(8, 40), 0.2 if rng.random() < 0.15 else 1.0
            return Shape(name, rows_past_small(d + 1), d, density=density)
        case "very tall":
            return Shape(name, between(100_000, 400_000), between(2, 5))
        case "square":
            n_classes = classes(0.4, 4)
            n = between(60, 120) if n_classes else between(200, 400)
            return Shape(name, n, between(130, 200) if n_classes else 300, n_classes, RIDGE)
        case "levels":
            return Shape(name, between(2000, 3000), 260, None, {"none": 1}, 0.03)
        case "full":
            d = between(120, 160)
            return Shape(name, rows_past_small(d + 1), d)
        case "kronecker":
            n_classes = between(3, 8)
            d = between(60, 170) // n_classes
            return Shape(name, rows_past_small(n_classes * (d + 1)), d, n_classes)
        case "words":
            n_classes, density = classes(0.1, 3), rng.uniform(0.01, 0.05)
            n = between(80, 160) if n_classes else between(260, 1500)
            return Shape(name, n, between(258, 300), n_classes, ANY_PENALTY, density)
        case "wide":
            n_classes = classes(0.3, 4)
            n = between(25, 60 if n_classes else 150)
            return Shape(name, n, between(1025, 1100), n_classes, ANY_PENALTY)
        case "screened":
            return Shape(name, between(80, 500), between(202, 280), classes(0.15, 3), LASSO)
        case _:
            return Shape(name, between(150, 300), between(88, 100), 6, LASSO)


# Each kind of column gives what the table records, and what the labels may depend on.
type Columns = tuple[list[np.ndarray], list[np.ndarray]]
type Kind = Callable[[Generator, int, type], Columns]


def near_twins(rng: Generator, n: int, dtype: type) -> Columns:
    common, difference = rng.standard_normal((2, n))
    first = (common + rng.choice([0, 0, 30])) * _log_uniform(rng, 1e-2, 1e4)
    gap = _log_uniform(rng, 1e-8 if dtype == np.float64 else 1e-5, 1e-2) * abs(first).mean()
    return [first, first + gap * difference], [common, difference]


def start_and_end(rng: Generator, n: int, dtype: type) -> Columns:
    when, length = rng.random(n), rng.exponential(size=n)
    start = np.round(1.7e9 + when * _log_uniform(rng, 1e5, 1e8))
    # float32 stores these times in steps of 128 seconds.
    seconds = _log_uniform(rng, 3, 1e4) * (1 if dtype == np.float64 else 100)
    return [start, start + np.round(seconds * length)], [3 * when - 1.5, length - 1]


def year_and_square(rng: Generator, n: int, dtype: type) -> Columns:
    span = rng.choice([10, 20, 60])
    place = rng.integers(0, span + 1, n) / span
    year, centred = np.round(2020 - span * place), 3.4 * (place - 0.5)
    return [year, year**2], [centred, centred**2 - 1]


def parts_and_total(rng: Generator, n: int, dtype: type) -> Columns:
    a, b, rest = rng.standard_normal((3, n))
    first, second = 5e4 + 1e4 * a, 2e3 + 500 * b
    return [first, second, first + second + _log_uniform(rng, 0.3, 100) * rest], [a, rest]


def timestamp(rng: Generator, n: int, dtype: type) -> Columns:
    when = rng.random(n)
    return [np.round(1.7e9 + when * _log_uniform(rng, 1e5, 1e8))], [3 * when - 1.5]


def code_99999(rng: Generator, n: int, dtype: type) -> Columns:
    value = rng.standard_normal(n)
    missing = rng.random(n) < _log_uniform(rng, 1 / n, 0.2)
    return [np.where(missing, 99999, np.round(40 + 12 * value))], [value]


def rare_level(rng: Generator, n: int, dtype: type) -> Columns:
    level = np.zeros(n)
    level[rng.choice(n, min(rng.integers(3, 30), n // 2), replace=False)] = 1
    return [level if rng.random() < 0.7 else 1 - level], [level]


def one_hot(rng: Generator, n: int, dtype: type) -> Columns:
    count = rng.integers(2, 6)
    levels = np.eye(count)[:, rng.choice(count, n, p=rng.dirichlet(np.full(count, 2)))]
    return list(levels[rng.integers(2) :]), list(levels)


def nested_levels(rng: Generator, n: int, dtype: type) -> Columns:
    towns = np.eye(4)[:, rng.integers(0, 4, n)]
    return [towns[2] + towns[3], *towns[1:]], list(towns)


def duplicate(rng: Generator, n: int, dtype: type) -> Columns:
    value = rng.standard_normal(n)
    return [value, value * rng.choice([1, -1, 2, 2.54])], [value]


def constant(rng: Generator, n: int, dtype: type) -> Columns:
    return [np.full(n, rng.choice([0, 1, 2020.0]))], []


FLAT: dict[Kind, float] = {near_twins: 3, start_and_end: 3, year_and_square: 3, parts_and_total: 1}
AWKWARD: dict[Kind, float] = {
    timestamp: 0.1,
    code_99999: 0.15,
    rare_level: 0.15,
    one_hot: 0.12,
    nested_levels: 0.05,
    duplicate: 0.07,
    constant: 0.04,
}


def _design(
    rng: Generator, shape: Shape, dtype: type, flat: bool, traits: list[str]
) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """X; the causes of the labels, each about 1 in size; and where the special columns are."""
    X, plain = _plain_columns(rng, shape, traits)
    kinds = [_pick(rng, FLAT) for _ in range(flat * rng.choice([1, 1, 1, 2]))]
    kinds += [kind for kind, chance in AWKWARD.items() if rng.random() < chance]
    slots, special, causes = rng.permutation(shape.d).tolist(), [], []
    for kind in kinds:
        columns, effects = kind(rng, shape.n, dtype)
        if len(columns) > len(slots):
            continue
        name = kind.__name__.replace("_", " ")
        if kind in FLAT and rng.random() < 0.35:
            name, effects = f"{name} without signal", effects[:1]
        for column in columns:
            special.append(slots.pop())
            X[:, special[-1]] = column
        traits.append(name)
        causes += effects
    used = slots[: rng.choice([3, 30, shape.d])]
    scale = np.sqrt(max(len(used) * shape.density / 2, 1))
    return X, np.column_stack([plain[:, used] / scale, *causes]), special


def _plain_columns(
    rng: Generator, shape: Shape, traits: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    n, d = shape.n, shape.d
    X = rng.standard_normal((n, d))
    if rng.random() < 0.35:
        shared = rng.choice([0.5, 0.9, 0.99])
        factors = rng.standard_normal((n, 2)) @ rng.standard_normal((2, d))
        X = np.sqrt(1 - shared) * X + np.sqrt(shared / 2) * factors
        traits.append("correlated")
    match _pick(rng, {"normal": 0.65, "lognormal": 0.15, "student": 0.12, "counts": 0.08}):
        case "lognormal":
            X = np.exp(rng.uniform(1, 2.5) * X) - 1
            traits.append("lognormal")
        case "student":
            freedom = rng.choice([1, 2, 3])
            X /= np.sqrt(rng.chisquare(freedom, (n, rng.choice([1, d]))) / freedom)
            traits.append(f"t({freedom})")
        case "counts":
            X = np.floor(np.exp(X))
            traits.append("counts")
    present = rng.random((n, d)) < shape.density if shape.density < 1 else 1
    # If an outlier's label ignores its size, then it pulls hard on the fit.
    causes = (X if rng.random() < 0.4 else np.clip(X, -3, 3)) * present
    if rng.random() < 0.25:
        X = X + rng.choice([-1, 0, 1], d) * _log_uniform(rng, 1, 1e4, d)
        traits.append("wild means")
    if rng.random() < 0.3:
        X = X * _log_uniform(rng, 1e-4, 1e4, d)
        traits.append("wild scales")
    return X * present, causes


def _offset(rng: Generator, shape: Shape, traits: list[str]) -> np.ndarray | None:
    if rng.random() < 0.8:
        return None
    traits.append("offset")
    return rng.normal(rng.choice([0, 0, -8]), rng.choice([0.3, 2]), shape.logits)


def _weights(rng: Generator, n: int, traits: list[str]) -> np.ndarray | None:
    kind = _pick(rng, {None: 0.62, "zero": 0.1, "wild": 0.1, "count": 0.1, "scaled": 0.08})
    if kind is None:
        return None
    traits.append(f"{kind} weights")
    match kind:
        case "zero":
            return rng.uniform(0.5, 2, n) * (rng.random(n) < rng.uniform(0.5, 0.95))
        case "wild":
            return rng.lognormal(0, rng.uniform(1, 3), n)
        case "count":
            return np.ceil(rng.exponential(rng.choice([2, 100]), n))
        case _:
            return rng.uniform(0.5, 2, n) * _log_uniform(rng, 1e-6, 1e6)


def _labels(
    rng: Generator,
    shape: Shape,
    causes: np.ndarray,
    offset: np.ndarray | None,
    weights: np.ndarray | None,
    traits: list[str],
) -> tuple[np.ndarray, np.ndarray | None]:
    n, n_logits = shape.n, shape.n_classes or 1
    strength = _pick(rng, {0.1: 0.1, 0.6: 0.45, 1.2: 0.37, 5.0: 0.08})
    eta = strength * causes @ rng.standard_normal((causes.shape[1], n_logits))
    eta += 0 if offset is None else offset.reshape(n, -1) - offset.mean()
    eta += rng.normal(0, 0.5, n_logits) - np.median(eta, axis=0)
    if strength > 2:
        traits.append("strong signal")
    if rng.random() < 0.15:
        eta[:, -1] -= np.log(n / _log_uniform(rng, 3, max(n / 20, 4)))
        traits.append("rare events")

    if shape.n_classes:
        y = (softmax(eta, axis=1).cumsum(axis=1)[:, :-1] < rng.random((n, 1))).sum(axis=1)
    elif rng.random() < 0.1:
        trials = rng.integers(1, 20, n)
        y = rng.binomial(trials, expit(eta[:, 0])) / trials
        if weights is None and shape.weights_and_offset is not False:
            weights = trials
        traits.append("proportions")
    else:
        y = rng.random(n) < expit(eta[:, 0])
    y = y.astype(float)
    counted = np.arange(n) if weights is None else np.flatnonzero(weights)
    every_label = np.arange(shape.n_classes or 2)
    y[rng.choice(counted, len(every_label), replace=False)] = every_label
    return y, weights


def _penalties(
    rng: Generator,
    shape: Shape,
    X: np.ndarray,
    weights: np.ndarray | None,
    special: list[int],
    traits: list[str],
) -> tuple[np.ndarray, np.ndarray]:
    kind, (n, d) = _pick(rng, shape.penalties), X.shape
    l2 = np.full(d, _log_uniform(rng, 1e-6, 1e6) if kind in ("l2", "net") else 0.0)
    # About the gradient of a column of noise: far above it, every coefficient is 0.
    noise = np.sqrt(shape.density * (n if weights is None else np.square(weights).sum())) / 2
    least = 1e-3 if 5 * d < n else 3e-2
    l1 = np.full(d, noise * _log_uniform(rng, least, 3) if kind in LASSO else 0.0)
    if kind != "none" and rng.random() < 0.15:
        spread = X.std(axis=0, dtype=float)
        spread[spread == 0] = 1
        l2, l1 = l2 * spread**2, l1 * spread
        traits.append("penalties by spread")
    if kind != "none" and rng.random() < 0.25:
        free = special[:4] if special and rng.random() < 0.7 else rng.choice(d, 2)
        l2[free] = l1[free] = 0
        traits.append("free columns")
    # Either dtype holds these exactly, so every route is given the same problem.
    return l2.astype(np.float32).astype(float), l1.astype(np.float32).astype(float)
