"""Hold BLAS to one thread while fits run, from any number of threads, and then restore it.

A limit is either the process's (the usual OpenBLAS) or the calling thread's (MKL, or OpenMP).
"""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController


@dataclass
class _Hold:
    limit: int  # to restore
    fits: int = 0


# The second part of a key is the thread whose limit it is, or None for the process's.
type _Key = tuple[LibController, int | None]

_holds: dict[_Key, _Hold] = {}
_is_per_thread: dict[LibController, bool] = {}
_lock = threading.RLock()


@contextmanager
def serial_blas() -> Iterator[int]:
    """Yield how many threads BLAS had, which our own may now use."""
    keys: list[_Key] = []
    try:
        with _lock:
            # Read them all first: libraries on one OpenMP runtime share a limit.
            limits = {library: library.num_threads for library in _libraries()}
            _learn_scopes(limits)
            keys.extend(map(_take, limits, limits.values()))
            # BLAS has already read the CPU affinity, OMP_NUM_THREADS and threadpoolctl's limits.
            allowed = min(_holds[key].limit for key in keys) if keys else _usable_cpus()
        yield allowed
    finally:
        with _lock:
            for key in keys:
                _release(key)


def make_worker_serial() -> None:
    """A new thread inherits no limit that is per thread. Its own ends with it."""
    for library in _libraries():
        if _is_per_thread.get(library):
            library.set_num_threads(1)


@functools.cache
def _libraries() -> list[LibController]:
    found = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in found if library.num_threads]


def _learn_scopes(limits: dict[LibController, int]) -> None:
    for library, limit in limits.items():
        if limit > 1 and library not in _is_per_thread:  # at 1, the experiment would raise it
            scope = library.info(debugging_info=True)["thread_limit_scope"]
            _is_per_thread[library] = scope == "current_thread"


def _take(library: LibController, limit: int) -> _Key:
    key = library, threading.get_ident() if _is_per_thread.get(library) else None
    hold = _holds.setdefault(key, _Hold(limit))
    hold.fits += 1
    if limit > 1:
        hold.limit = limit
        _set_limit(library, 1)
    return key


def _release(key: _Key) -> None:
    if hold := _holds.get(key):  # a fork drops them all
        hold.fits -= 1
        if not hold.fits:
            _restore(key)


def _restore(key: _Key) -> None:
    (library, thread), limit = key, _holds.pop(key).limit
    # Any other limit than our 1 was set in the meantime, and stands.
    if limit > 1 and thread in (None, threading.get_ident()) and library.num_threads == 1:
        _set_limit(library, limit)


def _set_limit(library: LibController, limit: int) -> None:
    # threadpoolctl heeds only the first thread to set OpenBLAS's limit. But the last fit to end
    # need not be the first that began, and the caller's next limit may come from any thread.
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(limit)
    OpenBLASController.clear_controlling_thread()


def _usable_cpus() -> int:
    """What BLAS would choose, where threadpoolctl sees none."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return min(cpus, int(asked) or cpus) if asked.isdecimal() else cpus


def _after_fork() -> None:
    """The threads of the running fits are not in the child, so they will never restore BLAS."""
    for key in list(_holds):
        _restore(key)
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_after_fork
    )
