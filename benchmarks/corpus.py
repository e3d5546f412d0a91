"""Real text: the docstrings of Python's standard library, each labelled with its package."""

import ast
import os
import platform
import random
import sysconfig
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks import gpt2

PACKAGES = 30
_LEFT_OUT = {"site-packages", "test", "idlelib"}  # which some installations lack
_DOCUMENTED = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


def docstrings() -> tuple[np.ndarray, np.ndarray]:
    """Texts and labels, shuffled within each package. Label 0 is the package that has most."""
    return _cached("docstrings", _read_docstrings)


def activations(n: int, classes: int, layer: int) -> tuple[np.ndarray, np.ndarray]:
    """(n, 768) float32 activations of distilgpt2, and labels, with the classes of equal size."""
    states, labels = _cached("distilgpt2", _run_model)
    rows = np.flatnonzero((labels < classes) & (_rank_in_class(labels) < n // classes))
    rows = np.random.default_rng(0).permutation(rows)
    return states[layer - 1, rows], labels[rows]


def _read_docstrings() -> tuple[np.ndarray, np.ndarray]:
    root, found = Path(sysconfig.get_path("stdlib")), defaultdict(set)
    for top in sorted(path for path in root.iterdir() if path.name not in _LEFT_OUT):
        for path in top.rglob("*.py") if top.is_dir() else [top] * (top.suffix == ".py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                words = isinstance(node, _DOCUMENTED) and (ast.get_docstring(node) or "").split()
                if words and len(words) >= 5:
                    found[top.stem].add(" ".join(words[:200]))
    packages = sorted(map(sorted, found.values()), key=len, reverse=True)[:PACKAGES]
    for texts in packages:
        random.Random(0).shuffle(texts)
    labels = np.repeat(np.arange(PACKAGES), [len(texts) for texts in packages])
    return np.concatenate(packages), labels


def _run_model() -> tuple[np.ndarray, np.ndarray]:
    texts, labels = docstrings()
    used = _rank_in_class(labels) < np.where(labels < 5, 80, 50)  # the most that a case takes
    return gpt2.mean_states(texts[used].tolist()), labels[used]


def _rank_in_class(sorted_labels: np.ndarray) -> np.ndarray:
    return np.arange(len(sorted_labels)) - np.searchsorted(sorted_labels, sorted_labels)


def _cached(name: str, make: Callable[[], tuple]) -> tuple[np.ndarray, np.ndarray]:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxlogit"
    path = folder / f"{name}-{platform.python_version()}.npz"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.npz")  # a stopped run must leave no half file
        np.savez(partial, *make())
        partial.replace(path)
    with np.load(path) as saved:
        return saved["arr_0"], saved["arr_1"]
