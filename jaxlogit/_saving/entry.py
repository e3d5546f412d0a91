"""`save` and `load`. Formulaic and pandas load only for a formula model."""

import os
import sys
from collections.abc import Mapping
from typing import Any

import jaxlogit
from jaxlogit._optional import require
from jaxlogit._result import Fit
from jaxlogit._saving import archive
from jaxlogit._saving.fits import restore_fit, store_fit


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a `Fit`, a batch of them, or the result of `fit_formula` to a file.

    The file holds no row of the data, and later releases read it. It is written under exactly this
    name, and replaces an existing file only once it is complete.
    """
    formulas = sys.modules.get("jaxlogit._formula.model")
    if isinstance(model, Fit):
        kind, (header, arrays) = "fit", store_fit(model)
    elif formulas and isinstance(model, formulas.FormulaFit):
        from jaxlogit._saving.formulas import store_formula

        kind, (header, arrays) = "formula", store_formula(model)
    else:
        raise TypeError(
            "`save(model, path)` takes a Fit or the result of `fit_formula`, not a "
            f"{type(model).__name__}. Bare parameters are two arrays: use `np.savez`."
        )
    archive.write(path, {"written_by": jaxlogit.__version__, "kind": kind} | header, arrays)


def load(path: str | os.PathLike[str], *, context: Mapping[str, Any] | None = None) -> Any:
    """Read what `save` wrote, with NumPy arrays. It unpickles nothing.

    A formula model has its tables and `predict`, but not the methods that need the fitted rows.
    Its formula can call only the built-in transforms, and your own functions in `context`.
    """
    try:
        header, arrays = archive.read(path)
        match header["kind"]:
            case "fit":
                return restore_fit(header, arrays)
            case "formula":
                require("formulaic", "formula")
                from jaxlogit._saving.formulas import restore_formula

                return restore_formula(header, arrays, context or {})
        raise archive.newer(f"a model of the kind {header['kind']!r}")
    except ValueError as error:
        raise ValueError(f"Cannot load {os.fspath(path)!r}. {error}") from None
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"Cannot load {os.fspath(path)!r}. It is damaged ({error!r}).") from error
