"""One of the two processes of test_processes.py: `python process_worker.py TASK RANK PORT`."""

import functools
import json
import sys

import jax
import numpy as np
from jaxlib import _jax

import jaxlogit as jl

HEARTBEAT_SECONDS = 6
X, Y, _ = jl.datasets.correlated(3001, 3, 0.5)
X, Y = X[np.argsort(Y)], np.sort(Y)
OWN_ROWS = slice(700), slice(700, None)  # uneven, and the first holds one class


def join(rank, port):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_enable_x64", True)
    # JAX has no public way to keep gloo's sockets on loopback.
    _jax.make_gloo_tcp_collectives = functools.partial(
        _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
    )
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        2,
        rank,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
        initialization_timeout=60,
        heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
    )


def error_of(call):
    try:
        call()
    except (ValueError, jl.SeparationError) as error:
        return f"{type(error).__name__}: {error}"


def compare(rank):
    x, y = X[OWN_ROWS[rank]], Y[OWN_ROWS[rank]]
    data = jl.shard_rows(x, y)
    fit = jl.fit(**data)
    spoilt = np.where(np.arange(len(y))[:, None] == 5, np.nan, x) if rank else x
    late_label = data | {"y": jax.jit(lambda y: y.at[-1].set(2))(data["y"])}
    results = {
        "coef": fit.coef.tolist(),
        "loss": float(jl.negative_log_likelihood(fit.params, **data)),
        "se": jl.infer(fit, **data, cov="HC1").se.tolist(),
        "batch": jl.fit_many(**data, l2=[[0.0], [50.0]]).coef.tolist(),
        "trained": jl.train(**data).params.coef.tolist(),
        "one process weightless": jl.fit(**jl.shard_rows(x, y, weights=rank)).coef.tolist(),
        "separated": error_of(lambda: jl.fit(**jl.shard_rows(x, x[:, 1] > 0))),
        "NaN": error_of(lambda: jl.shard_rows(spoilt, y)),
        "short y": error_of(lambda: jl.shard_rows(x, y[rank:])),
        "columns": error_of(lambda: jl.shard_rows(x[:, rank:], y)),
        "label after sharding": error_of(lambda: jl.fit(**late_label)),
    }
    print(json.dumps(results))


def fit_forever(rank):
    data = jl.shard_rows(X[OWN_ROWS[rank]], Y[OWN_ROWS[rank]])
    jl.fit(**data)
    print("fitting", flush=True)
    while True:
        jl.fit(**data)


if __name__ == "__main__":
    task, rank, port = sys.argv[1:]
    join(int(rank), port)
    {"compare": compare, "fit_forever": fit_forever}[task](int(rank))
