"""Data sets that ship with statsmodels and scikit-learn, and the values that R gives for them.

Each is a frame of features and `y`, with `weights`, `offset` and `cluster` where it has them.
Run as a script, this writes them as CSV files to the folder that is named, for `make_real.R`.
"""

import functools
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from statsmodels import datasets


def _statsmodels(name):
    return getattr(datasets, name).load_pandas().data


def _standardised(X):
    return (X - X.mean()) / X.std()


def spector():
    return _statsmodels("spector").rename(columns={"GRADE": "y"})


def grouped():
    """Proportions, weighted by their numbers of trials."""
    data = _statsmodels("star98")
    trials = data["NABOVE"] + data["NBELOW"]
    X = data[["LOWINC", "PERASIAN", "PERBLACK", "PERHISP", "PTRATIO"]]
    return X.assign(y=data["NABOVE"] / trials, weights=trials)


def offset():
    """An offset, and whole weights that are made up."""
    data = _statsmodels("fair")[::5].reset_index(drop=True)
    return data[["rate_marriage", "age", "children", "religious"]].assign(
        y=1.0 * (data["affairs"] > 0),
        weights=1.0 + data.index % 3,
        offset=np.log(data["yrs_married"]),
    )


def clustered():
    data = _statsmodels("modechoice")
    X = data[["ttme", "invc", "invt", "hinc"]]
    return X.assign(y=data["choice"], cluster=data["individual"])


def rare():
    """About one event in 100 rows."""
    data = _statsmodels("randhie")[::4].reset_index(drop=True)
    return data[["lncoins", "idp", "physlm", "disea"]].assign(y=1.0 * (data["mdvis"] > 20))


def year_squared():
    """Columns that are badly scaled and nearly dependent."""
    data = _statsmodels("macrodata")
    X = data[["year", "infl", "realgdp"]]
    return X.assign(year_squared=data["year"] ** 2, y=1.0 * (data["unemp"] > 6))


def aliased():
    data = _statsmodels("anes96")
    X = data[["selfLR", "ClinLR"]].assign(gap=data["selfLR"] - data["ClinLR"], age=data["age"])
    return X.assign(y=data["vote"])


def separated():
    X, species = load_iris(return_X_y=True)
    return pd.DataFrame(X[:, :2], columns=["length", "width"]).assign(y=1.0 * (species == 0))


def party():
    """Seven classes."""
    data = _statsmodels("anes96")
    return data[["selfLR", "age", "educ", "income"]].assign(y=data["PID"].astype(int))


def cancer():
    X, y = load_breast_cancer(return_X_y=True)
    return _standardised(pd.DataFrame(X).add_prefix("x")).assign(y=y)


def vote():
    """Well-conditioned columns, whose slopes have both signs."""
    data = _statsmodels("anes96")
    X = data[["TVnews", "selfLR", "ClinLR", "DoleLR", "age", "educ", "income"]]
    return _standardised(X).assign(y=data["vote"])


def wine():
    """Three classes, and well-conditioned columns."""
    X, y = load_wine(return_X_y=True)
    return _standardised(pd.DataFrame(X[:, :6]).add_prefix("x")).assign(y=y)


BINARY = [spector, grouped, offset, clustered, rare, year_squared, aliased]
DATA = {make.__name__: make for make in [*BINARY, separated, party, cancer, vote, wine]}


@functools.cache
def recorded():
    """What `make_real.R` wrote. A vector of terms has the intercept first."""
    return json.loads(Path(__file__).with_name("real.json").read_text("utf-8"))


def arguments(name):
    """X, y, weights and offset, as `fit` and `infer` take them."""
    frame = DATA[name]()
    total = frame.abs().to_numpy().sum()
    assert np.isclose(total, recorded()["totals"][name], rtol=1e-11), f"{name} has changed"
    X = frame.drop(columns=["y", "weights", "offset", "cluster"], errors="ignore")
    return {"X": X, "y": frame["y"], "weights": frame.get("weights"), "offset": frame.get("offset")}


def all_terms(fit):
    """The intercept and then the coefficients, on the last axis."""
    return np.concatenate([np.asarray(fit.intercept)[..., None], fit.coef], axis=-1)


if __name__ == "__main__":
    for name, make in DATA.items():
        make().to_csv(Path(sys.argv[1], f"{name}.csv"), index=False)
