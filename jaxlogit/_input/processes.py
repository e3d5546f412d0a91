"""Errors among several processes. One that raised alone would leave the others waiting."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

_MESSAGE_BYTES = 1024


@contextmanager
def failing_together() -> Iterator[None]:
    """If the body fails on any process, raise on all. The body must not communicate."""
    try:
        yield
    except Exception as error:
        share_text(str(error) or type(error).__name__)
        raise
    for process, message in enumerate(share_text("")):
        if message:
            raise ValueError(f"On process {process}: {message}")


def share_text(text: str) -> list[str]:
    """Every process's `text`, in order."""
    if jax.process_count() == 1:
        return [text]
    padded = text.encode()[:_MESSAGE_BYTES].ljust(_MESSAGE_BYTES, b"\0")
    gathered = process_allgather(np.frombuffer(padded, np.uint8))
    return [row.tobytes().rstrip(b"\0").decode(errors="ignore") for row in gathered]
