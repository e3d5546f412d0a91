"""Standard errors, tests and checks of a fitted model."""
