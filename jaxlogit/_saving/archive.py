"""The container: a zip file of one JSON header and NumPy arrays, with no pickle."""

import contextlib
import io
import json
import os
import shutil
import uuid
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

VERSION = 1  # raise it when an earlier release would misread a new file
_FORMAT = "jaxlogit"
_HEADER = "model.json"

type Header = dict[str, Any]
type Arrays = dict[str, np.ndarray]


def write(path: str | os.PathLike[str], header: Header, arrays: Arrays) -> None:
    """The path holds the old file or the new one, whatever happens meanwhile."""
    text = json.dumps({"format": _FORMAT, "version": VERSION} | header, indent=1, allow_nan=False)
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {os.fspath(path)!r}: its folder does not exist.")
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, temporary)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo(_HEADER), text)  # undated, as the arrays are
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> tuple[Header, Arrays]:
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:  # it checks each member's CRC
                members = {name: archive.read(name) for name in archive.namelist()}
            header = json.loads(members.pop(_HEADER, "{}"))
        except Exception as error:  # damage comes out as any of a dozen kinds
            raise ValueError(f"It is damaged, or was not written by `jl.save` ({error}).") from None
    if not isinstance(header, dict) or header.get("format") != _FORMAT:
        raise ValueError("It was not written by `jl.save`. For an .npz file, use `np.load`.")
    require(type(header["version"]) is int and header["version"] > 0, "version")
    if header["version"] > VERSION:
        raise newer(f"format version {header['version']}")
    return header, {name.removesuffix(".npy"): _array(name, data) for name, data in members.items()}


def require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"It is damaged: its {what} is not valid.")


def newer(what: str) -> ValueError:
    return ValueError(f"It has {what}, which this release cannot read. Upgrade jaxlogit.")


def _array(name: str, data: bytes) -> np.ndarray:
    try:
        array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except (ValueError, MemoryError):
        array = np.array(None)
    require(array.dtype.kind in "biuf", name)
    return array.astype(array.dtype.newbyteorder("="), copy=False)
