"""Spread a data set over the devices of one process or several."""

import zlib
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxlogit._input import Data, as_data, cast, check_values, is_sparse, is_tracing, working_dtype
from jaxlogit._input.processes import failing_together, share_text
from jaxlogit._request import family_for
from jaxlogit._route.machine import free_bytes
from jaxlogit._xp import is_jax


def shard_rows(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    n_classes: int | None = None,
    devices: Any = None,
) -> dict[str, jax.Array]:
    """Spread rows over devices, for `fit(**data)`, `infer(fit, **data)` and `train(**data)`.

    The arguments are those of `fit`, and `devices` defaults to `jax.devices()`. X is dense, and
    may be a memory map. With several processes, each passes its own rows, and an error in one is
    raised in all. The result has "X", "y", "weights" and any "offset", on the Auto axis "rows".
    Always pass its weights on: devices need equal shares, so rows of weight 0 are added.
    """
    if is_tracing():
        raise ValueError("shard_rows places concrete data. Call it outside jit, vmap and grad.")
    with failing_together():
        devices = jax.devices() if devices is None else list(devices)
        devices = sorted(devices, key=lambda device: device.process_index)
        counts = np.bincount([d.process_index for d in devices], minlength=jax.process_count())
        if not counts.all():
            raise ValueError(f"devices has none of process {counts.argmin()}. Pass at least one.")
        data = _local_data(X, y, weights, offset, n_classes)
    _check_agreement(data)
    n_rows = np.array(share_text(str(len(data.y))), int)
    share = int((-(-n_rows // counts)).max())

    sharding = NamedSharding(Mesh(np.array(devices), ("rows",)), PartitionSpec("rows"))
    own = [device for device in devices if device.process_index == jax.process_index()]
    with failing_together():
        _check_room(data, share, own)
        check_values(data, family_for(n_classes), whole=jax.process_count() == 1)
        shares = [
            jax.block_until_ready(jax.device_put(_share(data, index * share, share), device))
            for index, device in enumerate(own)
        ]
    return {
        name: jax.make_array_from_single_device_arrays(
            (share * len(devices), *first.shape[1:]), sharding, [part[name] for part in shares]
        )
        for name, first in shares[0].items()
    }


def _local_data(X: Any, y: Any, weights: Any, offset: Any, n_classes: int | None) -> Data:
    """The rows on the host, with the dtype that they will have on the devices."""
    if is_sparse(X):
        raise ValueError("A sparse X cannot be sharded. Pass it to `fit`, which uses every core.")
    X, y, weights, offset = (np.asarray(a) if is_jax(a) else a for a in (X, y, weights, offset))
    data = as_data(X, y, weights, offset, n_classes=n_classes)
    return data._replace(dtype=working_dtype(data.X.dtype, host=False))


def _check_agreement(data: Data) -> None:
    """Processes that disagree would compile different programs, and wait for each other."""
    offset = "no offset" if data.offset is None else f"offsets of shape {data.offset.shape[1:]}"
    first, *others = share_text(f"{data.X.shape[1]} columns of {data.dtype} and {offset}")
    for process, other in enumerate(others, 1):
        if other != first:
            raise ValueError(
                f"Process 0 has {first}, but process {process} has {other}. "
                "Pass the same columns, dtype and arguments on every process."
            )
    # A checksum, since a message between processes is short.
    names = share_text("" if data.names is None else str(zlib.crc32(ascii(data.names).encode())))
    if len(set(names) - {""}) > 1:
        raise ValueError(
            "The processes' frames differ in the names or the order of their columns. "
            "Select the same list of columns on every process."
        )


def _check_room(data: Data, share: int, devices: list[Any]) -> None:
    size = share * (data.X.shape[1] + 3) * data.dtype.itemsize
    for device in devices:
        if size > (free := free_bytes(device)):
            raise ValueError(
                f"Each device's share of the rows takes {size / 1e9:,.1f} GB, but {device} has "
                f"{free / 1e9:,.1f} GB free. Use more devices, or pass the array or memory map "
                "straight to `fit`, which reads it in blocks."
            )


def _share(data: Data, start: int, size: int) -> dict[str, np.ndarray]:
    """A copy of `size` rows. Padding repeats real rows, which keeps the columns' means typical."""
    positions = np.arange(start, start + size)
    rows = positions % len(data.y)
    arrays = {"X": data.X, "y": data.y, "weights": data.weights, "offset": data.offset}
    share = {
        name: cast(np.asarray(array[rows]), data.dtype, host=True)
        for name, array in arrays.items()
        if array is not None
    }
    share["weights"] = np.where(positions == rows, share.get("weights", data.dtype.type(1)), 0)
    return share
