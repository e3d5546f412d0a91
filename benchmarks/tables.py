"""Data that jaxlogit was not tuned on, in each form that users pass."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxlogit as jl
from benchmarks.registry import Scale

INTERFACES = ("NumPy", "JAX", "pandas")


class Table(NamedTuple):
    name: str
    X: np.ndarray
    y: np.ndarray
    n_classes: int | None = None

    @property
    def title(self) -> str:
        return f"{self.name}, {len(self.y):,} x {self.X.shape[1]}"

    def through(self, interface: str) -> tuple[Any, Any]:
        """X and y. For JAX to keep float64, call this and use them under `jax.enable_x64`."""
        if interface == "pandas":
            import pandas as pd

            return pd.DataFrame(self.X).add_prefix("x"), pd.Series(self.y, name="y")
        return jax.device_put((self.X, self.y)) if interface == "JAX" else (self.X, self.y)


@functools.cache
def load(name: str, scale: Scale) -> Table:
    """Real data keeps its size at every scale."""
    if name == "simulated":
        X, y, _ = jl.datasets.correlated(*scale.shape(200_000, 30), 0.6, seed=1)
        return Table(name, (X + 1) * np.geomspace(0.1, 100, X.shape[1]), y)
    if name == "anes96":  # American National Election Studies, 1996, from statsmodels
        from statsmodels.datasets import anes96

        frame = anes96.load_pandas().data
        columns = ["logpopul", "TVnews", "selfLR", "ClinLR", "DoleLR", "age", "educ", "income"]
        return Table(name, np.ascontiguousarray(frame[columns]), frame["vote"].to_numpy(int))
    from sklearn import datasets

    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return Table(name, np.ascontiguousarray(X), y, None if y.max() == 1 else int(y.max()) + 1)
