"""Warnings that point at the caller's own line."""

import os
import warnings

_PACKAGE = os.path.dirname(__file__) + os.sep


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    warnings.warn(message, category, skip_file_prefixes=(_PACKAGE,))
