"""The binary loss and gradient in one read of X, as a Pallas kernel for Hopper GPUs.

XLA reads X once for the logits and again for the gradient. Here each warp owns whole rows, so a
logit needs only warp shuffles, and the row is still in registers when its residual is known.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from jaxlogit._storage.protocol import Block
from jaxlogit._xp import Array

_WARPS, _LANES = 4, 32


class Tiling(NamedTuple):
    rows: int  # that a program takes at a time
    programs: int
    vector: int  # numbers in one load

    def spans(self, d: int) -> list[tuple[int, int]]:
        """Runs of columns that fill whole warps. A second run reaches back over the first."""
        unit = _LANES * self.vector
        return [(0, d - d % unit)] + ([(d - unit, unit)] if d % unit else [])


def choose_tiling(d: int, multiprocessors: int) -> Tiling:
    vector = next(size for size in (4, 2, 1) if d % size == 0 and _LANES * size <= d)
    rows, resident = (32, 4) if d <= 256 else (8, 8) if d <= 512 else (4, 4)
    return Tiling(rows, resident * multiprocessors, vector)


def loss_and_gradient(
    block: Block, theta: Array, centre: Array, tiling: Tiling
) -> tuple[Array, Array]:
    """Of the rows that fill whole tiles, for float32 and at least 32 columns."""
    n, d = block.x.shape
    spans = tiling.spans(d)
    padding = sum(width for _, width in spans) - d
    seam = spans[0][1]

    def in_spans(values: Array, overlap: Array) -> Array:
        return jnp.concatenate([values[:seam], overlap[seam - padding : seam], values[seam:]])

    coef = in_spans(theta[1:], jnp.zeros(d, theta.dtype))
    constants = jnp.stack([coef, in_spans(centre, centre), jnp.full_like(coef, theta[0])])

    # Inputs must be 256-byte aligned, and XLA would pass a slice in place.
    block, constants = lax.optimization_barrier((block, constants))

    widths = (len(coef), _LANES * tiling.vector, _LANES * tiling.vector)
    products, residuals, losses = plgpu.kernel(
        _program(tiling, n // tiling.rows, spans),
        out_type=[
            jax.ShapeDtypeStruct((tiling.programs, tiling.rows, width), jnp.float32)
            for width in widths
        ],
        grid=(tiling.programs,),
        grid_names=("program",),
        compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane),
    )(block, constants)

    # Fused into the concatenation below, this sum would run on a few threads only.
    products = lax.optimization_barrier(products.reshape(-1, len(coef)).sum(axis=0))
    parts = [residuals[..., 0].sum()[None], products[:seam], products[seam + padding :]]
    return losses[..., 0].sum(), jnp.concatenate(parts)


def _program(tiling: Tiling, n_tiles: int, spans: list[tuple[int, int]]) -> Any:
    rows, programs, vector = tiling
    tile = plgpu.Layout.TILED(
        plgpu.Tiling(((_WARPS, _LANES * vector), (vector,))),
        warp_dims=(-3,),
        lane_dims=(-2,),
        vector_dim=-1,
    )
    per_row, per_column = tile.reduce(1), tile.reduce(0)
    packed = [pl.ds(spans[0][1] * k, width) for k, (_, width) in enumerate(spans)]

    load: Any = functools.partial(plgpu.load, optimized=False)

    def spread(values: Array, axis: int, width: int) -> Array:
        return plgpu.layout_cast(lax.broadcast_in_dim(values, (rows, width), (axis,)), tile)

    def run(block: Block, constants: Any, products_out: Any, *row_outs: Any) -> None:
        program, intercept = lax.axis_index("program"), constants[2, 0]

        def constant(which: int, columns: Any) -> Array:
            return spread(load(constants.at[which, columns], layout=per_column), 1, columns.size)

        def add_tile(index: Array, sums: Any) -> Any:
            at = pl.ds((index * programs + program) * rows, rows)
            z = [
                load(block.x.at[at, pl.ds(*span)], layout=tile) - constant(1, columns)
                for span, columns in zip(spans, packed, strict=True)
            ]
            y = load(block.y.at[at], layout=per_row)
            eta = intercept
            for part, columns in zip(z, packed, strict=True):
                eta = jnp.sum(part * constant(0, columns), axis=1) + eta
            if block.offset is not None:
                eta += load(block.offset.at[at], layout=per_row)
            loss, residual = _loss_and_residual(eta, y)
            if block.weights is not None:
                weights = load(block.weights.at[at], layout=per_row)
                loss, residual = loss * weights, residual * weights
            products = [
                total + part * spread(residual, 0, part.shape[1])
                for total, part in zip(sums[0], z, strict=True)
            ]
            return products, sums[1] + residual, sums[2] + loss

        zero = plgpu.layout_cast(jnp.zeros(rows, jnp.float32), per_row)
        zeros = [plgpu.layout_cast(jnp.zeros((rows, w), jnp.float32), tile) for _, w in spans]
        own_tiles = lax.div(n_tiles - program + programs - 1, jnp.int32(programs))
        products, *row_sums = lax.fori_loop(jnp.int32(0), own_tiles, add_tile, (zeros, zero, zero))
        for total, columns in zip(products, packed, strict=True):
            products_out[program, :, columns] = total
        for total, out in zip(row_sums, row_outs, strict=True):
            out[program] = spread(total, 0, _LANES * vector)  # a store must fill whole sectors

    return run


def _loss_and_residual(eta: Array, y: Array) -> tuple[Array, Array]:
    """`model.row_loss_and_residual`, in the operations that Mosaic has."""
    odds, likelier = jnp.exp(-jnp.abs(eta)), (eta >= 0).astype(eta.dtype)
    total, miss = 1 + odds, likelier - y
    log1p = jnp.log(total) + (odds - (total - 1)) / total  # with what the sum rounded away
    return miss * eta + log1p, miss - (2 * likelier - 1) * odds / total
