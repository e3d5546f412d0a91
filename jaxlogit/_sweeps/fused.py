"""Where the one-read GPU kernel stands in for XLA's two reads."""

import jax
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from jaxlogit._sweeps import reductions
from jaxlogit._sweeps.contract import Block, Totals
from jaxlogit._sweeps.features import Model
from jaxlogit._xp import Array

_LEAST_NUMBERS = 2**25  # less than this stays in the GPU's cache, and XLA's second read is cheap
_COLUMNS = range(64, 2561)  # narrower rows idle a warp, and wider ones spill its registers


def kernel_wins(data: Block) -> bool:
    """Only where the kernel has been run and checked: Hopper GPUs, with jax 0.11."""
    x = data.x
    suits = x.dtype == data.y.dtype == np.float32 and x.shape[1] in _COLUMNS
    known = jax.__version_info__[:2] == (0, 11) and _capability().startswith("9.")
    return suits and known and x.size >= _LEAST_NUMBERS


def fused_gradient(data: Block, model: Model, theta: Array) -> Totals:
    from jaxlogit._sweeps import kernel  # Pallas is slow to import

    tiling = kernel.choose_tiling(data.x.shape[1], jax.local_devices()[0].core_count)

    @custom_vmap
    def gradient(*arguments: object) -> Totals:
        def on_gpu(data: Block, model: Model, theta: Array) -> Totals:
            return kernel.gradient(data, model, theta, tiling)

        return lax.platform_dependent(*arguments, cuda=on_gpu, default=reductions.gradient)

    @gradient.def_vmap
    def batch(_: int, batched: list[object], *arguments: Array) -> tuple[Totals, dict[str, bool]]:
        axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(batched))
        totals = jax.vmap(reductions.gradient, axes)(*arguments)  # a batch shares its reads anyway
        return totals, dict.fromkeys(totals, True)

    return gradient(data, model, theta)


def _capability() -> str:
    return getattr(jax.local_devices()[0], "compute_capability", "")
