"""Whether an optimum exists and is unique: the rank and separation of the unpenalised columns."""

import numpy as np
from scipy.linalg import lapack, solve_triangular
from scipy.optimize import linprog

from .exact import LONG, Design, NoVerdict, triangle

# What is left of a column after earlier ones, in units of the rounding of all that are involved.
_PLAINLY_INDEPENDENT = 16
_EXACTLY_DEPENDENT = 0.02  # this one in float64's rounding, whatever the data's dtype
_QR_ROUNDING = 1e5  # the errors of many equal rows add up


def _balanced(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scales for the columns, and for the rows so that no outlier outweighs the others."""
    size = abs(z)
    logs = np.log(size, out=np.zeros_like(size), where=size > 0)
    columns = np.exp(-logs.sum(axis=0) / np.maximum(np.count_nonzero(size, axis=0), 1))
    return columns, 1 / np.maximum((size * columns).max(axis=1, keepdims=True), 1)


def aliased_columns(
    design: Design, dtype: np.dtype, claimed: np.ndarray | None = None
) -> tuple[np.ndarray, bool]:
    """(d,) flags, and whether any lay in the grey zone of rounding, where `claimed` decides."""
    objective = design.objective
    kept = np.flatnonzero((objective.l2 == 0) & (objective.l1 == 0))
    positions = np.flatnonzero(design.terms) - 1
    aliased, grey = np.zeros(len(design.terms) - 1, bool), False
    if not (positions[kept] >= 0).any():
        return aliased, grey
    z = objective.z[:, kept]
    rows = _balanced(z)[1]
    raw = z + design.centre[kept].astype(float)
    sizes = np.linalg.norm((abs(z) + abs(raw)) * rows, axis=0) / 2
    R, j = triangle(z * rows), 0
    while j < len(kept):
        combination = np.r_[-solve_triangular(R[:j, :j], R[:j, j]), 1]
        size = np.linalg.norm(combination * sizes[: j + 1])
        left, eps = abs(R[j, j]), np.finfo(float).eps
        if left <= _QR_ROUNDING * eps * size:
            left = _residual_norm(objective.Z[:, kept[: j + 1]] * rows, R[:j, :j], combination)
        drop = False
        if left <= _PLAINLY_INDEPENDENT * np.finfo(dtype).eps * size:
            exact = left <= _EXACTLY_DEPENDENT * eps * size
            drop = exact or claimed is None or claimed[positions[kept[j]]]
            grey |= not exact
        if drop:
            aliased[positions[kept[j]]] = True
            kept, sizes = np.delete(kept, j), np.delete(sizes, j)
            R = triangle(np.delete(R, j, axis=1)) if len(kept) else R
        else:
            j += 1
    return aliased, grey


def _residual_norm(Z: np.ndarray, R: np.ndarray, combination: np.ndarray) -> float:
    """Of the last column on the others, refined past the rounding of float64's QR."""
    combination = combination.astype(LONG)
    for _ in range(3 if len(R) else 0):
        overlap = np.dot(np.dot(Z, combination), Z[:, :-1]).astype(float)
        combination[:-1] -= lapack.dpotrs(R, overlap)[0]
    return float(np.linalg.norm(np.dot(Z, combination)))


def is_separated(design: Design, suspects: tuple[int, ...] = ()) -> bool:
    """Whether a direction favours some labels and disfavours none. `suspects` only saves time."""
    objective = design.objective
    free = (objective.l2 == 0) & (objective.l1 == 0)
    likely = free & np.isin(np.flatnonzero(design.terms) - 1, [-1, *suspects])
    choices = [likely, free] if suspects else [free]
    return any(c.any() and _separates(objective.Z[:, c], objective.targets) for c in choices)


def _separates(Z: np.ndarray, targets: np.ndarray) -> bool:
    """Konis's linear programme, on orthonormal columns and a growing set of its constraints."""
    columns, rows = _balanced(Z.astype(float))
    Z = Z * columns * rows
    whitener = lapack.dtrtri(triangle(Z.astype(float)))[0]
    z = (
        np.dot(Z, whitener).astype(float)
        if abs(whitener).max() > 10
        else Z.astype(float) @ whitener
    )
    z /= np.maximum(np.linalg.norm(z, axis=1, keepdims=True), 1e-300)

    # One comparison for each label that a row has, against each rival. Class 0 is the reference.
    classes = np.eye(len(targets))
    label, rival, row = np.nonzero((targets[:, None] > 0) & (classes == 0)[:, :, None])
    signs = (classes[label] - classes[rival])[:, 1:]
    gain = (signs.T @ z[row]).ravel()
    chosen = np.zeros(len(row), bool)
    chosen[:: max(len(row) // (4 * len(gain) + 50), 1)] = True
    while True:
        comparisons = (signs[chosen, :, None] * z[row[chosen], None, :]).reshape(-1, len(gain))
        result = linprog(
            -gain / len(row),
            -comparisons,
            np.zeros(len(comparisons)),
            bounds=(-1, 1),
            options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
        )
        if not result.success:
            raise NoVerdict("the linear programme failed")
        # A separating direction, stretched to the bounds, gives some comparison a fair margin.
        if gain @ result.x < 1e-5:
            return False
        margins = (signs * (z @ result.x.reshape(signs.shape[1], -1).T)[row]).sum(axis=1)
        if margins.min() > -1e-11:
            return True
        worst = np.argsort(np.where(chosen, 0, margins))[: 2 * len(gain) + 50]
        if chosen[worst[0]] or margins[worst[0]] > -1e-11:
            raise NoVerdict("separated to within the linear programme's rounding")
        chosen[worst] = True
