"""Plots, simulated data and the placing of rows. Most have no peer, so they are only timed."""

import jax
import numpy as np

import jaxlogit as jl
from benchmarks import tables, timing
from benchmarks.race import installed, missing
from benchmarks.registry import case
from benchmarks.results import Result, Row


@case("helpers", "plots")
def plots(scale):
    if not installed("matplotlib"):
        yield Result("plots", note=missing("matplotlib"))
        return
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    def drawn(plot, *arguments):
        canvas = FigureCanvasAgg(Figure())
        plot(*arguments, ax=canvas.figure.subplots())
        canvas.draw()

    def timed(name, *call):
        return Row(name, timing.least(lambda: drawn(*call)))

    table = tables.load("simulated", scale)
    for n in 1_000, len(table.y):
        X, y = table.X[:n], table.y[:n]
        fit, grid = jl.fit(X, y), np.geomspace(1e3, 1e-1, 5)
        calls = [
            (jl.plot.curve, fit, X, y),
            (jl.plot.boundary, fit, X, y),
            (jl.plot.calibration, jl.predict_proba(fit.params, X), y),
            (jl.plot.coefficients, jl.infer(fit, X, y)),
            (jl.plot.path, jl.fit_path(X, y, l2_grid=grid)),
            (jl.plot.cross_validation, jl.cross_validate(jax.random.key(0), X, y, l2_grid=grid)),
            (jl.plot.losses, jl.train(X, y, steps=20)),
            (jl.plot.gradients, jl.compare_gradients(fit.params, X, y)),
        ]
        rows = [timed("matplotlib, one line", lambda ax: ax.plot([0, 1]))]
        rows += [timed(f"plot.{plot.__name__}", plot, *arguments) for plot, *arguments in calls]
        yield Result(f"plots, drawn: {len(y):,} x {X.shape[1]}", rows)


@case("helpers", "simulations")
def simulations(scale):
    n, d = scale.shape(200_000, 30)
    calls = {
        "datasets.correlated": lambda: jl.datasets.correlated(n, d),
        "datasets.two_gaussians": lambda: jl.datasets.two_gaussians(n, d),
        "datasets.sat_scores, one column": lambda: jl.datasets.sat_scores(n),
        "NumPy standard_normal": lambda: np.random.default_rng(0).standard_normal((n, d)),
    }
    rows = [Row(name, timing.least(call)) for name, call in calls.items()]
    yield Result(f"simulated data: {n:,} x {d}", rows)


@case("helpers", "shard-rows")
def shard_rows(scale):
    table = tables.load("simulated", scale)
    rows = [
        Row("shard_rows", timing.least(lambda: jl.shard_rows(table.X, table.y))),
        Row("jax.device_put", timing.least(lambda: jax.device_put((table.X, table.y)))),
    ]
    yield Result(f"placing rows: {table.title}", rows, note="device_put neither checks nor pads.")
