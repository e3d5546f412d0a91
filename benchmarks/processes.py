"""Work in a process of its own, so that it starts cold and can be stopped."""

import contextlib
import importlib
import os
import pickle
import signal
import statistics
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from benchmarks import timing

CHECKOUT = Path(__file__).parents[1]
GRACE_SECONDS = 5  # after an interrupt, for a test runner to report on what it has done


def run(arguments: Sequence[str], limit: float, log: IO | None = None) -> int | None:
    """Python's exit status, or None if it overran. It and its children are gone on return."""
    process = subprocess.Popen(
        [sys.executable, *arguments],
        cwd=CHECKOUT,
        env=_environment(),
        stdout=log,
        stderr=log,
        process_group=0,
    )
    try:
        return process.wait(limit)
    except subprocess.TimeoutExpired:
        if log:
            os.killpg(process.pid, signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def within(limit: float, call: Callable[[], Any]) -> Any:
    """The value of a call that pickle can carry, or an error if it fails or overruns."""
    with _job(pickle, call) as (arguments, read):
        status = run(arguments, limit)
        if status is None:
            raise TimeoutError(f"stopped after {limit:.0f} s")
        return read(status)


def fresh(call: Callable[[], Any], runs: int = 1) -> list:
    """The values of a closure, each from a new process in which nothing has run yet."""
    import cloudpickle

    with _job(cloudpickle, call) as (arguments, read):
        command = [sys.executable, *arguments]
        return [read(subprocess.call(command, env=_environment())) for _ in range(runs)]


def first_call(call: Callable[[], Any], module: str = "jaxlogit") -> float:
    """The median time of a call as the first in its process, after the import of `module`."""

    def seconds():
        importlib.import_module(module)
        warnings.simplefilter("ignore")
        return timing.once(call).seconds

    return statistics.median(fresh(seconds, timing.LEAST_RUNS))


@contextlib.contextmanager
def _job(pickler: Any, call: Callable[[], Any]) -> Iterator[tuple[list[str], Callable]]:
    """Python's arguments to make the call, and a function from its exit status to the value."""

    def read(status):
        if status:
            raise RuntimeError(error.read_text() if error.exists() else f"exit status {status}")
        return pickle.loads(value.read_bytes())

    with tempfile.TemporaryDirectory() as folder:
        error, value = Path(folder, "error"), Path(folder, "value")
        with Path(folder, "call").open("wb") as file:
            pickler.dump(call, file, protocol=5)
        yield ["-m", __name__, folder], read


def _environment() -> dict[str, str]:
    return os.environ | {
        "PYTHONPATH": os.pathsep.join([str(CHECKOUT), *filter(None, sys.path)]),
        "PYTHONUNBUFFERED": "1",
        "JAX_ENABLE_COMPILATION_CACHE": "false",  # or a first call might not compile
    }


def _serve(folder: Path) -> None:
    try:
        with (folder / "call").open("rb") as file:
            call = pickle.load(file)
        (folder / "value").write_bytes(pickle.dumps(call()))
    except Exception as error:
        (folder / "error").write_text(repr(error)[:300])
        raise


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
