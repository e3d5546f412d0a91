"""`python -m jaxlogit`: from the hand-derived gradient to a fitted model, on the SAT example."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxlogit as jl


def main() -> None:
    device = jax.devices()[0]
    print(f"jaxlogit on {device.device_kind} ({device.platform}), with jax {jax.__version__}")

    scores, passed, _ = jl.datasets.sat_scores()
    print(f"\n{len(passed)} simulated students: P(pass) = sigmoid(intercept + slope * SAT score)")
    start = jl.Params(coef=np.zeros(1), intercept=0.0)

    print("\n1. The hand-derived gradient against autodiff\n")
    comparison = jl.compare_gradients(start, scores, passed)
    print(comparison)

    print("\n2. Three ways to the optimum\n")
    agree = _compare_solvers(start, scores, passed)

    print("\n3. Learning rates, all in one vmapped call\n")
    _sweep_rates(_standardise(scores), passed)

    if not (comparison.ok and agree):
        raise SystemExit("The methods disagree.")


def _standardise(scores: np.ndarray) -> np.ndarray:
    return (scores - scores.mean()) / scores.std()


def _compare_solvers(start: jl.Params, scores: np.ndarray, passed: np.ndarray) -> bool:
    z = _standardise(scores)
    manual = start
    for _ in range(500):
        manual = jl.gradient_step(manual, z, passed, learning_rate=0.02)
    adam = jl.train(z, passed, optimizer=optax.adam(0.1))

    def in_points(params: jl.Params | jl.SoftmaxParams) -> jl.Params:
        slope = params.coef / scores.std()
        return jl.Params(slope, params.intercept - slope[0] * scores.mean())

    results = {
        "manual loop, standardised": in_points(manual),
        "optax Adam, standardised": in_points(adam.params),
        "fit, raw scores": jl.fit(scores, passed).params,
    }
    print(f"{'':26}{'intercept':>12}{'slope':>12}{'loss':>12}")
    for name, params in results.items():
        loss = jl.negative_log_likelihood(params, scores, passed)
        print(f"{name:26}{params.intercept:12.6f}{params.coef[0]:12.7f}{loss:12.6f}")
    gap = np.ptp([jl.predict_proba(params, scores) for params in results.values()], axis=0).max()
    print(f"Their probabilities differ by at most {gap:.1e}.")
    print(f"\nOn raw scores, descent stalls, and says so:\n{jl.train(scores, passed)}")
    return bool(gap < 1e-6)


def _sweep_rates(z: np.ndarray, passed: np.ndarray) -> None:
    rates = jnp.logspace(-5, 1, 7)
    runs = jax.vmap(lambda rate: jl.train(z, passed, learning_rate=rate))(rates)
    verdicts = np.select([runs.converged, runs.diverged], ["converged", "diverged"], "not there")
    print(f"{'rate':>8}{'final loss':>14}")
    for rate, loss, verdict in zip(rates, runs.objective, verdicts, strict=True):
        print(f"{rate:8.0e}{loss:14.4f}  {verdict}")


if __name__ == "__main__":
    main()
