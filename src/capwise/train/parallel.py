"""Independent pieces of work, in threads or on a Dask cluster, with the same results either way."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import joblib
from threadpoolctl import threadpool_limits

from capwise.core.errors import CapwiseError, import_extra

T = TypeVar("T")
Progress = Callable[[str, int, int], None]

_THREADS = min(joblib.cpu_count(), 6)  # a fit has six tasks, and each thread holds its own arrays
_CONNECT_TIMEOUT_S = 10

# The search for plans is thousands of small array operations, at each of which threads pass the GIL around.
# Training is a few large ones. So half the threads search at a time, while the others train.
SEARCHING = threading.BoundedSemaphore(max(1, _THREADS // 2))


def quiet(step: str, done: int, total: int) -> None:
    """A `Progress` that shows nothing."""


@contextmanager
def workers(scheduler: str | None) -> Iterator[None]:
    """Within this, `run_all` uses the Dask scheduler at that address, or else this machine's cores."""
    # One BLAS thread a task: sums are then added in the same order on any machine.
    with threadpool_limits(1):
        if scheduler is None:
            with joblib.parallel_config(backend="threading", n_jobs=_THREADS):
                yield
            return
        try:
            client = import_extra("distributed", "cluster").Client(scheduler, timeout=_CONNECT_TIMEOUT_S)
        except (OSError, ValueError) as error:
            raise CapwiseError(f"Cannot reach the Dask scheduler at {scheduler}: {error}") from error
        with client, joblib.parallel_config(backend="dask", n_jobs=-1):
            client.run(_use_one_thread)
            yield


def _use_one_thread() -> None:
    threadpool_limits(1)


def run_all(
    function: Callable[..., T], calls: Sequence[tuple[Any, ...]], step: str = "", progress: Progress = quiet
) -> list[T]:
    return list(run_each(function, calls, step, progress))


def run_each(
    function: Callable[..., T], calls: Sequence[tuple[Any, ...]], step: str, progress: Progress
) -> Iterator[T]:
    """In order. Later calls go on while the caller works with an earlier one's result."""
    progress(step, 0, len(calls))
    results = joblib.Parallel(return_as="generator")(joblib.delayed(function)(*call) for call in calls)
    for done, result in enumerate(results, 1):
        progress(step, done, len(calls))
        yield result
