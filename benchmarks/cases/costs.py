"""What a fit costs besides its warm time: reads, memory, first calls and growth with the rows."""

import re
import subprocess
import sys

import jax
import numpy as np

import jaxlogit as jl
from benchmarks import fresh, timing
from benchmarks.cases.batches import bootstrap_counts
from benchmarks.cases.fits import SHAPES, correlated, dense_race
from benchmarks.race import GAP
from benchmarks.registry import Scale, case
from benchmarks.results import OURS, Result, Row
from benchmarks.yardstick import Problem, Yardstick

TALL = SHAPES["tall"][:2]


def _in_fresh_process(title, work, X, y, *arguments, problems=None) -> tuple[Result, dict]:
    measured = fresh.measure(work, X, y, *arguments)
    gap = Yardstick(problems or Problem(X, y), measured["answer"]).gap(measured["answer"])
    row = Row(OURS, measured["seconds"], gap, note="the first call in a process, after import")
    return Result(title, [row], accurate=gap <= GAP), measured


def _tall(scale: Scale) -> tuple[np.ndarray, np.ndarray, str]:
    n, d = scale.shape(*TALL)
    return *correlated(n, d, 0.9), f"{n:,} x {d}"


@case("costs", "reads")
def reads(scale):
    """The fit is timed again beside the read, because the machine's speed drifts."""
    X, y, size = _tall(scale)
    error, vector = dense_race(scale, "tall").rows[0].error, np.ones(X.shape[1])
    ours = Row(OURS, timing.least(lambda: jl.fit(X, y, l2=1.0)), error)
    read = timing.least(lambda: X @ vector)
    result = Result(f"{size}, in reads", [ours, Row("X @ v", read)], accurate=ours.error <= GAP)
    yield result.limit("reads of X", ours.seconds / read, 10, "")


@case("costs", "first-call-tall")
def first_call_tall(scale):
    X, y, size = _tall(scale)
    result, measured = _in_fresh_process(f"{size}, first call", "fit", X, y)
    result.rows += [row for row in dense_race(scale, "tall").rows[1:] if row.seconds]
    result.note = "The peers' times are warm."
    yield result.require(1).limit("extra memory", measured["extra"] / X.nbytes, 0.25, " of X")


@case("costs", "scaling")
def scaling(scale):
    X, y, size = _tall(scale)
    rows, memory = [], []
    for n in len(y), len(y) // 10:
        problem = Problem(X[:n], y[:n])
        measured = fresh.measure("fit", problem.X, problem.y)
        seconds = timing.least(lambda n=n: jl.fit(X[:n], y[:n], l2=1.0))
        gap = Yardstick(problem, measured["answer"]).gap(measured["answer"])
        note = f"{measured['extra'] / 1e6:.0f} MB besides X"
        rows.append(Row(f"{OURS}, {n:,} rows", seconds, gap, measured["seconds"], note=note))
        memory.append(max(measured["extra"], 1))
    result = Result(f"{size}, and a tenth of it", rows, accurate=all(r.error <= GAP for r in rows))
    result.limit("growth of time", rows[0].seconds / rows[1].seconds, 10, "x")
    yield result.limit("growth of extra memory", memory[0] / memory[1], 10, "x")


@case("costs", "first-call")
def first_call(scale):
    n, d = scale.shape(1_000, 10)
    result, measured = _in_fresh_process(f"{n:,} x {d}, first call", "fit", *correlated(n, d, 0.9))
    yield result.limit("time after import", measured["seconds"], 1.5, " s")


@case("costs", "compilations")
def compilations(scale):
    (n, d), counts = scale.shape(5_000, 10), scale.count(50)
    title = f"{counts} row counts from {n // 10:,} to {n:,}, {d} columns"
    result, measured = _in_fresh_process(title, "fit_row_counts", *correlated(n, d, 0.9), counts)
    yield result.limit("compilations", measured["compilations"], 0, "")


@case("costs", "bootstrap-memory")
def bootstrap_memory(scale):
    (n, d), draws = scale.shape(100_000, 20), scale.count(10_000)
    X, y = correlated(n, d, 0.9)
    counts = np.asarray(bootstrap_counts(jax.random.key(0), 4, n), float)
    problems = [Problem(X, y, weights=weights) for weights in counts]
    title = f"{draws:,} bootstrap draws of {n:,} x {d}"
    result, measured = _in_fresh_process(title, "bootstrap", X, y, draws, problems=problems)
    yield result.limit("the process's peak memory", measured["peak"] / 1e9, 2, " GB")


@case("costs", "gradients")
def gradients(scale):
    """The hand-derived gradient against autodiff, both compiled, on JAX's default device."""
    for n, d in scale.shape(1_000, 10), scale.shape(500_000, 100):
        X, y = correlated(n, d, 0.9)
        exact = np.append((0.5 - y) @ X, np.sum(0.5 - y))
        arguments = jax.device_put((jl.Params(np.zeros(d), np.float64(0)), X, y))
        ways = {
            f"{OURS} analytic_gradient": jax.jit(jl.analytic_gradient),
            "jax.grad": jax.jit(jax.grad(jl.negative_log_likelihood)),
        }
        rows = []
        for name, way in ways.items():
            first = timing.once(lambda way=way, arguments=arguments: way(*arguments))
            seconds = timing.least(lambda way=way, arguments=arguments: way(*arguments))
            error = np.abs(np.append(*first.answer) - exact).max() / np.abs(exact).max()
            rows.append(Row(name, seconds, float(error), first.seconds))
        title = f"gradient of {n:,} x {d}, {arguments[1].dtype}"
        yield Result(title, rows, measure="relative error").require(1)


@case("disk", "memory-map")
def memory_map(scale):
    """It writes 8 GB to the temporary folder, and needs a process of its own."""
    gigabytes = 8 * scale.factor
    command = [sys.executable, "-m", "benchmarks.memory_map", f"--gigabytes={gigabytes}"]
    done = subprocess.run(command, cwd=fresh.CHECKOUT, capture_output=True, text=True)
    pattern = r"fit: (\S+) s .*, (\S+) standard .*\n.*: (\S+) GB.*\nreads of X: (\S+)"
    if not (found := re.search(pattern, done.stdout)):
        raise RuntimeError(done.stderr[-2000:] or done.stdout)
    seconds, distance, memory, passes = map(float, found.groups())
    rows = [Row(OURS, seconds, distance, note="from a cold page cache")]
    title = f"a memory map of {gigabytes:g} GB"
    result = Result(title, rows, measure="standard errors off", accurate=distance < 1e-3)
    result.limit("memory besides the page cache", memory, 1.5, " GB")
    yield result.limit("reads of X", passes, 8, "")
