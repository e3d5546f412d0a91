"""A small real data set, shared by the tests of inference."""

import numpy as np
from statsmodels.datasets import spector

FRAME = spector.load_pandas().data  # Spector and Mazzeo (1980)
X, Y = FRAME[["GPA", "TUCE", "PSI"]].to_numpy(), FRAME["GRADE"].to_numpy()
GROUPS, WEIGHTS = np.arange(32) * 7 % 9, 1.0 + np.arange(32) % 3
