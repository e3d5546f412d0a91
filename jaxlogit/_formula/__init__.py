"""Models on data frames, through formulaic. Only `fit_formula` may be imported without it."""
