"""jaxlogit inside a user's own compiled program, in float32."""

import functools
import statistics
from collections.abc import Callable

import jax
import numpy as np
import optax

import jaxlogit as jl
from benchmarks import device_peers, processes, timing
from benchmarks.cases.fits import correlated, size
from benchmarks.registry import case
from benchmarks.results import OURS, Result, Row

_ROUNDS = 3  # the two sides take turns, so that a drift in the machine's speed favours neither


def optax_loss(params, X, y):
    eta = X @ params.coef.T + params.intercept
    if eta.ndim == 1:
        return optax.sigmoid_binary_cross_entropy(eta, y).sum()
    return optax.softmax_cross_entropy_with_integer_labels(eta, y).sum()


def race_gradients(title: str, gradients: dict[str, Callable], X, y, n_classes, steps) -> Result:
    """The time of a step in a compiled loop of gradient descent. The two must end at one point."""
    kind, classes = (jl.SoftmaxParams, (n_classes,)) if n_classes else (jl.Params, ())
    zero = kind(np.zeros((*classes, X.shape[1]), np.float32), np.zeros(classes, np.float32))
    arguments, rate = jax.device_put((zero, X, y)), 0.1 / len(y)

    def descend(gradient, params, X, y):
        def step(_, params):
            return jax.tree.map(lambda p, g: p - rate * g, params, gradient(params, X, y))

        return jax.lax.fori_loop(0, steps, step, params)

    loops = [jax.jit(functools.partial(descend, gradient)) for gradient in gradients.values()]
    calls = [functools.partial(loop, *arguments) for loop in loops]
    ours, theirs = (np.append(*call()) for call in calls)
    rounds = [[timing.median(call, seconds=0.1) for call in calls] for _ in range(_ROUNDS)]
    times = np.median(rounds, axis=0) / steps
    rows = [Row(name, float(time)) for name, time in zip(gradients, times, strict=True)]
    rows[0].error = float(np.abs(ours - theirs).max() / np.abs(theirs).max())
    return Result(title, rows, accurate=rows[0].error < 1e-3)


@case("transforms", "grad-softmax", n_classes=10)
@case("transforms", "grad-binary", n_classes=None)
def loss_gradient(scale, n_classes):
    gradients = {OURS: jax.grad(jl.negative_log_likelihood), "optax's loss": jax.grad(optax_loss)}
    for shape, steps in ((2_000, 20), 200), ((50_000, 50), 20), ((500_000, 100), 5):
        X, y = correlated(*scale.shape(*shape), 0.9, n_classes)
        y = y.astype(np.int32 if n_classes else np.float32)
        title = f"a step with `jax.grad` of the loss, {size(X, n_classes)}"
        result = race_gradients(title, gradients, X.astype(np.float32), y, n_classes, steps)
        yield result.limit_slowdown(1)


@case("transforms", "compile")
def compile_time(scale):
    """Tracing, lowering and compiling, in new processes whose backend has compiled once."""
    X, y = (array.astype(np.float32) for array in correlated(2_000, 20))
    fits = {
        OURS: lambda X, y: jl.fit(X, y, l2=1.0).coef,
        "a hand-written Newton loop": lambda X, y: device_peers.newton_loop(X, y, 1.0, 8)[0],
    }

    def compile_and_run(transform, fit):
        jax.jit(jax.numpy.sin)(1.0)
        program, seconds = timing.once(lambda: jax.jit(transform(fit)).lower(X, y).compile())
        return np.asarray(program(X, y)), seconds

    def grad(fit):
        return jax.grad(lambda X, y: fit(X, y).sum())

    for name, transform, goal in ("jit(fit)", lambda fit: fit, 5), ("jit(grad(fit))", grad, 8):
        rows, answers = [], []
        for contender, fit in fits.items():
            call = functools.partial(compile_and_run, transform, fit)
            (answer, *_), times = zip(*processes.fresh(call, timing.LEAST_RUNS), strict=True)
            rows.append(Row(contender, statistics.median(times)))
            answers.append(answer)
        rows[0].error = float(np.abs(answers[0] - answers[1]).max() / np.abs(answers[1]).max())
        result = Result(f"compiling `{name}`, {size(X)}", rows, accurate=rows[0].error < 1e-2)
        yield result.limit_slowdown(goal)
