"""Compile for an H100 with XLA's own GPU compiler, on a machine that needs no GPU."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import topologies

# The SXM card with 80 GB, as a text proto of XLA's `GpuTargetConfigProto`.
_TARGET = """
platform_name: "CUDA"
gpu_device_info {
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  clock_rate_ghz: 1.98
  core_count: 132
  fpus_per_core: 128

  device_memory_size: 84942979072
  memory_bandwidth: 3352320000000
  l2_cache_size: 52428800
  shared_memory_per_core: 233472
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  registers_per_core_limit: 65536
  registers_per_block_limit: 65536

  threads_per_warp: 32
  threads_per_core_limit: 2048
  threads_per_block_limit: 1024
  thread_dim_limit_x: 1024
  thread_dim_limit_y: 1024
  thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
}
"""

OPTIONS = {
    "xla_gpu_autotune_level": 0,  # autotuning times kernels, which takes a card
    # The machine code never runs, and is made after the kernels and the memory are settled.
    "xla_backend_optimization_level": 0,
    "xla_gpu_disable_gpuasm_optimizations": True,
}


class Compiled(NamedTuple):
    hlo: str  # after optimisation
    temporary_bytes: int


@functools.cache
def device() -> Any:
    jax.config.update("jax_platforms", "cpu")  # so a machine with a card gives the same figures
    topology = topologies.get_topology_desc("h100", "cuda", target_config=_TARGET, topology="1x1x1")
    return topology.devices[0]


def gpu_plan() -> contextlib.AbstractContextManager:
    """Make the package plan for a GPU: it goes by the default device."""
    return jax.default_device(device())


def compile_for_h100(function: Callable[..., Any], *args: Any) -> Compiled:
    """`args` are pytrees of `jax.ShapeDtypeStruct`."""
    mesh = jax.sharding.Mesh(np.array([device()]), ("gpu",))
    there = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
    args = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=there), args)
    with gpu_plan():
        traced = jax.jit(function).trace(*args)
    program = traced.lower().compile(OPTIONS)
    return Compiled(program.as_text(), program.memory_analysis().temp_size_in_bytes)
