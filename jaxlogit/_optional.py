"""Imports of packages that only an extra installs."""

import importlib


def require(module: str, extra: str) -> None:
    """Import an optional package, or raise an ImportError that names the extra which has it."""
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{module} could not be imported ({error}). It comes with jaxlogit's '{extra}' extra: "
            f'run `pip install ".[{extra}]"` in a clone of the repository.',
            name=module,
        ) from error
